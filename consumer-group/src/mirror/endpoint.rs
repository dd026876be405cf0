//! A topic of one cluster, which a mirror reads or writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_client::admin::{Admin, ConfigResource, OffsetAt};
use steady_kafka_client::internal::{self, Annotate, check_topic_name};
use steady_kafka_client::{Client, Error, Result};

#[derive(Clone, Debug)]
pub(super) struct Endpoint {
    /// "the source" or "the target", since both clusters may have a topic of one name.
    side: &'static str,
    pub(super) client: Client,
    pub(super) topic: Arc<str>,
}

/// What the brokers say of a topic.
pub(super) struct Description {
    pub(super) cluster: Option<u32>,
    pub(super) id: Option<u32>,
    /// The first and the next offset of each partition.
    pub(super) logs: Vec<(i64, i64)>,
}

impl Endpoint {
    pub(super) fn new(side: &'static str, (client, topic): (&Client, &str)) -> Self {
        Self {
            side,
            client: client.clone(),
            topic: topic.into(),
        }
    }

    /// Says which side an error is from.
    pub(super) fn blame(&self, error: Error) -> Error {
        error.context(self.side)
    }

    pub(super) async fn describe(&self) -> Result<Description> {
        self.ask().await.map_err(|error| self.blame(error))
    }

    async fn ask(&self) -> Result<Description> {
        check_topic_name(&self.topic)?;
        let (cluster, admin) = (internal::cluster(&self.client), Admin::new(&self.client));
        let _interests = (cluster.follow(&BTreeSet::from([self.topic.clone()]))).await?;
        let mut topics = admin.describe_topics([&*self.topic]).await.all()?;
        let topic = topics.pop_first().map(|(_, topic)| topic);
        let all_at = async |place| {
            let partitions = topic.iter().flat_map(|it| it.partitions());
            let places: Vec<_> = (partitions.map(|it| (it.partition().clone(), place))).collect();
            admin.list_offsets(places).await.all()
        };
        let starts = all_at(OffsetAt::Beginning).await?;
        let ends = all_at(OffsetAt::End).await?;
        let checksum = |id: &str| crc32fast::hash(id.as_bytes());
        Ok(Description {
            cluster: self.client.cluster_id().map(checksum),
            id: topic.as_ref().and_then(|it| it.id()).map(checksum),
            logs: starts.into_values().zip(ends.into_values()).collect(),
        })
    }

    /// The topic's settings. Brokers before 0.11 cannot tell them.
    pub(super) async fn settings(&self) -> Result<BTreeMap<String, String>> {
        let resource = ConfigResource::Topic(self.topic.to_string());
        let found = Admin::new(&self.client).describe_configs([resource]).await;
        let entries = found.all()?.into_values().flatten();
        let pairs = entries.filter_map(|it| Some((it.name().into(), it.value()?.into())));
        Ok(pairs.collect())
    }
}

/// Whether two ids are known to differ. An upgrade gives ids to clusters and topics that had none.
pub(super) fn differ(one: Option<u32>, other: Option<u32>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one != other)
}
