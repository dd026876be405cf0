//! Members that come and go.

use std::time::Duration;

use steady_kafka::{Assignor, Consumer, ConsumerBuilder, ErrorKind, Event, GroupProtocol, Start};
use steady_kafka_integration_tests::{soon, within};
use steady_kafka_testkit::{Api, Fault, Release, TestCluster};
use tokio::time::sleep;

use crate::consuming::*;

const PAUSE: Duration = Duration::from_millis(50);
/// The first has only the classic group protocol. On the second, members take the consumer protocol.
const RELEASES: [Release; 2] = [Release::V2_8, Release::V4_4];

fn filled(release: Release, count: usize) -> TestCluster {
    let cluster = TestCluster::builder()
        .release(release)
        .brokers(3)
        .topic("t", 6)
        .build();
    for index in 0..6 {
        let values = numbers(0..count).into_iter().skip(index).step_by(6);
        cluster
            .partition("t", index as i32)
            .append_in_batches(25, values);
    }
    cluster
}

async fn member(cluster: &TestCluster) -> ConsumerBuilder {
    Consumer::builder(&cluster.client().await, "g", Start::Earliest).topic("t")
}

async fn worker(cluster: &TestCluster, assignors: &[Assignor], handled: &Handled) -> Worker {
    let member = match assignors {
        [] => member(cluster).await,
        _ => member(cluster).await.assignors(assignors.to_vec()),
    };
    let consumer = member.join().await.unwrap();
    Worker::start(consumer, PAUSE, handled)
}

async fn until(handled: &Handled, count: usize) {
    within(600 * SECOND, "records to be handled", async || {
        handled.count() >= count
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_clean_handover_repeats_nothing() {
    use Assignor::*;
    for release in [Release::V0_9, Release::V4_4] {
        for assignor in [
            &[][..],
            &[Range],
            &[RoundRobin],
            &[Sticky],
            &[CooperativeSticky],
        ] {
            let (cluster, handled) = (filled(release, 3000), Handled::default());
            let mut workers = Vec::new();
            for mark in [200, 700, 1500] {
                workers.push(worker(&cluster, assignor, &handled).await);
                until(&handled, mark).await;
            }
            assert!(
                workers.iter().all(|worker| worker.partitions().len() == 2),
                "{assignor:?}"
            );
            let protocol = cluster.group("g").protocol();
            let is_newest = release == Release::V4_4 && assignor.is_empty();
            assert_eq!(protocol == Some(GroupProtocol::Consumer), is_newest);
            workers.remove(0).stop().await;
            until(&handled, 3000).await;
            for worker in workers {
                worker.stop().await;
            }
            assert_eq!(sorted(handled.values()), numbers(0..3000), "{assignor:?}");
            assert_eq!(cluster.group("g").committed("t"), [Some(500); 6]);
            assert_eq!(cluster.misunderstood(), [""; 0]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cooperative_group_that_turns_eager_repeats_nothing() {
    let (cluster, handled) = (filled(Release::V2_8, 1800), Handled::default());
    let _ours = [
        worker(&cluster, &[], &handled).await,
        worker(&cluster, &[], &handled).await,
    ];
    until(&handled, 500).await;
    let eager = worker(&cluster, &[Assignor::Range], &handled).await;
    until(&handled, 1800).await;
    assert_eq!(eager.partitions().len(), 2);
    assert_eq!(sorted(handled.values()), numbers(0..1800));
}

#[tokio::test(start_paused = true)]
async fn a_static_leader_that_restarts_while_its_group_turns_eager_leaves_no_partition_unowned() {
    for release in RELEASES {
        let cluster = filled(release, 0);
        let join = async || {
            let builder = member(&cluster).await.protocol(GroupProtocol::Classic);
            builder.instance_id("a").join().await.unwrap()
        };
        let mut leader = join().await;
        let assigned = leader.next_event().await.unwrap();
        assert!(matches!(assigned, Some(Event::Assigned(_))));
        let eager = worker(&cluster, &[Assignor::Range], &Handled::default()).await;
        let revoked = leader.next_event().await.unwrap();
        assert!(matches!(revoked, Some(Event::Revoked(_))));
        leader.control().shutdown(DEADLINE);
        drop(revoked);
        leader.close(DEADLINE).await.unwrap();

        let successor = Worker::start(join().await, PAUSE, &Handled::default());
        sleep(60 * SECOND).await;
        let held = [successor, eager].map(|worker| worker.partitions().len());
        assert_eq!(held, [3, 3], "{release:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handover_waits_for_its_announcement_while_kept_partitions_flow_on() {
    for release in RELEASES {
        let cluster = filled(release, 60_000);
        let mut first = member(&cluster)
            .await
            .batch_max_records(1)
            .join()
            .await
            .unwrap();
        let Some(Event::Assigned(assigned)) = first.next_event().await.unwrap() else {
            panic!()
        };
        assert_eq!(assigned.partitions().len(), 6);
        let second = worker(&cluster, &[], &Handled::default()).await;
        let (mut revoked, mut after) = (None, 0);
        while after < 600 {
            match first.next_event().await.unwrap().unwrap() {
                Event::Revoked(partitions) => revoked = Some(partitions),
                Event::Batch(batch) => {
                    if let Some(revoked) = &revoked {
                        assert!(
                            revoked
                                .partitions()
                                .iter()
                                .all(|p| p.partition() != batch.partition())
                        );
                        after += 1;
                    }
                    sleep(PAUSE).await;
                    batch.ack();
                }
                other => panic!("{other:?}"),
            }
        }
        assert_eq!(second.partitions(), [0; 0]);
        drop(revoked);
        soon("the handover", async || second.partitions().len() == 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_handover_fills_the_hole_below_finished_work() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    cluster.partition("t", 0).append(numbers(0..10));
    let mut consumer = member(&cluster)
        .await
        .assignors([Assignor::Range])
        .join()
        .await
        .unwrap();
    let low = consumer.recv().await.unwrap().unwrap();
    take(&mut consumer, 3).await;
    let high = consumer.recv().await.unwrap().unwrap();
    let _other = member(&cluster).await.join().await.unwrap();
    low.revoked().await;
    drop((low, high));
    assert_eq!(take(&mut consumer, 1).await, ["0"]);
    soon("the commit", async || {
        cluster.group("g").committed("t") == [Some(4)]
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_expelled_or_cut_off_is_told_and_stops_delivering() {
    let heartbeats = [Api::HEARTBEAT, Api::CONSUMER_GROUP_HEARTBEAT];
    let protocols = RELEASES.into_iter().zip(heartbeats);
    for ((release, heartbeat), is_cut_off) in protocols.flat_map(|p| [(p, false), (p, true)]) {
        let cluster = filled(release, 60_000);
        let mut consumer = member(&cluster)
            .await
            .batch_max_records(1)
            .join()
            .await
            .unwrap();
        take(&mut consumer, 1).await;
        let group = cluster.group("g");
        match is_cut_off {
            true => cluster.inject(Fault::delay_request(heartbeat, 500 * SECOND).times(2)),
            false => group.expel(group.members()[0].id()),
        }
        let mut events = Vec::new();
        while events.last() != Some(&"assigned") {
            let event = match consumer.next_event().await.unwrap().unwrap() {
                Event::Batch(batch) => {
                    sleep(PAUSE).await;
                    batch.ack();
                    "batch"
                }
                Event::Lost(_) => "lost",
                Event::Assigned(_) => "assigned",
                other => panic!("{other:?}"),
            };
            events.push(event);
        }
        events.dedup();
        assert_eq!(events, ["batch", "lost", "assigned"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_group_survives_lost_replies_and_a_coordinator_that_dies() {
    for release in RELEASES {
        let (cluster, handled) = (filled(release, 3000), Handled::default());
        for api in [
            Api::JOIN_GROUP,
            Api::SYNC_GROUP,
            Api::HEARTBEAT,
            Api::CONSUMER_GROUP_HEARTBEAT,
            Api::OFFSET_COMMIT,
        ] {
            cluster.inject(Fault::lose_reply(api).after(1).times(2));
        }
        let workers = [
            worker(&cluster, &[], &handled).await,
            worker(&cluster, &[], &handled).await,
        ];
        until(&handled, 1500).await;
        cluster
            .broker(cluster.group("g").offsets_partition().leader().unwrap())
            .stop();
        within(600 * SECOND, "the commits", async || {
            cluster.group("g").committed("t") == [Some(500); 6]
        })
        .await;
        let mut values = sorted(handled.values());
        values.dedup();
        assert_eq!(values, numbers(0..3000));
        for worker in workers {
            worker.stop().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn stopping_at_the_end_waits_for_the_other_members_partitions() {
    for release in RELEASES {
        let (cluster, handled) = (filled(release, 600), Handled::default());
        let slow = Worker::start(
            member(&cluster).await.join().await.unwrap(),
            SECOND,
            &handled,
        );
        let mut quick = member(&cluster).await.stop_at_end().join().await.unwrap();
        while let Some(delivery) = quick.recv().await.unwrap() {
            handled.push(text(&delivery));
            delivery.ack();
        }
        assert_eq!(cluster.group("g").committed("t"), [Some(100); 6]);
        quick.close(DEADLINE).await.unwrap();
        slow.stop().await;
        assert_eq!(sorted(handled.values()), numbers(0..600));
    }
}

#[tokio::test(start_paused = true)]
async fn what_an_old_broker_cannot_give_a_member_is_a_fatal_error() {
    let cluster = filled(Release::V0_9, 6);
    let refused = [
        (
            member(&cluster).await.instance_id("a"),
            ErrorKind::Unsupported,
        ),
        (
            member(&cluster).await.protocol(GroupProtocol::Consumer),
            ErrorKind::Unsupported,
        ),
        (
            member(&cluster).await.session_timeout(45 * SECOND),
            ErrorKind::Broker,
        ),
    ];
    for (builder, kind) in refused {
        let error = builder.join().await.unwrap().recv().await.unwrap_err();
        assert_eq!((error.kind(), error.is_fatal()), (kind, true), "{error}");
    }
    assert_eq!(cluster.misunderstood(), [""; 0]);
}
