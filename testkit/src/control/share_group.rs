//! A share group's members, settings and records.

use std::fmt;
use std::time::Duration;

use steady_kafka_client::TopicPartition;

use crate::cluster::or_fail;
use crate::model::group::{OFFSETS_TOPIC, offsets_partition};
use crate::model::share::{SharePartition, check_group_config};
use crate::model::{Log, invalid};
use crate::net::Shared;
use crate::{GroupMember, PartitionControl};

/// A share group of a [`TestCluster`](crate::TestCluster).
///
/// ```
/// use std::time::Duration;
/// use steady_kafka_consumer_group::ShareConsumer;
/// use steady_kafka_testkit::{ShareRecordState, TestCluster};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> steady_kafka_client::Result<()> {
/// let cluster = TestCluster::builder().topic("uploads", 1).build();
/// cluster.partition("uploads", 0).append(["not a picture"]);
/// let consumer = ShareConsumer::builder(&cluster.client().await, "thumbnails").topic("uploads").join().await?;
/// consumer.recv().await?.unwrap().reject();
/// consumer.close(Duration::from_secs(25)).await?;
///
/// let group = cluster.share_group("thumbnails");
/// assert_eq!(group.backlog("uploads"), 0);
/// assert_eq!(group.records("uploads")[0].state(), ShareRecordState::Rejected);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ShareGroupControl<'a> {
    shared: &'a Shared,
    id: String,
}

/// How far a record has come in a share group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ShareRecordState {
    /// Any member may acquire it.
    Available,
    /// It is locked for one member.
    Acquired,
    /// A member has accepted it.
    Accepted,
    /// A member has rejected it.
    Rejected,
    /// It was still unfinished after its last delivery.
    Discarded,
    /// The group has passed it, as it does with those of aborted transactions.
    Skipped,
}

/// A record, as a share group knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShareRecord {
    partition: i32,
    offset: i64,
    state: ShareRecordState,
    delivery_count: u32,
    holder: Option<String>,
    finished_at: Option<Duration>,
}

impl ShareRecord {
    /// Its partition.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// Its offset.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// How far it has come.
    pub fn state(&self) -> ShareRecordState {
        self.state
    }

    /// How many of its deliveries are used up.
    pub fn delivery_count(&self) -> u32 {
        self.delivery_count
    }

    /// The [id](GroupMember::id) of the member that has its lock.
    pub fn holder(&self) -> Option<&str> {
        self.holder.as_deref()
    }

    /// When it was accepted, rejected, discarded or skipped, counted from the cluster's start.
    pub fn finished_at(&self) -> Option<Duration> {
        self.finished_at
    }
}

impl<'a> ShareGroupControl<'a> {
    pub(crate) fn new(shared: &'a Shared, id: &str) -> Self {
        Self {
            shared,
            id: id.to_owned(),
        }
    }

    /// The partition of `__consumer_offsets` whose leader is this group's coordinator. Move or
    /// remove that leader to move or remove the coordinator.
    pub fn offsets_partition(&self) -> PartitionControl<'a> {
        PartitionControl::new(self.shared, OFFSETS_TOPIC, offsets_partition(&self.id))
    }

    /// Sets one of its settings, as an operator's tool does. These take effect, within the bounds
    /// that Kafka has by default, and any other is only reported to clients:
    ///
    /// | Setting | Default | Values |
    /// |---|---|---|
    /// | `share.auto.offset.reset` | `latest` | `earliest`, `latest`, `by_duration:PT1H` |
    /// | `share.isolation.level` | `read_uncommitted` | `read_committed`, `read_uncommitted` |
    /// | `share.delivery.count.limit` | 5 | 2 to 10 |
    /// | `share.record.lock.duration.ms` | 30,000 | 15,000 to 60,000 |
    /// | `share.partition.max.record.locks` | 2,000 | 100 to 4,000 |
    /// | `share.renew.acknowledge.enable` | `true` | `true`, `false` |
    /// | `share.heartbeat.interval.ms` | 5,000 | 5,000 to 15,000 |
    /// | `share.session.timeout.ms` | 45,000 | 45,000 to 60,000 |
    ///
    /// # Panics
    /// If the value is out of bounds.
    #[track_caller]
    pub fn set_config(&self, name: &str, value: impl fmt::Display) {
        let value = value.to_string();
        or_fail(check_group_config(name, &value));
        self.shared.change(|model| {
            let configs = model.group_configs.entry(self.id.clone()).or_default();
            configs.insert(name.to_owned(), value);
        });
    }

    /// Its members, in the order in which they joined.
    pub fn members(&self) -> Vec<GroupMember> {
        self.shared.look(|model| {
            let group = model.share_groups.get(&self.id);
            let members = group.iter().flat_map(|group| &group.membership.members);
            let named = |&(topic, index)| {
                let name = model.topic_name("", topic).ok()?;
                Some(TopicPartition::new(name, index))
            };
            let members = members.map(|member| {
                let mut partitions = Vec::from_iter(member.assignment.iter().filter_map(named));
                partitions.sort();
                GroupMember {
                    id: member.id.clone(),
                    client_id: member.client_id.clone(),
                    partitions,
                }
            });
            members.collect()
        })
    }

    /// The first offset that is not finished in each partition of a topic. A partition has none until
    /// it is first fetched, or is given one.
    #[track_caller]
    pub fn start_offsets(&self, topic: &str) -> Vec<Option<i64>> {
        self.each_partition(topic, |_, state, _| state.map(SharePartition::start))
    }

    /// How many records of a topic are not finished. Those of transactions that are open or aborted
    /// do not count. In a partition without a start offset, all others do.
    #[track_caller]
    pub fn backlog(&self, topic: &str) -> usize {
        let each = self.each_partition(topic, |_, state, log| {
            let records = log.committed_records(state.map_or(0, SharePartition::start));
            let entries = records.map(|record| state?.entries().get(&record.offset));
            (entries.filter(|entry| entry.is_none_or(|it| !it.is_finished()))).count()
        });
        each.into_iter().sum()
    }

    /// The records of a topic that the group has come to, by partition and offset. Those that are
    /// deleted from the log are left out.
    #[track_caller]
    pub fn records(&self, topic: &str) -> Vec<ShareRecord> {
        let started = self.shared.look(|model| model.journal.started);
        let each = self.each_partition(topic, |partition, state, log| {
            let records = log.records().filter_map(|record| {
                let entry = state?.entries().get(&record.offset)?;
                Some(ShareRecord {
                    partition,
                    offset: record.offset,
                    state: entry.state,
                    delivery_count: entry.delivery_count.unsigned_abs().into(),
                    holder: entry.holder().map(str::to_owned),
                    finished_at: entry.finished_at.map(|at| at - started),
                })
            });
            Vec::from_iter(records)
        });
        each.concat()
    }

    /// Makes every lock run out now. Each such record has then used up a delivery.
    pub fn expire_locks(&self) {
        self.shared.change(|model| {
            let limit = model.share_settings(&self.id).delivery_limit;
            let groups = model.share_groups.get_mut(&self.id).into_iter();
            for partition in groups.flat_map(|group| group.partitions.values_mut().flatten()) {
                partition.release_where(|_, _| true, limit, model.now);
            }
        });
    }

    /// Expels a member, as if its heartbeats had stopped. As in Kafka, it keeps its locks.
    #[track_caller]
    pub fn expel(&self, member_id: &str) {
        or_fail(self.shared.change(|model| {
            let group = model.share_groups.get_mut(&self.id);
            let left = group.and_then(|group| group.membership.remove(member_id).ok());
            let id = &self.id;
            left.ok_or_else(|| invalid(format!("share group {id:?} has no member {member_id:?}")))
        }));
    }

    #[track_caller]
    fn each_partition<T>(
        &self,
        topic: &str,
        read: impl Fn(i32, Option<&SharePartition>, &Log) -> T,
    ) -> Vec<T> {
        or_fail(self.shared.look(|model| {
            model.find_topic(topic)?;
            let (topic, group) = (&model.topics[topic], model.share_groups.get(&self.id));
            let each = (0..).zip(&topic.partitions).map(|(index, partition)| {
                let state = group.and_then(|it| it.partitions.get(&(topic.id, index))?.as_ref());
                read(index, state, &partition.log)
            });
            std::io::Result::Ok(each.collect())
        }))
    }
}
