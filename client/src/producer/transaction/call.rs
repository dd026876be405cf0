//! What the machine asks of the coordinators, and what it hears back, apart from any version.

use std::collections::BTreeSet;
use std::sync::Arc;

use steady_kafka_protocol::{ProducerEpoch, ProducerId};

use super::GroupOffsets;
use crate::error::Error;
use crate::net::RequestError;

/// A topic and one of its partitions.
pub(super) type Place = (Arc<str>, i32);

/// The id and epoch under which a producer holds its transactional id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::producer) struct Holder {
    pub(in crate::producer) id: ProducerId,
    pub(in crate::producer) epoch: ProducerEpoch,
}

/// What the cluster could do when the epoch was given out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Abilities {
    /// Transaction version 2 (KIP-890): brokers add partitions to a transaction themselves, and
    /// each transaction has an epoch of its own.
    pub(super) version_2: bool,
    /// KIP-447: a reader of offsets can wait for those that a transaction holds, and a coordinator
    /// refuses those of a member that was replaced.
    pub(super) stable_offsets: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Call {
    /// Asks for the next epoch. An open transaction is aborted first.
    Init,
    AddPartitions(BTreeSet<Place>),
    AddGroup(Arc<str>),
    StoreOffsets(GroupOffsets),
    End {
        commit: bool,
    },
}

/// A call, and who makes it.
#[derive(Clone, Debug)]
pub(super) struct Errand {
    pub(super) call: Call,
    /// Its id is `NONE` before the first epoch.
    pub(super) holder: Holder,
    pub(super) abilities: Abilities,
}

#[derive(Clone, Debug)]
pub(super) enum Reply {
    Done,
    /// Done, and this is the epoch from now on.
    Granted(Holder, Abilities),
    /// The coordinator answered with an error code, or the offsets would not have been fenced.
    Refused(Error),
    Unanswered(RequestError),
}
