//! Where a runner's records come from.

use std::sync::Arc;
use std::task::{Context, Poll};

use steady_kafka_client::Result;

use crate::consumer::{Consumer, Delivery};
use crate::control::Control;
use crate::reader::Reader;

pub(super) enum Source {
    Member(Consumer),
    Reader(Reader),
}

impl Source {
    pub(super) fn control(&self) -> Control {
        match self {
            Self::Member(consumer) => consumer.control(),
            Self::Reader(reader) => reader.control(),
        }
    }

    pub(super) fn group(&self) -> Option<Arc<str>> {
        match self {
            Self::Member(consumer) => Some(consumer.group.clone()),
            Self::Reader(_) => None,
        }
    }

    /// A reader's records are deliveries here too, so that they count against its memory budget
    /// and its lag until they are finished.
    #[inline(always)]
    pub(super) fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Delivery>>> {
        let receiver = match self {
            Self::Member(consumer) => &mut consumer.receiver,
            Self::Reader(reader) => &mut reader.receiver,
        };
        (receiver.poll_record(cx)).map_ok(|record| record.map(Delivery::new))
    }
}
