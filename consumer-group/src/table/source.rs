//! What a table asks of the cluster: readers, the ends of the logs, and how long tombstones last.

use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::admin::{Admin, ConfigResource, OffsetAt};
use steady_kafka_client::internal::{self, Annotate, Cluster, Topic};
use steady_kafka_client::{Client, Error, ErrorKind, Isolation, Result};
use steady_kafka_protocol::TopicId;

use super::progress::Offsets;
use crate::reader::{Reader, ReaderBuilder};

/// Lookups wait while a batch is applied.
const BATCH_MAX_RECORDS: usize = 500;
/// The task tries again for ever, and meanwhile reports the error.
const ATTEMPT_TIME: Duration = Duration::from_secs(2);

pub(super) struct Source {
    client: Client,
    admin: Admin,
    topic: Arc<str>,
}

/// Which topic of its name a reader was opened on.
#[derive(Clone, Copy)]
pub(super) struct Incarnation {
    id: TopicId,
    partitions: usize,
}

impl Source {
    pub(super) fn new(client: Client, topic: Arc<str>) -> Self {
        let admin = Admin::new(&client).retry_for(ATTEMPT_TIME);
        Self {
            client,
            admin,
            topic,
        }
    }

    pub(super) fn cluster(&self) -> &Cluster {
        internal::cluster(&self.client)
    }

    pub(super) fn reader(&self) -> ReaderBuilder {
        Reader::builder(&self.client)
            .isolation(Isolation::ReadCommitted)
            .batch_max_records(BATCH_MAX_RECORDS)
    }

    /// A reader of the whole topic, from its beginning.
    pub(super) async fn open(&self) -> Result<(Reader, Incarnation)> {
        let reader = self.reader().topic(&self.topic).open().await?;
        let view = self.cluster().view();
        let topic = view.topic(&self.topic)?;
        let (id, partitions) = (topic.id, topic.partitions.len());
        Ok((reader, Incarnation { id, partitions }))
    }

    /// The topic as it is now, and the high watermark of each partition. ListOffsets, unlike Fetch,
    /// never gives one that is lower than an earlier leader's (KIP-207).
    pub(super) async fn ends(&self, read: Incarnation) -> Result<(Arc<Topic>, Offsets)> {
        let (cluster, names) = (self.cluster(), std::slice::from_ref(&self.topic));
        let view = cluster.describe(Some(names)).await?;
        let topic = view.topic(&self.topic)?;
        // The reader goes by the client's view, which may not be due for a refresh.
        if cluster.view().topics.get(&self.topic) != Some(topic) {
            cluster.refresh_topic(&self.topic);
        }
        let is_recreated = match [topic.id, read.id].contains(&TopicId::NONE) {
            true => topic.partitions.len() < read.partitions,
            false => topic.id != read.id,
        };
        if is_recreated {
            let message = "the topic was deleted and recreated";
            return Err(Error::new(ErrorKind::Gap, message).with_topic(&self.topic));
        }
        let ends = (view.partitions(names).into_iter()).map(|partition| (partition, OffsetAt::End));
        Ok((topic.clone(), self.admin.list_offsets(ends).await.all()?))
    }

    /// The topic's `delete.retention.ms`, if the brokers tell it to this principal.
    pub(super) async fn tombstone_retention(&self) -> Option<Duration> {
        let topic = ConfigResource::Topic(self.topic.to_string());
        let (_, entries) = self
            .admin
            .describe_configs([topic])
            .await
            .all()
            .ok()?
            .pop_first()?;
        let entry = entries
            .iter()
            .find(|it| it.name() == "delete.retention.ms")?;
        entry.value()?.parse().ok().map(Duration::from_millis)
    }
}
