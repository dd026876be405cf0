//! What the machine asks of the coordinators, and what it hears back, apart from any version.

use std::collections::BTreeSet;
use std::sync::Arc;

use steady_kafka_protocol::{ProducerEpoch, ProducerId};

use super::GroupOffsets;
use crate::error::Error;
use crate::net::RequestError;

/// A topic and one of its partitions.
pub(crate) type TxnPartition = (Arc<str>, i32);

/// The id and epoch under which a producer holds its transactional id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ProducerIdAndEpoch {
    pub(crate) id: ProducerId,
    pub(crate) epoch: ProducerEpoch,
}

/// The features that were negotiated when the epoch was given out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TxnFeatures {
    /// Transaction version 2 (KIP-890): brokers add partitions to a transaction themselves, and
    /// each transaction has an epoch of its own.
    pub(crate) version_2: bool,
    /// KIP-447: a reader of offsets can wait for those that a transaction holds, and a coordinator
    /// refuses those of a member that was replaced.
    pub(crate) stable_offsets: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TxnCall {
    /// Asks for the next epoch. An open transaction is aborted first.
    Init,
    AddPartitions(BTreeSet<TxnPartition>),
    AddGroup(Arc<str>),
    StoreOffsets(GroupOffsets),
    End {
        commit: bool,
    },
}

/// A call, with the producer id and epoch that it is made under.
#[derive(Clone, Debug)]
pub(crate) struct TxnRequest {
    pub(crate) call: TxnCall,
    /// Its id is `NONE` before the first epoch.
    pub(crate) producer: ProducerIdAndEpoch,
    pub(crate) features: TxnFeatures,
}

#[derive(Clone, Debug)]
pub(crate) enum TxnResponse {
    Done,
    /// Done, and this is the epoch from now on.
    Granted(ProducerIdAndEpoch, TxnFeatures),
    /// The coordinator answered with an error code, or the offsets would not have been fenced.
    BrokerError(Error),
    /// The coordinator lacks a partition that was to be added, and the metadata confirms that.
    Deleted(Error),
    Unanswered(RequestError),
}
