//! Bugs that seeds have found, each told without a seed, since any change may move those.

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka_client::{ProblemKind, Producer, Record, Result};
use steady_kafka_consumer_group::{Assignor, Consumer, Ended, Event, Pipe, ShareConsumer, Start};
use steady_kafka_testkit::{Api, Fault, Release, TestCluster, code};
use tokio::time::{Instant, sleep, sleep_until, timeout};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test(start_paused = true)]
async fn a_static_member_that_restarts_in_a_handover_leaves_no_partition_without_owner()
-> Result<()> {
    let cluster = TestCluster::builder().topic("t", 4).build();
    let join = async |instance: &str| {
        let builder = Consumer::builder(&cluster.client().await, "g", Start::Earliest).topic("t");
        let builder = builder.assignors([Assignor::CooperativeSticky]);
        builder.instance_id(instance).join().await
    };
    let mut first = join("a").await?;
    assert!(matches!(
        first.next_event().await?,
        Some(Event::Assigned(_))
    ));
    let second = join("b").await?;
    let revoked = first.next_event().await?;
    assert!(matches!(revoked, Some(Event::Revoked(_))));
    first.control().shutdown(MINUTE);
    drop(revoked);
    first.close(MINUTE).await?;

    let successor = join("a").await?;
    sleep(MINUTE).await;
    let held = [successor, second].map(|member| member.control().health().partitions().len());
    assert_eq!(held, [2, 2]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_late_heartbeat_does_not_swallow_an_assignment() -> Result<()> {
    let cluster = TestCluster::builder().topic("t", 4).build();
    let join = async |name: &str| {
        let client = cluster.client_builder().client_id(name);
        let client = client.request_timeout(2 * SECOND).connect().await?;
        Consumer::builder(&client, "g", Start::Earliest)
            .topic("t")
            .join()
            .await
    };
    let mut first = join("a").await?;
    assert!(matches!(
        first.next_event().await?,
        Some(Event::Assigned(_))
    ));
    let lands_at = Instant::now() + 20 * SECOND;
    let late = Fault::delay_request(Api::CONSUMER_GROUP_HEARTBEAT, 20 * SECOND);
    cluster.inject(late.for_client("b"));
    let second = join("b").await?;
    let revoked = first.next_event().await?;
    assert!(matches!(revoked, Some(Event::Revoked(_))));
    sleep_until(lands_at - SECOND / 10).await;
    drop(revoked);

    sleep(MINUTE).await;
    let held = [first, second].map(|member| member.control().health().partitions().len());
    assert_eq!(held, [2, 2]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn offsets_that_arrive_late_leave_no_transaction_open_in_their_group() -> Result<()> {
    let cluster = TestCluster::builder().release(Release::V2_8);
    let cluster = cluster.topic("in", 1).topic("out", 1).build();
    let client = cluster
        .client_builder()
        .request_timeout(SECOND)
        .connect()
        .await?;
    let input = || Consumer::builder(&client, "g", Start::Earliest).topic("in");
    let copy = async |pipe: &mut Pipe| -> Result<()> {
        while let Some(mut transaction) = pipe.begin().await? {
            while let Some(word) = transaction.next().await? {
                let record = Record::to("out").nullable_value(word.value());
                transaction.enqueue(record).await?;
            }
            if transaction.commit().await? == Ended::Committed {
                break;
            }
        }
        Ok(())
    };
    let mut pipe = Pipe::new(input(), "p").await?;
    cluster.partition("in", 0).append(["one"]);
    copy(&mut pipe).await?;
    cluster.inject(Fault::delay_request(Api::TXN_OFFSET_COMMIT, 10 * SECOND));
    cluster.partition("in", 0).append(["two"]);
    copy(&mut pipe).await?;
    sleep(MINUTE).await;
    pipe.close(MINUTE).await?;

    let mut successor = Pipe::new(input(), "q").await?;
    cluster.partition("in", 0).append(["three"]);
    assert!(matches!(
        timeout(MINUTE, copy(&mut successor)).await,
        Ok(Ok(()))
    ));
    assert_eq!(
        cluster.topic("out").committed_values(),
        ["one", "two", "three"]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn records_that_wait_for_the_first_commit_are_not_fetched_over_and_over() -> Result<()> {
    let cluster = TestCluster::builder().topic("t", 8).build();
    for index in 0..8 {
        let records = vec![vec![b'x'; 500]; 10];
        cluster.partition("t", index).append_in_batches(2, records);
    }
    cluster.broker(0).set_delay(SECOND / 1000);
    let loading = Fault::error(Api::OFFSET_COMMIT, code::COORDINATOR_LOAD_IN_PROGRESS);
    cluster.inject(loading.times(1000));
    let builder = Consumer::builder(&cluster.client().await, "g", Start::Earliest).topic("t");
    let mut member = builder.memory_max_bytes(4 << 10).join().await?;
    assert!(timeout(10 * SECOND, member.recv()).await.is_err());
    let requests = cluster.requests();
    let fetches = requests.iter().filter(|it| it.api() == Api::FETCH).count();
    assert!(fetches < 100, "{fetches} fetches");

    cluster.clear_faults();
    for _ in 0..80 {
        let delivery = timeout(MINUTE, member.recv()).await.expect("a record")?;
        delivery.expect("an open consumer").ack();
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_start_that_was_never_committed_yields_to_the_one_that_was() -> Result<()> {
    let cluster = TestCluster::builder().topic("t", 1).build();
    cluster.partition("t", 0).append(["old", "owed"]);
    let loading = Fault::error(Api::OFFSET_COMMIT, code::COORDINATOR_LOAD_IN_PROGRESS);
    cluster.inject(loading.always());
    let builder = Consumer::builder(&cluster.client().await, "g", Start::Latest).topic("t");
    let mut member = builder.join().await?;
    assert!(timeout(5 * SECOND, member.recv()).await.is_err());

    // Another member has had the partition meanwhile, and has chosen an earlier start.
    let group = cluster.group("g");
    group.expel(group.members()[0].id());
    group.commit("t", 0, 1);
    cluster.clear_faults();
    let delivery = timeout(MINUTE, member.recv()).await.expect("a record")?;
    assert_eq!(delivery.expect("an open consumer").offset(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_pipe_whose_output_is_slower_than_any_estimate_still_commits() -> Result<()> {
    let cluster = TestCluster::builder()
        .topic("in", 1)
        .topic("out", 1)
        .build();
    cluster
        .partition("in", 0)
        .append(vec![vec![b'x'; 100]; 200]);
    cluster.quota("pipe").set_producer_byte_rate(Some(200));
    let client = cluster.client_builder().client_id("pipe").connect().await?;
    let output = Producer::builder(&client).batch_max_bytes(300);
    let output = output.transaction_timeout(16 * SECOND).transactional("p");
    let input = Consumer::builder(&client, "g", Start::Earliest).topic("in");
    let mut pipe = Pipe::with_producer(input, output.await?).await?;
    let copy = async {
        while cluster.group("g").backlog("in") > 0 {
            let mut transaction = pipe.begin().await?.expect("an open pipe");
            while let Some(message) = transaction.next().await? {
                let record = Record::to("out").nullable_value(message.value());
                transaction.enqueue(record).await?;
            }
            transaction.commit().await?;
        }
        Result::<()>::Ok(())
    };
    timeout(15 * MINUTE, copy).await.expect("a whole copy")?;
    assert_eq!(cluster.topic("out").committed_values().len(), 200);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn partitions_that_a_quota_shuts_out_are_never_said_to_be_stuck_for_no_reason() -> Result<()>
{
    let cluster = TestCluster::builder().topic("t", 4).build();
    for index in 0..4 {
        cluster.partition("t", index).append([vec![0; 60_000]]);
    }
    cluster.quota("member").set_consumer_byte_rate(Some(2000));
    let client = cluster
        .client_builder()
        .client_id("member")
        .connect()
        .await?;
    let builder = Consumer::builder(&client, "g", Start::Earliest).topic("t");
    let member = builder.join().await?;
    let mut kinds = BTreeSet::new();
    for _ in 0..3000 {
        sleep(SECOND / 10).await;
        kinds.extend(
            member
                .control()
                .health()
                .problems()
                .iter()
                .map(|it| it.kind()),
        );
    }
    assert_eq!(Vec::from_iter(kinds), [ProblemKind::Throttled]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_pipe_that_is_left_without_partitions_forgets_its_failed_commit() -> Result<()> {
    let cluster = TestCluster::builder().topic("in", 1).build();
    let client = cluster.client().await;
    let input = || Consumer::builder(&client, "g", Start::Earliest).topic("in");
    cluster.partition("in", 0).append(["one"]);
    let mut pipe = Pipe::new(input(), "p").await?;
    let mut transaction = pipe.begin().await?.expect("an open pipe");
    transaction.next().await?;

    let group = cluster.group("g");
    group.expel(group.members()[0].id());
    let _successor = input().join().await?;
    assert_eq!(transaction.commit().await?, Ended::Rewound);
    assert!(timeout(3 * MINUTE, pipe.begin()).await.is_err());
    assert!(pipe.control().health().problems().is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_refuses_a_fetch_for_a_quota_is_no_longer_unreachable() -> Result<()> {
    let cluster = TestCluster::builder().topic("t", 1).build();
    cluster.partition("t", 0).append([vec![0; 60_000]]);
    cluster.quota("member").set_consumer_byte_rate(Some(2000));
    let client = cluster
        .client_builder()
        .client_id("member")
        .connect()
        .await?;
    let builder = Consumer::builder(&client, "g", Start::Earliest).topic("t");
    let member = builder.join().await?;
    sleep(10 * SECOND).await;
    cluster.broker(0).cut();
    sleep(3 * MINUTE).await;
    let health = member.control().health();
    let kinds = BTreeSet::from_iter(health.problems().iter().map(|it| it.kind()));
    assert_eq!(Vec::from_iter(kinds), [ProblemKind::Throttled]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_share_consumer_does_not_assume_the_delivery_limit_because_of_an_outage() -> Result<()> {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let client = cluster.client().await;
    let join = || ShareConsumer::builder(&client, "g").topic("t").join();
    let _first = join().await?;

    cluster.inject(Fault::lose_request(Api::DESCRIBE_CONFIGS).always());
    assert!(join().await.is_err_and(|error| error.is_retriable()));
    cluster.clear_faults();
    join().await?.close(MINUTE).await
}
