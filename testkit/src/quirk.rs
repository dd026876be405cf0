//! The ways in which other implementations of the protocol differ from Apache Kafka.

use bytes::{BufMut, Bytes, BytesMut};
use steady_kafka_protocol::messages::OffsetFetchRequest;
use steady_kafka_protocol::{ApiKey, frame};

use crate::serve::Call;

/// Something that another implementation does and Apache Kafka does not; see
/// [`TestClusterBuilder::quirk`](crate::TestClusterBuilder::quirk).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Quirk {
    /// Metadata lists every topic when it is asked about none, as in Tansu.
    ListsEveryTopic,
    /// A Fetch with `max_wait_ms=0` gets an empty reply, as in Tansu.
    EmptyFetchWithoutWait,
    /// An OffsetFetch reply that has no topics has null for their list, as in Tansu.
    NullOffsetList,
    /// Every reply has one byte after its end. librdkafka's mock cluster does that to Metadata.
    SpareByte,
    /// InitProducerId aborts an open transaction and grants the next epoch in one step, as in Redpanda
    /// and kfake. Kafka uses up an epoch for the abort, and has the producer ask again.
    AbortUsesNoEpoch,
    /// In transaction version 2, an EndTxn from the producer that was just replaced is taken for a
    /// repeated abort, as in kfake. Kafka answers that it is fenced.
    PredecessorLooksLikeRetry,
    /// OffsetFetch fails with `GROUP_ID_NOT_FOUND` for a group that does not exist, as in kfake. Kafka
    /// answers that it has no offsets.
    MissingGroupIsAnError,
    /// DescribeGroups describes a group of the consumer protocol as a classic one without members, as
    /// in kfake. Kafka answers that there is no such classic group.
    EveryGroupLooksClassic,
    /// ConsumerGroupDescribe gives the assigned topics only by their ids, as in kfake.
    UnnamedAssignments,
}

impl Quirk {
    /// Changes a whole frame, where the quirk is a layout that the protocol's encoder never writes.
    /// Quirks are applied in the order of their declaration, so a spare byte follows a null list.
    pub(crate) fn rewrite(self, call: &Call, frame: &mut BytesMut) {
        match self {
            Self::SpareByte => {
                frame.put_u8(0);
                let length = frame.len() as u32 - 4;
                frame[..4].copy_from_slice(&length.to_be_bytes());
            }
            Self::NullOffsetList if call.key == ApiKey::OFFSET_FETCH => {
                null_empty_topics(frame, call.version);
            }
            _ => {}
        }
    }
}

fn null_empty_topics(frame: &mut BytesMut, version: i16) {
    let body = Bytes::copy_from_slice(&frame[8..]);
    let Ok(reply) = frame::decode_response::<OffsetFetchRequest>(body, version) else {
        return;
    };
    if !(reply.groups.last())
        .map_or(&reply.topics, |group| &group.topics)
        .is_empty()
    {
        return;
    }
    // After the list come only an error code and empty tag sections.
    let (null, after): (&[u8], _) = match version {
        ..2 => (&[0xff; 4], 0),
        2..6 => (&[0xff; 4], 2),
        6..8 => (&[0], 3),
        8.. => (&[0], 4),
    };
    let end = frame.len() - after;
    frame[end - null.len()..end].copy_from_slice(null);
}
