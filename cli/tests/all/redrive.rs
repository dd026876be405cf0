//! `redrive`.

use rustix::process::Signal;
use steady_kafka_integration_tests::{Cluster, V0_11, V4_4, soon, unique};
use steady_kafka_testkit::{Api, Fault, TestCluster, TestRecord};

use crate::run::{Run, cluster, numbers, on};

/// A cluster whose topic `t` has dead letters from the topic `home`.
fn with_letters(count: usize) -> TestCluster {
    let cluster = cluster(1);
    cluster.topic("home").create(1);
    cluster.partition("t", 0).append((0..count).map(|n| {
        TestRecord::new(n.to_string())
            .with_header("dead-letter.topic", "home")
            .with_header("dead-letter.partition", "0")
            .with_header("dead-letter.group", "\x1b[2J")
    }));
    cluster
}

fn home(cluster: &TestCluster) -> String {
    let values = cluster.topic("home").committed_values().into_iter();
    values.map(|value| value + "\n").collect()
}

#[tokio::test]
async fn what_exec_gave_up_goes_home_once_as_kcat_sees_it() {
    for version in [V0_11, V4_4] {
        let kafka = Cluster::shared(version).await;
        let (topic, dead) = (
            kafka.fresh_topic("cli", 3).await,
            kafka.fresh_topic("dead", 1).await,
        );
        let start = |flags: String| Run::start(&format!("{flags} -b {}", kafka.bootstrap()));
        let produce = start(format!("produce -t {topic} -K : -H trace=1"));
        produce.fed("a:1\nb:2\nc:3\nd:4\n").await.expect(0, "");
        let failing =
            format!("consume -t {topic} -e --exec false --attempts 1 --dead-letter {dead}");
        start(failing).end().await.expect(0, "");
        let contents = async || {
            let flags = ["-C", "-eq", "-t", &topic, "-f", r"%p %k %s %h\n"];
            let text = String::from_utf8(kafka.kcat().run(&flags, b"").await).unwrap();
            let mut lines: Vec<_> = text.lines().map(String::from).collect();
            lines.sort();
            lines
        };
        let twice: Vec<_> = (contents().await.into_iter())
            .flat_map(|it| [it.clone(), it])
            .collect();

        let (group, execute) = (unique("redrive"), "--execute");
        for (flag, said) in [
            ("", "Would send 4"),
            (execute, "Sent 4"),
            (execute, "Sent 0"),
        ] {
            start(format!("redrive -t {dead} -G {group} {flag}"))
                .end()
                .await
                .expect(0, said);
        }
        assert_eq!((contents().await, twice.len()), (twice, 8));
    }
}

#[tokio::test]
async fn a_dry_run_lists_the_routes_and_an_error_names_the_flag_that_passes_it() {
    let cluster = with_letters(2);
    cluster.partition("t", 0).append(["plain"]);
    let planned = on(&cluster, "redrive -G g").end().await;
    planned.expect(1, "offset 2 is not a dead letter");
    planned.expect(
        1,
        "header. Nothing was skipped. To pass over such records, give --skip-invalid",
    );
    let rows = "TOPIC  PARTITION  GIVEN-UP-BY  RECORDS\nhome   0          \\x1b[2J      2\n";
    assert_eq!((&*planned.stdout, &*home(&cluster)), (rows, ""));

    let run = on(
        &cluster,
        "redrive -G g --execute --skip-invalid --without-transactions",
    );
    run.end().await.expect(0, "Skipped as invalid: 1");
    assert_eq!(home(&cluster), numbers(0..2));
    on(
        &cluster,
        "redrive -G h --only-group a --execute --skip-invalid",
    )
    .end()
    .await
    .expect(0, "Left for other groups: 2");
    on(&cluster, "redrive -G h")
        .end()
        .await
        .expect(2, "each choice of whose dead letters");
}

#[tokio::test]
async fn a_kill_doubles_nothing_and_a_signal_ends_it_between_transactions() {
    let cluster = with_letters(3000);
    let (log, delay) = (
        cluster.partition("home", 0),
        std::time::Duration::from_millis(500),
    );
    cluster.inject(Fault::lose_request(Api::END_TXN).always());
    let killed = on(&cluster, "redrive -G g --execute");
    // A commit that is still on its way when the faults are cleared would be served.
    soon("a commit to be lost", async || {
        (cluster.requests().iter()).any(|it| it.api() == Api::END_TXN)
    })
    .await;
    assert!(log.stable_offset() < log.end_offset());
    drop(killed);

    cluster.clear_faults();
    cluster.inject(Fault::delay_reply(Api::END_TXN, delay).always());
    let stopped = on(&cluster, "redrive -G g --execute");
    soon("a commit", async || !home(&cluster).is_empty()).await;
    stopped.signal(Signal::TERM);
    stopped.end().await.expect(143, "Run the same command");
    assert_eq!(log.stable_offset(), log.end_offset());

    cluster.clear_faults();
    on(&cluster, "redrive -G g --execute")
        .end()
        .await
        .expect(0, "");
    assert!(home(&cluster) == numbers(0..3000));
}
