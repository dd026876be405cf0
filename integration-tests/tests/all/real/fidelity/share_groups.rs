//! Share groups: membership, sessions, locks, delivery counts, settings and start offsets.
//!
//! A real coordinator spends epochs on setting partitions up, so the notes leave member epochs out.
//! It also learns a start offset only with the next acknowledgement, so they have just the lag.

use std::time::{SystemTime, UNIX_EPOCH};

use steady_kafka::{Client, Producer, Record};
use steady_kafka_integration_tests::*;
use steady_kafka_protocol::messages::*;
use steady_kafka_testkit::TestCluster;

use super::share_member::{ACCEPT, GAP, Member, REJECT, RELEASE, RENEW};
use super::{Side, assert_alike};

const GROUP: i8 = 32;

/// The consumer byte rate of the client whose id is the topic's name. Ten seconds of it are 10 kB.
const RATE: u64 = 1000;

impl Side {
    /// Stores one batch of `count` records, each of `size` bytes.
    async fn write(&self, partition: i32, count: usize, size: usize) {
        let client = Client::builder().bootstrap(&self.address).connect().await;
        let producer = Producer::builder(&client.unwrap()).linger(PATIENCE);
        let (producer, value) = (producer.build().unwrap(), vec![b'x'; size]);
        let record = || Record::to(&self.topic).partition(partition).value(&value);
        let first = producer.enqueue(record()).await.unwrap();
        for _ in 1..count {
            drop(producer.enqueue(record()).await.unwrap());
        }
        producer.close(PATIENCE).await.unwrap();
        first.await.unwrap();
    }

    async fn settings(&self) -> Vec<(String, String, i8)> {
        let resources = vec![describe_configs::RequestResource {
            resource_type: GROUP,
            resource_name: self.group.clone(),
            configuration_keys: None,
        }];
        let request = DescribeConfigsRequest {
            resources,
            ..Default::default()
        };
        let configs = self.call(&request).await.results.remove(0).configs;
        let modelled = (configs.into_iter())
            .filter(|it| it.name.starts_with("share.") && !it.name.starts_with("share.assign"));
        let mut all =
            Vec::from_iter(modelled.map(|it| (it.name, it.value.unwrap(), it.config_source)));
        all.sort();
        all
    }

    async fn configure(&mut self, name: &str, value: &str) {
        let resources = vec![incremental_alter_configs::RequestResource {
            resource_type: GROUP,
            resource_name: self.group.clone(),
            configs: vec![incremental_alter_configs::Change {
                name: name.to_owned(),
                config_operation: 0,
                value: Some(value.to_owned()),
            }],
        }];
        let request = IncrementalAlterConfigsRequest {
            resources,
            validate_only: false,
        };
        let code = self.call(&request).await.responses[0].error_code;
        self.note(&format!("set {name}={value}"), code);
        let is_shown = |it: &(String, String, i8)| (&*it.0, &*it.1) == (name, value);
        soon("the setting", async || {
            !code.is_ok() || self.settings().await.iter().any(is_shown)
        })
        .await;
    }

    async fn survey_share_group(&mut self, when: &str) {
        let request = ShareGroupDescribeRequest {
            group_ids: vec![self.group.clone()],
            ..Default::default()
        };
        let group = self.call(&request).await.groups.remove(0);
        let names = (group.group_state, group.assignor_name);
        self.note(when, (group.error_code, names, group.members.len()));
        let listed = self.call(&ListGroupsRequest::default()).await.groups;
        let listed = listed.into_iter().find(|it| it.group_id == self.group);
        self.note(&format!("listed, {when}"), listed);
        self.start_offsets(when).await;
    }

    async fn start_offsets(&mut self, when: &str) {
        let groups = vec![describe_share_group_offsets::RequestGroup {
            group_id: self.group.clone(),
            topics: None,
        }];
        let mut reply = self
            .call(&DescribeShareGroupOffsetsRequest { groups })
            .await;
        let group = reply.groups.remove(0);
        let partitions = group.topics.iter().flat_map(|topic| &topic.partitions);
        let partitions = partitions.map(|it| {
            (
                it.partition_index,
                it.error_code,
                it.start_offset >= 0,
                it.lag,
            )
        });
        let mut partitions = Vec::from_iter(partitions);
        partitions.sort_by_key(|it| it.0);
        self.note(&format!("offsets, {when}"), (group.error_code, partitions));
    }

    async fn start_at(&mut self, what: &str, partition_index: i32, start_offset: i64) {
        use alter_share_group_offsets::{RequestPartition, RequestTopic};
        let request = AlterShareGroupOffsetsRequest {
            group_id: self.group.clone(),
            topics: vec![RequestTopic {
                topic_name: self.topic.clone(),
                partitions: vec![RequestPartition {
                    partition_index,
                    start_offset,
                }],
            }],
        };
        let reply = self.call(&request).await;
        let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
        let codes = Vec::from_iter(partitions.map(|it| it.error_code));
        self.note(&format!("alter offsets, {what}"), (reply.error_code, codes));
    }

    async fn forget(&mut self, what: &str) {
        let topic_name = self.topic.clone();
        let request = DeleteShareGroupOffsetsRequest {
            group_id: self.group.clone(),
            topics: vec![delete_share_group_offsets::RequestTopic { topic_name }],
        };
        let reply = self.call(&request).await;
        let codes = Vec::from_iter(reply.responses.iter().map(|it| it.error_code));
        self.note(
            &format!("delete offsets, {what}"),
            (reply.error_code, codes),
        );
    }

    async fn delete_share_group(&mut self, what: &str) {
        let groups_names = vec![self.group.clone()];
        let reply = self.call(&DeleteGroupsRequest { groups_names }).await;
        self.note(&format!("delete, {what}"), reply.results[0].error_code);
    }
}

async fn membership(side: &mut Side, one: &mut Member, two: &mut Member) {
    side.survey_share_group("before any join").await;
    side.forget("of no group").await;
    side.note("the defaults", side.settings().await);
    for (name, value) in [
        ("share.auto.offset.reset", "soon"),
        ("share.auto.offset.reset", "by_duration:PT1H"),
        ("share.isolation.level", "read_committed"),
        ("share.delivery.count.limit", "1"),
        ("share.delivery.count.limit", "11"),
        ("share.record.lock.duration.ms", "14999"),
        ("share.partition.max.record.locks", "99"),
        ("share.partition.max.record.locks", "100"),
        ("share.session.timeout.ms", "44999"),
    ] {
        side.configure(name, value).await;
    }
    side.note("the settings", side.settings().await);

    one.report(side, "before any join", 1).await;
    one.report(side, "a bad epoch", -2).await;
    one.join(side, 2).await;
    side.survey_share_group("with a member").await;
    two.report(side, "a stranger", 1).await;
    two.report(side, "a stranger that leaves", -1).await;
    one.report(side, "from the future", 99).await;
    two.join(side, 1).await;
    one.join(side, 1).await;

    side.start_at("of a live group", 0, 0).await;
    side.forget("of a live group").await;
    side.delete_share_group("a live group").await;
    side.describe("as a classic group").await;
    side.note("a commit", side.store_at("", -1, 0).await);
    side.note("a classic member", side.join("").await.error_code);
}

async fn sessions(side: &mut Side, one: &mut Member) {
    one.epoch = 1;
    one.peek(side, "without a session").await;
    one.settle(side, "without a session", &[]).await;
    one.epoch = 0;
    one.settle(side, "in the opening epoch", &[]).await;
    one.epoch = 0;
    one.peek(side, "with no record of the last hour").await;
    side.configure("share.auto.offset.reset", "earliest").await;
    one.peek(side, "the next epoch").await;
    one.epoch += 1;
    one.peek(side, "a skipped epoch").await;
    one.epoch = 0;
    one.peek(side, "opening again").await;
    side.start_offsets("after the first fetch").await;
}

async fn locks(side: &mut Side, one: &mut Member, two: &mut Member) {
    side.write(0, 10, 10).await;
    side.write(0, 10, 10).await;
    one.take(side, "part of a batch", 4).await;
    two.take(side, "across two batches", 8).await;
    for (what, acks) in [
        ("another's", &[(4, 4, ACCEPT)][..]),
        ("its own and another's", &[(3, 3, ACCEPT), (4, 4, ACCEPT)]),
        ("not acquired", &[(12, 12, ACCEPT)]),
        ("past the end", &[(20, 20, ACCEPT)]),
        ("out of order", &[(1, 1, ACCEPT), (0, 0, ACCEPT)]),
        ("backwards", &[(1, 0, ACCEPT)]),
        ("of no type", &[(0, 0, 9)]),
        ("a renewal", &[(0, 3, RENEW)]),
        (
            "each type",
            &[(0, 0, ACCEPT), (1, 1, RELEASE), (2, 2, REJECT), (3, 3, GAP)],
        ),
        ("again, below the start", &[(0, 0, ACCEPT)]),
        ("again, above the start", &[(2, 2, ACCEPT)]),
    ] {
        one.settle(side, what, acks).await;
    }
    side.start_offsets("behind a released record").await;
    one.take(side, "the released and the new", 2).await;

    one.settle(side, "both", &[(1, 1, ACCEPT), (12, 12, ACCEPT)])
        .await;
    two.settle(side, "the first eight", &[(4, 11, ACCEPT)])
        .await;
    one.is_exact = false;
    one.take(side, "a whole batch", 1).await;
    one.is_exact = true;

    // A real broker releases these in the background, so nothing else may be there to take.
    one.epoch = -1;
    one.settle(side, "closing", &[(13, 18, ACCEPT)]).await;
    one.take(side, "what the closed session had", 1).await;
    one.reconnect(side).await;
    one.peek(side, "after a lost connection").await;
    one.epoch = 0;
    two.take(side, "what the lost session had", 1).await;
    side.configure("share.renew.acknowledge.enable", "false")
        .await;
    two.settle(side, "a forbidden renewal", &[(19, 19, RENEW)])
        .await;
    two.peek_after(side, "along with a fetch", &[(19, 19, ACCEPT)])
        .await;
    side.start_offsets("with all finished").await;
}

/// Offsets 20 to 27 are released until the broker discards them.
async fn delivery_limit(side: &mut Side, one: &mut Member) {
    side.write(0, 8, 10).await;
    let mut deliveries = 0;
    while deliveries < 8 * 5 {
        let runs = one.take(side, "released records", 100).await;
        deliveries += runs.iter().map(|run| run.1 - run.0 + 1).sum::<i64>();
        let acks = Vec::from_iter(runs.iter().map(|run| (run.0, run.1, RELEASE)));
        one.settle(side, "releasing", &acks).await;
    }
    one.peek(side, "past the delivery limit").await;
    side.start_offsets("past the delivery limit").await;
}

/// Offsets 28 to 207, in three batches of which two fill the window of 100.
async fn window(side: &mut Side, one: &mut Member) {
    for _ in 0..3 {
        side.write(0, 60, 10).await;
    }
    let mut last = 0;
    while last < 147 {
        last = one.take(side, "up to the window's end", 500).await[0].1;
    }
    one.peek(side, "past the window").await;
    one.settle(side, "all but the first", &[(29, 147, ACCEPT)])
        .await;
    one.peek(side, "still past the window").await;
    one.settle(side, "the first", &[(28, 28, ACCEPT)]).await;
    one.take(side, "the next window", 500).await;
    one.settle(side, "the last batch", &[(148, 207, ACCEPT)])
        .await;
}

/// Offsets 208 to 211: an aborted record, a committed one, and their markers.
async fn transactions(side: &mut Side, one: &mut Member) {
    let client = Client::builder().bootstrap(&side.address).connect().await;
    let producer = Producer::builder(&client.unwrap()).transactional(&side.group);
    let mut producer = producer.await.unwrap();
    for commits in [false, true] {
        let transaction = producer.begin().await.unwrap();
        let record = Record::to(&side.topic).partition(0).value("x");
        transaction.send(record).await.unwrap();
        one.peek(side, "an open transaction").await;
        match commits {
            true => transaction.commit().await.unwrap(),
            false => transaction.abort().await.unwrap(),
        }
        let runs = one.take(side, "an ended transaction", 10).await;
        one.settle(side, "its marker", &[(runs[0].0, runs[0].1, GAP)])
            .await;
    }
}

/// A throttled reply is empty, and yet its record, offset 212, is locked until the lock expires.
async fn quota(side: &mut Side, one: &mut Member, two: &mut Member) {
    one.join(side, 1).await;
    two.join(side, 1).await;
    side.configure("share.record.lock.duration.ms", "15000")
        .await;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let batch = side.batch(now.as_millis() as i64, 20_000, None);
    side.call(&side.produce_request(0, batch)).await;
    (two.client_id, two.epoch) = (side.topic.clone(), 0);
    two.take(side, "over the quota", 1).await;
    one.peek(side, "what the throttled reply left out").await;
    one.take(side, "once its lock has expired", 1).await;
    one.settle(side, "accepting it", &[(212, 212, ACCEPT)])
        .await;
}

async fn administration(side: &mut Side, one: &mut Member, two: &mut Member) {
    one.report(side, "leaving", -1).await;
    two.report(side, "the last", -1).await;
    side.survey_share_group("abandoned").await;
    side.start_at("of no partition", 2, 0).await;
    side.start_at("of an empty group", 0, 200).await;
    side.start_offsets("altered").await;
    for what in ["of an empty group", "again"] {
        side.forget(what).await;
    }
    side.start_offsets("deleted").await;
    for what in ["an empty group", "again"] {
        side.delete_share_group(what).await;
    }
    side.start_at("of no group", 1, 0).await;
    side.survey_share_group("made by its offsets").await;
}

async fn script(mut side: Side) -> Vec<String> {
    let side = &mut side;
    let (one, two) = (
        &mut Member::new(side, "one").await,
        &mut Member::new(side, "two").await,
    );
    membership(side, one, two).await;
    sessions(side, one).await;
    locks(side, one, two).await;
    delivery_limit(side, one).await;
    window(side, one).await;
    transactions(side, one).await;
    quota(side, one, two).await;
    administration(side, one, two).await;
    std::mem::take(&mut side.notes)
}

#[tokio::test]
async fn the_embedded_share_groups_answer_like_the_real_ones() {
    let kafka = Cluster::shared(V4_4).await;
    let name = kafka.fresh_topic("share", 2).await;
    kafka.committed(&name, &name).await;
    super::quotas::set_quotas(kafka, &name, &[("consumer_byte_rate", RATE as f64)]).await;
    let real = Side::new(V4_4, kafka.address(0), &name).await;

    let cluster = TestCluster::builder().topic(&name, 2).listen(0).build();
    cluster.quota(&name).set_consumer_byte_rate(Some(RATE));
    let embedded = Side::new(V4_4, cluster.bootstrap(), &name).await;

    let (real, embedded) = tokio::join!(script(real), script(embedded));
    assert_alike(&real, &embedded);
    assert_eq!(cluster.misunderstood(), [""; 0]);
}
