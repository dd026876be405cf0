//! Faults that only the receiver can see, such as a dependency of a runner's handler that is down.

use std::sync::{Arc, Mutex};

use slab::Slab;
use steady_kafka_client::TopicPartition;
use steady_kafka_client::internal::{Finding, lock};

use super::Report;
use crate::buffer::FetchBuffer;

/// The faults that are posted now. Clones share them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notices(Arc<Mutex<Slab<Option<Finding>>>>);

/// A place for one fault. It is withdrawn when this is dropped.
#[derive(Debug)]
pub(crate) struct Notice {
    notices: Notices,
    key: usize,
}

impl Notices {
    pub(crate) fn reserve(&self) -> Notice {
        Notice {
            notices: self.clone(),
            key: lock(&self.0).insert(None),
        }
    }

    /// Adds the faults that have lasted. One that names no partition holds up all that have work.
    pub(crate) fn report(&self, buffer: &FetchBuffer, report: &mut Report<'_>) {
        let partitions = buffer.partitions();
        for finding in lock(&self.0).iter().filter_map(|(_, it)| it.as_ref()) {
            if !report.has_lasted(finding.since, report.timeouts.failure) {
                continue;
            }
            let ids = match finding.cause.topic().zip(finding.cause.partition()) {
                Some((topic, index)) => {
                    let named = partitions.named(&TopicPartition::new(topic, index));
                    Vec::from_iter(named.map(|it| it.id()))
                }
                None => partitions.active_ids(|it| it.acks().outstanding() > 0 || it.has_records()),
            };
            (report.stuck).extend(ids.into_iter().map(|id| (id, finding.kind)));
            report.add(finding.clone(), false);
        }
    }
}

impl Notice {
    pub(crate) fn set(&self, finding: Option<Finding>) {
        if let Some(place) = lock(&self.notices.0).get_mut(self.key) {
            *place = finding;
        }
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        lock(&self.notices.0).try_remove(self.key);
    }
}
