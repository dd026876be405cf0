//! Fetches and look-ups that fail, mislead or are overtaken.

use steady_kafka::{OnGap, ProblemKind, Reader, TopicPartition};
use steady_kafka_protocol::messages::*;
use steady_kafka_protocol::{BrokerId, ErrorCode};
use steady_kafka_testkit::{Api, Fault, Release, TestCluster};
use tokio::time::{sleep, timeout};

use super::proxy::Proxy;
use super::*;
use crate::consuming::*;

fn partitions(reply: &mut FetchResponse) -> impl Iterator<Item = &mut fetch::ResponsePartition> {
    reply.responses.iter_mut().flat_map(|t| &mut t.partitions)
}

#[tokio::test(start_paused = true)]
async fn partitions_that_a_fetch_omits_repeats_or_invents_harm_nothing() {
    let cluster = filled(Release::V0_11, 30);
    let proxy = Proxy::to(&cluster);
    proxy.rewrite::<FetchRequest>(|_, reply| reply.responses.clear());
    let mut reader = reader(&proxy.client().await).await;
    assert!(timeout(10 * SECOND, reader.recv()).await.is_err());
    assert!(count(&cluster, Api::FETCH) < 50, "a hot loop");

    proxy.rewrite::<FetchRequest>(|_, reply| {
        let listed = &mut reply.responses[0].partitions;
        let foreign = fetch::ResponsePartition {
            partition_index: 7,
            ..listed[0].clone()
        };
        *listed = vec![foreign, listed[0].clone(), listed[0].clone()];
    });
    assert_eq!(read(&mut reader, 30).await, numbers(0..30));
    assert!(timeout(10 * SECOND, reader.recv()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_message_that_never_arrives_whole_is_reported_without_a_hot_loop() {
    let cluster = filled(Release::V0_9, 1);
    let proxy = Proxy::to(&cluster);
    proxy.rewrite::<FetchRequest>(|_, reply| {
        let endless = [&[0; 8][..], &[0x7f, 0, 0, 0], &[0; 8]].concat();
        partitions(reply).for_each(|partition| partition.records = Some(endless.clone().into()));
    });
    let mut reader = reader(&proxy.client().await).await;
    let error = timeout(200 * SECOND, reader.recv())
        .await
        .unwrap()
        .unwrap_err();
    assert_eq!(error.partition(), Some(0), "{error}");
    problem(&reader.control(), ProblemKind::NotAdvancing).await;
    assert!(count(&cluster, Api::FETCH) < 600);
}

#[tokio::test(start_paused = true)]
async fn a_look_up_that_fails_moves_no_position() {
    let cluster = filled(Release::V4_4, 100);
    let proxy = Proxy::to(&cluster);
    cluster.inject(Fault::error(Api::FETCH, ErrorCode::OFFSET_OUT_OF_RANGE.0));
    cluster.inject(Fault::lose_reply(Api::LIST_OFFSETS).times(3));
    cluster.inject(
        Fault::error(Api::LIST_OFFSETS, ErrorCode::OFFSET_NOT_AVAILABLE.0)
            .after(4)
            .times(3),
    );
    proxy.rewrite::<ListOffsetsRequest>(|_, reply| reply.topics.clear());
    let builder = Reader::builder(&proxy.client().await).partition_from("t", 0, 40);
    let mut reader = builder.on_gap(OnGap::SkipToEarliest).open().await.unwrap();
    assert!(timeout(20 * SECOND, reader.recv()).await.is_err());
    assert_eq!(cluster.pending_faults(), 0);
    proxy.heal();
    assert_eq!(read(&mut reader, 60).await, numbers(40..100));
}

#[tokio::test(start_paused = true)]
async fn a_pause_or_a_seek_that_overtakes_an_answer_skips_and_repeats_nothing() {
    let (cluster, at) = (filled(Release::V4_4, 0), TopicPartition::new("t", 0));
    let mut reader = reader(&cluster.client().await).await;
    let control = reader.control();
    cluster.inject(Fault::delay_reply(Api::FETCH, 5 * SECOND).always());
    sleep(SECOND).await;
    cluster
        .partition("t", 0)
        .append_in_batches(10, numbers(0..30));
    sleep(7 * SECOND).await;
    control.pause(&at);
    assert!(timeout(20 * SECOND, reader.recv()).await.is_err());
    cluster.clear_faults();
    control.resume(&at);
    assert_eq!(read(&mut reader, 30).await, numbers(0..30));

    cluster.inject(Fault::delay_reply(Api::LIST_OFFSETS, 5 * SECOND));
    control
        .seek(&at, steady_kafka::Position::Beginning)
        .unwrap();
    sleep(SECOND).await;
    assert_eq!(cluster.pending_faults(), 0);
    control.seek(&at, 25).unwrap();
    sleep(10 * SECOND).await;
    assert_eq!(read(&mut reader, 5).await, numbers(25..30));
    assert!(timeout(10 * SECOND, reader.recv()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_grants_no_session_gets_full_fetches_at_the_usual_pace() {
    let cluster = filled(Release::V2_8, 10);
    let proxy = Proxy::to(&cluster);
    proxy.rewrite::<FetchRequest>(|_, reply| reply.session_id = 0);
    let mut reader = reader(&proxy.client().await).await;
    sleep(10 * SECOND).await;
    cluster.partition("t", 0).append(numbers(10..20));
    assert_eq!(read(&mut reader, 20).await, numbers(0..20));
    let asked = proxy.asked::<FetchRequest>();
    assert!((15..30).contains(&asked.len()), "{}", asked.len());
    for FetchRequest {
        session_epoch,
        topics,
        ..
    } in asked.into_iter().map(|a| a.request)
    {
        assert_eq!((session_epoch, topics.len()), (0, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_lacks_an_offset_sends_the_reader_back_to_the_leader() {
    let cluster = TestCluster::builder().brokers(2).topic("t", 1).build();
    cluster.partition("t", 0).append(numbers(0..50));
    let (proxy, follower) = (Proxy::to(&cluster), cluster.broker(1).address());
    let mut redirections = 0..3;
    proxy.rewrite::<FetchRequest>(move |asked, reply| {
        for partition in partitions(reply) {
            if asked.address == follower {
                partition.error_code = ErrorCode::OFFSET_OUT_OF_RANGE;
            } else if redirections.next().is_some() {
                (partition.preferred_read_replica, partition.records) = (BrokerId(1), None);
            }
        }
    });
    let builder = Reader::builder(&proxy.client().await).partition_from("t", 0, 20);
    let mut reader = builder.on_gap(OnGap::SkipToEarliest).open().await.unwrap();
    assert_eq!(read(&mut reader, 30).await, numbers(20..50));
    let at_follower = |api| {
        cluster
            .requests()
            .iter()
            .filter(|r| (r.broker(), r.api()) == (1, api))
            .count()
    };
    assert_eq!([Api::FETCH, Api::LIST_OFFSETS].map(at_follower), [3, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_fetch_session_is_given_back_at_the_end() {
    for is_member in [false, true] {
        let cluster = filled(Release::V2_8, 10);
        let proxy = Proxy::to(&cluster);
        let client = proxy.client().await;
        if is_member {
            let mut consumer = member(&client).join().await.unwrap();
            take(&mut consumer, 10).await;
            consumer.close(DEADLINE).await.unwrap();
        } else {
            read(&mut reader(&client).await, 10).await;
            sleep(SECOND).await;
        }
        let last = proxy.asked::<FetchRequest>().pop().unwrap().request;
        assert!(last.session_id != 0 && last.session_epoch == -1, "{last:?}");
    }
}

/// How many fetches asked for a new session, and named no old one to end.
fn sessions_opened(proxy: &Proxy) -> usize {
    let asked = proxy.asked::<FetchRequest>();
    asked.iter().filter(|a| a.request.session_id == 0).count()
}

#[tokio::test(start_paused = true)]
async fn a_restart_by_the_watchdog_leaves_no_fetch_session_behind() {
    let cluster = filled(Release::V2_8, 10);
    let proxy = Proxy::to(&cluster);
    proxy.rewrite::<FetchRequest>(|_, reply| partitions(reply).for_each(|p| p.records = None));
    let mut reader = reader(&proxy.client().await).await;
    problem(&reader.control(), ProblemKind::NotAdvancing).await;
    assert_eq!(reader.control().metrics().restarts(), 1);
    proxy.heal();
    assert_eq!(read(&mut reader, 10).await, numbers(0..10));
    assert_eq!(sessions_opened(&proxy), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_breaks_off_leaves_no_fetch_session_behind() {
    let cluster = filled(Release::V2_8, 10);
    let proxy = Proxy::to(&cluster);
    proxy.break_off_next::<FetchRequest>(100);
    let mut reader = reader(&proxy.client().await).await;
    assert_eq!(read(&mut reader, 10).await, numbers(0..10));
    assert_eq!(sessions_opened(&proxy), 1);
}

/// The first leader stands for one that was deposed while it was frozen, and has yet to hear of that.
#[tokio::test(start_paused = true)]
async fn a_log_that_ends_too_soon_is_a_gap_only_if_its_leader_lasts() {
    for is_replaced in [true, false] {
        let cluster = TestCluster::builder().brokers(2).topic("t", 1).build();
        let partition = cluster.partition("t", 0);
        partition.move_leader(0);
        partition.append(numbers(0..10));
        let builder = Reader::builder(&cluster.client().await).partition_from("t", 0, 20);
        let mut reader = builder.open().await.unwrap();
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        if is_replaced {
            partition.move_leader(1);
        }
        partition.append(numbers(10..30));
        match is_replaced {
            true => assert_eq!(read(&mut reader, 10).await, numbers(20..30)),
            false => assert_eq!(
                reader.recv().await.unwrap_err().kind(),
                steady_kafka::ErrorKind::Gap
            ),
        }
    }
}
