//! A job that does not reach its end says so.

use futures::future::join_all;
use rustix::process::Signal;
use steady_kafka_integration_tests::{Cluster, V4_4, soon, unique};
use steady_kafka_testkit::{Api, Fault, TestCluster};

use crate::run::{Ended, Run, cluster, on};

/// Partition 0 holds two records. Partition 1 has no leader, so `-e` cannot reach its end.
fn unfinishable() -> TestCluster {
    let cluster = cluster(2);
    cluster.partition("t", 0).append(["a\n", "b\n"]);
    cluster.partition("t", 1).remove_leader();
    cluster
}

async fn stopped(mut run: Run, signal: Signal) -> Ended {
    run.signal(signal);
    run.exited().await;
    run.end().await
}

#[tokio::test]
async fn produce_says_after_which_line_it_stopped() {
    for (signal, code, name) in [(Signal::INT, 130, "SIGINT"), (Signal::TERM, 143, "SIGTERM")] {
        let cluster = cluster(1);
        let mut run = on(&cluster, "produce --report");
        run.write("a\nb\n").await;
        assert_eq!(
            [run.line().await, run.line().await],
            ["stored 0 0", "stored 0 1"]
        );
        let ended = stopped(run, signal).await;
        ended.expect(
            code,
            &format!("stopped by {name} before the end of the input"),
        );
        ended.expect(code, "nothing after line 2 was sent");
    }
}

#[tokio::test]
async fn a_failure_outranks_the_signal() {
    let cluster = cluster(1);
    let mut run = on(&cluster, "produce --report --max-line-bytes 3");
    run.write("long\n").await;
    run.line().await;
    let ended = stopped(run, Signal::TERM).await;
    ended.expect(1, "not stored: 1 of 1");
    ended.expect(1, "stopped by SIGTERM");
}

/// Ctrl-C reaches a whole pipeline, so stdin ends just after the signal, and maybe within a line.
#[tokio::test]
async fn input_that_ends_with_the_signal_is_not_complete() {
    for (flags, code, stored) in [("", 130, &["a"][..]), ("--transactional-id x", 1, &[])] {
        let cluster = cluster(1);
        let mut run = on(&cluster, &format!("produce {flags}"));
        run.write("a\nhalf a li").await;
        soon("the first line", async || {
            cluster.partition("t", 0).end_offset() > 0
        })
        .await;
        run.signal(Signal::INT);
        run.end().await.expect(code, "stopped by SIGINT");
        assert_eq!(cluster.topic("t").committed_values(), stored);
    }
}

#[tokio::test]
async fn consume_fails_only_if_it_had_an_end() {
    let goals = [
        ("", 0, ""),
        ("-c 3", 143, "after 2 of 3 records"),
        ("-e", 143, "before the end, after 2 records"),
    ];
    let ways = ["-f %s", "-f %s -G g", "--exec cat", "--exec cat -G g"];
    let cases = ways.map(async |way| {
        for (goal, code, said) in goals {
            let cluster = unfinishable();
            let mut run = on(&cluster, &format!("consume {goal} {way}"));
            assert_eq!([run.line().await, run.line().await], ["a", "b"]);
            stopped(run, Signal::TERM).await.expect(code, said);
            if way.contains("-G") {
                assert_eq!(cluster.group("g").committed("t")[0], Some(2));
            }
        }
    });
    join_all(cases).await;
}

#[tokio::test]
async fn a_copy_to_the_end_says_how_many_records_it_committed() {
    let cluster = unfinishable();
    let out = cluster.topic("out");
    out.create(2);
    let run = on(&cluster, "copy -G g --to out --transactional-id x -e");
    soon("the copy", async || out.committed_records().len() == 2).await;
    let ended = stopped(run, Signal::INT).await;
    ended.expect(130, "before the end, after 2 records");
}

#[tokio::test]
async fn a_job_that_is_stopped_while_it_connects_has_not_succeeded() {
    for (arguments, code) in [
        ("produce", 143),
        ("produce --transactional-id x", 143),
        ("consume -e", 143),
        ("consume -c 1 -G g", 143),
        ("consume -c 1 -G g --share", 143),
        ("copy -G g --to out --transactional-id x -e", 143),
        ("bench consume --records 1", 143),
        ("doctor", 143),
        ("topics offsets", 143),
        ("consume", 0),
        ("copy -G g --to out --transactional-id x", 0),
    ] {
        let cluster = cluster(1);
        cluster.inject(Fault::lose_reply(Api::METADATA).always());
        let run = on(&cluster, arguments);
        soon("a request", async || !cluster.requests().is_empty()).await;
        let ended = stopped(run, Signal::TERM).await;
        assert_eq!(ended.code, code, "{arguments}: {ended:?}");
    }
}

#[tokio::test]
async fn the_end_waits_for_what_an_open_transaction_hides() {
    let kafka = Cluster::shared(V4_4).await;
    let start = |flags: String| Run::start(&format!("{flags} -b {}", kafka.bootstrap()));
    let [topic, out, far] = [(); 3].map(|()| kafka.fresh_topic("open", 1));
    let (topic, out, far) = tokio::join!(topic, out, far);
    let elsewhere = format!("--to-brokers {}", kafka.bootstrap());
    kafka.kcat().produce(&topic, ["before"]).await;
    let mut open = start(format!("produce -t {topic} --transactional-id {topic}"));
    open.write("open\n").await;
    soon("the transaction to begin", async || {
        kafka.end_offsets(&topic).await == [2]
    })
    .await;
    kafka.kcat().produce(&topic, ["behind"]).await;

    let (group, other) = (unique("open"), unique("open"));
    let ways = [
        "consume".into(),
        format!("consume -G {group}"),
        "consume --exec cat".into(),
        "consume -c 2".into(),
        "consume -o 2".into(),
        format!("copy -G {out} --to {out} --transactional-id {out}"),
        format!("copy -G {other} --to {far} --transactional-id {other} {elsewhere}"),
    ];
    let waiting = ways.map(|way| start(format!("{way} -t {topic} -e")));
    soon("the records before the transaction", async || {
        kafka.committed(&group, &topic).await == [Some(1)]
            && kafka.end_offsets(&out).await != [0]
            && kafka.end_offsets(&far).await != [0]
    })
    .await;

    let impatient = [
        "consume -e".into(),
        "consume -o 1..3".into(),
        format!("redrive -G {topic} --skip-invalid"),
    ];
    let impatient =
        impatient.map(|way| start(format!("{way} -t {topic} -X stall.timeout.ms=2000")));
    for ended in join_all(impatient.map(Run::end)).await {
        ended.expect(1, "waits at offset 1 for a transaction that is still open");
    }
    for enough in ["-e -c 1", "-o ..1"] {
        let ended = start(format!("consume -t {topic} {enough}")).end().await;
        assert_eq!((ended.code, &*ended.stdout), (0, "before\n"));
    }

    open.end().await.expect(0, "");
    let ended = join_all(waiting.map(Run::end)).await;
    ended.iter().for_each(|ended| ended.expect(0, ""));
    let all = "before\nopen\nbehind\n";
    assert_eq!(
        Vec::from_iter(ended.iter().map(|it| &*it.stdout)),
        [
            all,
            all,
            "beforeopenbehind",
            "before\nopen\n",
            "behind\n",
            "",
            ""
        ]
    );
    for copy in [&out, &far] {
        let ended = start(format!("consume -t {copy} -e")).end().await;
        assert_eq!(ended.stdout, all);
    }
}
