//! The partitions that are fetched from one broker, and its fetch session for them (KIP-227).
//!
//! After each request the broker has exactly what is wanted. While it keeps a session, a request
//! names only what has changed, and costs nothing for the other partitions on this side either.

use std::collections::BTreeMap;
use std::sync::Arc;

use steady_kafka_client::TopicPartition;
use steady_kafka_client::internal::{SharedName, by_topic};
use steady_kafka_protocol::messages::FetchRequest;
use steady_kafka_protocol::messages::fetch::{ForgottenTopic, RequestPartition, RequestTopic};
use steady_kafka_protocol::{LeaderEpoch, TopicId};

use crate::buffer::{AssignedPartition, FetchBuffer, PartitionId};
use crate::support::PagedMap;

const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// What a request was about. Its answer counts only while the position has that generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FetchTicket {
    pub(super) partition: PartitionId,
    pub(super) generation: u32,
}

impl FetchTicket {
    pub(super) fn of(partition: &AssignedPartition) -> Self {
        Self {
            partition: partition.id(),
            generation: partition.position.generation(),
        }
    }

    /// The partition, if the answer still counts.
    pub(super) fn partition_in(self, buffer: &FetchBuffer) -> Option<&AssignedPartition> {
        let partition = buffer.partitions().get(self.partition)?;
        (partition.position.generation() == self.generation).then_some(partition)
    }

    /// Changes the partition, if the answer still counts.
    pub(super) fn update<T>(
        self,
        buffer: &mut FetchBuffer,
        change: impl FnOnce(&mut AssignedPartition) -> T,
    ) -> Option<T> {
        self.partition_in(buffer)?;
        buffer.update(self.partition, change)
    }
}

/// What one partition wants of the next fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wanted {
    pub(super) ticket: FetchTicket,
    pub(super) topic_id: TopicId,
    pub(super) offset: i64,
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) is_behind: bool,
    /// Whether the reply must tell where the log ends, even if it has no records.
    pub(super) needs_end: bool,
    pub(super) batch_size: u32,
    /// Higher the later a fetch last brought it records, and 0 if none has.
    pub(super) last_turn: u64,
}

impl Wanted {
    /// Whether the answer to `other` serves for this too.
    fn asks_the_same_as(&self, other: &Self) -> bool {
        let question = |it: &Self| (it.ticket, it.topic_id, it.offset, it.leader_epoch);
        question(self) == question(other)
    }
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    wanted: Wanted,
    /// The `partition_max_bytes` with which the broker was asked for this, if it was.
    sent_size: Option<i32>,
}

#[derive(Debug, Default)]
pub(super) struct FetchSession {
    /// 0 if the broker has granted none.
    id: i32,
    /// 0 asks for a new session, and ends the old one.
    epoch: i32,
    version: i16,
    entries: PagedMap<TopicPartition, Entry>,
    /// What the broker was last told of the partitions that now want something else, or nothing.
    superseded: PagedMap<TopicPartition, Entry>,
    /// The partitions that the next request may have to name.
    changed: PagedMap<TopicPartition, ()>,
    names: BTreeMap<TopicId, Arc<str>>,
    behind: usize,
    without_topic_id: usize,
}

impl FetchSession {
    /// Adds or changes a partition, or with `None` removes it.
    pub(super) fn set(&mut self, name: TopicPartition, wanted: Option<Wanted>) {
        let earlier = self.entries.get(&name).copied();
        let mut sent = earlier.filter(|it| it.sent_size.is_some());
        if let Some(old) =
            sent.take_if(|old| !wanted.is_some_and(|it| it.asks_the_same_as(&old.wanted)))
        {
            self.superseded.insert(&name, old);
        }
        let sent_size = sent.and_then(|it| it.sent_size);
        match wanted {
            Some(wanted) => self.entries.insert(&name, Entry { wanted, sent_size }),
            None => self.entries.remove(&name),
        };
        let before = earlier.map(|it| it.wanted);
        let behind = |it: Option<Wanted>| usize::from(it.is_some_and(|it| it.is_behind));
        let unnamed =
            |it: Option<Wanted>| usize::from(it.is_some_and(|it| it.topic_id == TopicId::NONE));
        self.behind = self.behind + behind(wanted) - behind(before);
        self.without_topic_id = self.without_topic_id + unnamed(wanted) - unnamed(before);
        if wanted != before {
            self.changed.insert(&name, ());
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// How many of its partitions are not known to be caught up.
    pub(super) fn behind(&self) -> usize {
        self.behind
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = (TopicPartition, PartitionId)> {
        (self.entries.iter()).map(|(name, entry)| (name, entry.wanted.ticket.partition))
    }

    /// The partition whose batch a broker puts first into the reply to a full request.
    pub(super) fn first_behind(&self) -> Option<PartitionId> {
        let behind = self.entries.values().filter(|it| it.wanted.is_behind);
        let first = behind.min_by_key(|it| it.wanted.last_turn)?;
        Some(first.wanted.ticket.partition)
    }

    /// What the last request asked of a partition.
    pub(super) fn asked(&self, name: &TopicPartition) -> Option<&Wanted> {
        let current = || self.entries.get(name).filter(|it| it.sent_size.is_some());
        Some(&self.superseded.get(name).or_else(current)?.wanted)
    }

    /// The partition that a reply means, which gives either a topic's name or its id.
    pub(super) fn name_of(&self, name: Arc<str>, id: TopicId, index: i32) -> TopicPartition {
        TopicPartition::shared(self.names.get(&id).cloned().unwrap_or(name), index)
    }

    /// Fills in the partitions of `request`, the one that was served longest ago first. One for
    /// which `max_bytes` has no size is left out. Returns the version to send it in, up to
    /// `highest`, and whether any partition is waiting to learn where its log ends.
    pub(super) fn describe(
        &mut self,
        request: &mut FetchRequest,
        highest: i16,
        mut max_bytes: impl FnMut(&Wanted) -> Option<i32>,
    ) -> (i16, bool) {
        let version = match self.without_topic_id {
            0 => highest,
            _ => highest.min(FIRST_WITH_TOPIC_IDS - 1),
        };
        // A session cannot change a topic's id, and leaves out a partition that it has no news of.
        let needs_new_session = |(name, _)| match (self.entries.get(&name), self.asked(&name)) {
            (Some(Entry { wanted, .. }), Some(sent)) => {
                wanted.needs_end || wanted.topic_id != sent.topic_id
            }
            _ => false,
        };
        if version != self.version || self.changed.iter().any(needs_new_session) {
            (self.version, self.epoch) = (version, 0);
        }
        (request.session_id, request.session_epoch) = (self.id, self.epoch);

        let changed = std::mem::take(&mut self.changed);
        let mut superseded = std::mem::take(&mut self.superseded);
        let mut due = Vec::new();
        let turn = |(name, entry): (_, &Entry)| (entry.wanted.last_turn, name);
        if self.epoch == 0 {
            (superseded, self.names) = Default::default();
            self.entries.values_mut().for_each(|it| it.sent_size = None);
            due.reserve_exact(self.entries.len());
            due.extend(self.entries.iter().map(turn));
        } else {
            let entry = |(name, _)| self.entries.get(&name).map(|entry| (name, entry));
            due.extend(changed.iter().filter_map(entry).map(turn));
        }
        due.sort_unstable();

        let mut needs_end = false;
        let entries = due.into_iter().filter_map(|(_, name)| {
            let entry = self.entries.get_mut(&name)?;
            let wanted = entry.wanted;
            needs_end |= wanted.needs_end;
            let size = max_bytes(&wanted)?;
            let on_the_wire = |it: Entry| (it.wanted.offset, it.wanted.leader_epoch, it.sent_size);
            let before = superseded.remove(&name).unwrap_or(*entry);
            entry.sent_size = Some(size);
            let is_news = on_the_wire(before) != on_the_wire(*entry);
            let entry = RequestPartition {
                partition: name.partition(),
                current_leader_epoch: wanted.leader_epoch,
                fetch_offset: wanted.offset,
                partition_max_bytes: size,
                ..Default::default()
            };
            is_news.then(|| ((name.name().clone(), wanted.topic_id), entry))
        });
        for ((name, topic_id), partitions) in by_topic(entries) {
            if version >= FIRST_WITH_TOPIC_IDS {
                self.names.insert(topic_id, name.clone());
            }
            request.topics.push(RequestTopic {
                topic: name.to_string(),
                topic_id,
                partitions,
            });
        }
        let forgotten = (superseded.iter()).map(|(name, sent)| {
            (
                (name.name().clone(), sent.wanted.topic_id),
                name.partition(),
            )
        });
        for ((name, topic_id), partitions) in by_topic(forgotten) {
            request.forgotten_topics_data.push(ForgottenTopic {
                topic: name.to_string(),
                topic_id,
                partitions,
            });
        }
        (version, needs_end)
    }

    /// A whole reply has arrived, under the session `id`.
    pub(super) fn handle_reply(&mut self, id: i32) {
        self.epoch = match id {
            0 => 0,
            _ => self.epoch.checked_add(1).unwrap_or(1),
        };
        self.id = id;
    }

    /// A fetch has failed, so it is unknown what the broker has. If the reply got as far as an
    /// `id`, that is the session for the next request to end.
    pub(super) fn handle_failure(&mut self, id: i32) {
        if id != 0 {
            self.id = id;
        }
        self.epoch = 0;
    }

    /// The request that closes the session, and its version, if the broker has granted one.
    pub(super) fn closing_request(&self) -> Option<(FetchRequest, i16)> {
        let request = FetchRequest {
            session_id: self.id,
            session_epoch: -1,
            ..Default::default()
        };
        (self.id != 0).then_some((request, self.version))
    }
}
