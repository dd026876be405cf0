//! What other clients do to the workload's topics and groups. The history has it as the nemesis's.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use fastrand::Rng;
use steady_kafka_consumer_group::{
    Assignor::{self, CooperativeSticky, Range},
    Start,
};
use steady_kafka_testkit::{Api, Fault, ForeignMember, GroupMember, TestCluster, TestRecord, code};
use tokio::time::{Instant, sleep};

use super::scenario::Scenario;
use super::situation::Situation;
use crate::history::{Actor, Answer, Event, Group, History, Partition, Topic};
use crate::payload;

const HOUR: Duration = Duration::from_secs(3600);
/// How often a foreign member handles and commits what its partitions hold.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Foreigners<'a> {
    cluster: &'a TestCluster,
    scenario: &'a Scenario,
    history: &'a History,
    rng: Rng,
    leader: Option<ForeignMember>,
}

impl<'a> Foreigners<'a> {
    /// Leaves the cluster as the workload is to find it.
    pub(super) fn prepare(
        cluster: &'a TestCluster,
        scenario: &'a Scenario,
        history: &'a History,
        rng: Rng,
    ) -> Self {
        let mut this = Self {
            cluster,
            scenario,
            history,
            rng,
            leader: None,
        };
        match scenario.situation {
            Situation::Ordinary | Situation::EagerVisitor => {}
            Situation::StartAtEnd => {
                for (group, partition) in scenario.inputs() {
                    this.record(Event::Begins(group, partition, None));
                }
                // A process must be able to die before its start is committed.
                let refusal = Fault::error(Api::OFFSET_COMMIT, code::COORDINATOR_LOAD_IN_PROGRESS);
                cluster.inject(refusal.times(this.rng.u64(1..16)));
            }
            // With an offset from the outset, no record may be skipped under any `Start`.
            Situation::Expiry { .. } => {
                for (group, (topic, index)) in scenario.inputs() {
                    cluster.group(group.name()).commit(topic.name(), index, 0);
                }
            }
            Situation::Takeover {
                skips_partitions,
                has_stale_epochs,
            } => this.hand_over(skips_partitions, has_stale_epochs),
            Situation::ForeignLeader { falls_back } => {
                let assignors = [CooperativeSticky, Range];
                this.leader = Some(this.join(&assignors[..1 + usize::from(falls_back)]));
            }
        }
        this
    }

    fn record(&self, event: Event) {
        self.history.record(Actor::NEMESIS, event);
    }

    fn join(&self, assignors: &[Assignor]) -> ForeignMember {
        let topics = Group::Members.topics().iter().map(|topic| topic.name());
        (self.cluster).foreign_member(Group::Members.name(), topics, assignors.iter().copied())
    }

    fn written_partitions(&self) -> impl Iterator<Item = Partition> + use<> {
        let all = self.scenario.partitions();
        all.filter(|(topic, _)| *topic != Topic::Copies)
    }

    /// Writes up to `most` records to each partition that the groups read.
    pub(super) fn write_everywhere(&mut self, most: usize, age: Duration) {
        for partition in self.written_partitions() {
            let count = self.rng.usize(..=most);
            self.write(partition, count, age);
        }
    }

    fn write(&self, partition: Partition, count: usize, age: Duration) {
        append(self.cluster, self.history, partition, count, 1, age);
    }

    /// The other client began at the end of a day-old log, read what came two hours ago, and
    /// stopped. What came an hour ago is unread, also in partitions that it never committed.
    fn hand_over(&mut self, skips_partitions: bool, has_stale_epochs: bool) {
        self.write_everywhere(5, 24 * HOUR);
        // Both groups read this topic, so each has some offset.
        let busy = (Topic::Mixed, self.rng.i32(0..self.scenario.plan.partitions));
        for partition @ (topic, index) in self.written_partitions() {
            let log = self.cluster.partition(topic.name(), index);
            let first_epoch = log.leader_epoch();
            log.move_leader((log.leader().unwrap_or(0) + 1) % self.scenario.releases.len() as i32);
            let is_committed = !skips_partitions || partition == busy || self.rng.bool();
            if is_committed {
                let count = self.rng.usize(1..5);
                self.write(partition, count, 2 * HOUR);
            }
            let epoch = match has_stale_epochs {
                true => first_epoch,
                false => log.leader_epoch(),
            };
            let offset = match is_committed || self.scenario.plan.start == Start::Latest {
                true => log.end_offset(),
                false => 0,
            };
            for (group, _) in self.scenario.inputs().filter(|input| input.1 == partition) {
                if is_committed {
                    let group = self.cluster.group(group.name());
                    group.commit_with(topic.name(), index, offset, Some(epoch), "");
                }
                self.record(Event::Begins(group, partition, Some(offset)));
                self.record(Event::Passed(group, (partition, offset)));
            }
        }
        self.write_everywhere(3, HOUR);
    }

    /// Plays the foreign members, if there are any.
    pub(super) async fn take_part(&mut self) -> Infallible {
        let situation = self.scenario.situation;
        if !matches!(
            situation,
            Situation::ForeignLeader { .. } | Situation::EagerVisitor
        ) {
            return pending().await;
        }
        let (calm_at, mut eager) = (Instant::now() + self.scenario.storm, None);
        loop {
            self.watch_own_partitions().await;
            // The eager member comes or goes after half a second or so.
            if Instant::now() < calm_at && self.rng.u8(..25) == 0 && self.invites_a_change() {
                eager = eager.is_none().then(|| {
                    self.record(Event::Fault("fall_back_to_eager", String::new()));
                    self.join(&[Range])
                });
            }
            for member in self.leader.iter().chain(&eager) {
                self.consume(member);
            }
        }
    }

    /// Waits for one poll interval, and notes any offset that somebody else has committed meanwhile
    /// for a partition that was a foreign member's all that time.
    async fn watch_own_partitions(&self) {
        let group = self.cluster.group(Group::Members.name());
        let offsets = |topic: &Topic| (*topic, group.committed(topic.name()));
        let before: BTreeMap<_, _> = Group::Members.topics().iter().map(offsets).collect();
        let generation = group.generation();
        sleep(POLL_INTERVAL).await;
        if group.generation() != generation {
            return;
        }
        let members = group.members();
        let foreign = members.iter().filter(|member| is_foreign(member));
        for owned in foreign.flat_map(GroupMember::partitions) {
            let index = owned.partition();
            if let Some(topic) = Topic::named(owned.topic())
                && let Some(offset) = group.committed(topic.name())[index as usize]
                && before[&topic][index as usize] != Some(offset)
            {
                self.record(Event::Overwritten(((topic, index), offset)));
            }
        }
    }

    /// Whether the eager member may come or go now.
    fn invites_a_change(&self) -> bool {
        let group = self.cluster.group(Group::Members.name());
        let members = group.members();
        let mut ours = members.iter().filter(|member| !is_foreign(member));
        match self.scenario.situation {
            Situation::ForeignLeader { falls_back } => {
                falls_back
                    && group.is_stable()
                    && ours.any(|member| !member.partitions().is_empty())
            }
            _ => ours.next().is_some(),
        }
    }

    /// Handles and commits all that the member's partitions hold beyond the group's offsets.
    fn consume(&self, member: &ForeignMember) {
        let group = self.cluster.group(Group::Members.name());
        for owned in member.partitions() {
            let (name, index) = (owned.topic(), owned.partition());
            let log = self.cluster.partition(name, index);
            let from = group.committed(name)[index as usize].unwrap_or(0);
            let to = log.stable_offset();
            let Some(topic) = Topic::named(name) else {
                continue;
            };
            if from >= to || !member.commit(name, index, to) {
                continue;
            }
            let records = log.committed_records();
            for record in records.iter().filter(|record| record.offset() >= from) {
                let id = record.value().and_then(payload::id);
                self.record(Event::Finished(((topic, index), record.offset()), id));
            }
            self.record(Event::Passed(Group::Members, ((topic, index), to)));
        }
    }
}

/// Has another client write `count` records to a partition, which were made `age` ago.
pub(super) fn append(
    cluster: &TestCluster,
    history: &History,
    (topic, index): Partition,
    count: usize,
    per_batch: usize,
    age: Duration,
) {
    let log = cluster.partition(topic.name(), index);
    let timestamp = cluster.now_millis() - age.as_millis() as i64;
    let records = (log.end_offset()..).take(count).map(|offset| {
        let (id, transaction) = (history.fresh_id(), None);
        history.record(
            Actor::NEMESIS,
            Event::Sending {
                id,
                topic,
                transaction,
            },
        );
        let answer = Answer::Stored(index, Some(offset));
        history.record(Actor::NEMESIS, Event::Settled(id, answer));
        TestRecord::new(payload::of(id)).with_timestamp_millis(timestamp)
    });
    log.append_in_batches(per_batch, records);
}

fn is_foreign(member: &GroupMember) -> bool {
    member.client_id() == "foreign"
}
