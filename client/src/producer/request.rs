//! One Produce request, from gathered batches to bytes on a connection.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use steady_kafka_protocol::compression::Codec;
use steady_kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use steady_kafka_protocol::produce_writer::{self, PartitionData, ProduceHead, TopicData};
use steady_kafka_protocol::record::BatchHeader;
use steady_kafka_protocol::{BrokerId, TopicId};

use super::PartitionKey;
use super::batch::Encoder;
use super::guarantees::ProduceFeatures;
use super::partition::Attempt;
use crate::config::Acks;
use crate::error::{Error, Result};
use crate::net::{Connection, RequestError};
use crate::topic_partition::by_topic;

pub(super) type Reply = Result<ProduceResponse, RequestError>;

pub(super) struct Request {
    pub(super) number: u64,
    pub(super) broker: BrokerId,
    pub(super) features: ProduceFeatures,
    /// Makes every batch part of this transaction.
    transactional_id: Option<Arc<str>>,
    /// In the order of their keys.
    pub(super) parts: Vec<Part>,
    /// Why it could not be encoded.
    pub(super) failure: Option<Error>,
}

pub(super) struct Part {
    pub(super) key: PartitionKey,
    pub(super) topic: Arc<str>,
    pub(super) attempt: Attempt,
    /// Empty until it is encoded. An old format has no header of its own.
    header: Option<[u8; BatchHeader::LEN]>,
    body: bytes::Bytes,
}

impl Part {
    pub(super) fn new(key: PartitionKey, topic: Arc<str>, attempt: Attempt) -> Self {
        Self {
            key,
            topic,
            attempt,
            header: None,
            body: bytes::Bytes::new(),
        }
    }

    fn header(&self) -> &[u8] {
        self.header.as_ref().map_or(&[], |header| header)
    }

    pub(super) fn wire_size(&self) -> usize {
        self.header().len() + self.body.len()
    }
}

impl Request {
    pub(super) fn new(
        number: u64,
        broker: BrokerId,
        features: ProduceFeatures,
        transactional_id: Option<Arc<str>>,
    ) -> Self {
        Self {
            number,
            broker,
            features,
            transactional_id,
            parts: Vec::new(),
            failure: None,
        }
    }

    pub(super) fn wire_size(&self) -> usize {
        self.parts.iter().map(Part::wire_size).sum()
    }

    /// Roughly how long [`encode`](Self::encode) takes.
    pub(super) fn effort(&self, codec: Codec) -> Duration {
        let nanos_per_byte = match codec {
            Codec::None => 0.1,
            Codec::Snappy | Codec::Lz4 => 3.0,
            Codec::Zstd => 6.0,
            Codec::Gzip => 15.0,
        };
        let bytes: usize = self
            .parts
            .iter()
            .map(|part| part.attempt.payload.size())
            .sum();
        Duration::from_nanos((bytes as f64 * nanos_per_byte) as u64)
    }

    /// Compresses what has not been sent in this format before, and writes the headers.
    pub(super) fn encode(&mut self, encoder: &mut Encoder) {
        let (magic, transactional) = (self.features.magic, self.transactional_id.is_some());
        let encode = |part: &mut Part| {
            let (body, summary) = encoder.encode(&part.attempt.payload, magic)?;
            let mut header = BatchHeader::new(summary, encoder.codec);
            if let Some(base) = part.attempt.base {
                (header.producer_id, header.producer_epoch) = (base.id, base.epoch);
                (header.base_sequence, header.transactional) = (base.sequence, transactional);
            }
            part.header = (magic == 2).then(|| header.encode(&body));
            part.body = part.attempt.payload.until_written(body);
            Ok(())
        };
        self.failure = self.parts.iter_mut().try_for_each(encode).err();
    }

    /// Queues it on `connection`, which gives up after `timeout` of silence.
    pub(super) fn send(
        &self,
        connection: Result<&Connection>,
        acks: Acks,
        timeout: Duration,
    ) -> BoxFuture<'static, Reply> {
        let connection = match self.failure.clone().map_or(connection, Err) {
            Ok(connection) => connection,
            Err(error) => return std::future::ready(Err(error.into())).boxed(),
        };
        let head = ProduceHead {
            transactional_id: self.transactional_id.as_deref(),
            acks: match acks {
                Acks::All => -1,
                Acks::Leader => 1,
            },
            // The broker gives up on its replicas first, and says so.
            timeout_ms: (timeout * 5 / 6).as_millis().try_into().unwrap_or(i32::MAX),
        };
        let partitions = self.parts.iter().map(|part| {
            let (index, header, body) = (part.key.partition, part.header(), part.body.clone());
            (
                &*part.topic,
                PartitionData {
                    index,
                    header,
                    body,
                },
            )
        });
        let id = TopicId::NONE;
        let topic = |(name, partitions)| TopicData {
            name,
            id,
            partitions,
        };
        let topics: Vec<_> = by_topic(partitions).into_iter().map(topic).collect();
        let version = self.features.version;
        connection.send_chunks::<ProduceRequest, _>(version, |id, client_id| {
            produce_writer::encode(&head, &topics, version, id, client_id)
        })
    }
}
