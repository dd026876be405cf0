//! `consume -t ^PATTERN`.

use std::collections::BTreeSet;

use futures::future::join_all;
use rustix::process::Signal;
use steady_kafka_integration_tests::{Cluster, V4_4, unique};

use crate::run::{Run, cluster, command};

fn lines(text: &str) -> BTreeSet<String> {
    text.lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn a_pattern_chooses_the_topics_that_it_does_in_kcat() {
    let (kafka, name) = (Cluster::shared(V4_4).await, unique("pattern"));
    let names = ["@", "@-eu", "old-@", "@-pay-1"];
    let create = names.map(async |label| {
        let topic = kafka.topic(&label.replace('@', &name)).create().await;
        kafka.kcat().produce(&topic, [label]).await;
    });
    join_all(create).await;
    for (pattern, expected) in [
        ("^@", "@\n@-eu\n@-pay-1"),
        ("^@$", "@"),
        ("^@-[[:alpha:]]{3}|d-@", "@-pay-1\nold-@"),
    ] {
        let pattern = pattern.replace('@', &name);
        let theirs = async {
            let (group, start) = (unique("kcat"), "auto.offset.reset=earliest");
            let arguments = ["-G", &group, "-eq", "-X", start, &pattern];
            String::from_utf8(kafka.kcat().run(&arguments, b"").await).unwrap()
        };
        let ways = [
            String::new(),
            format!("-G {} -X group.protocol=classic", unique("g")),
            format!("-G {} -X group.protocol=consumer", unique("g")),
        ];
        let ours = ways.iter().map(|flags| {
            let brokers = kafka.bootstrap();
            Run::start(&format!("consume -b {brokers} -e -t {pattern} {flags}")).end()
        });
        let (theirs, ours) = tokio::join!(theirs, join_all(ours));
        assert_eq!(lines(&theirs), lines(expected), "kcat with {pattern}");
        for (flags, ended) in ways.iter().zip(ours) {
            ended.expect(0, "");
            assert_eq!(lines(&ended.stdout), lines(expected), "{pattern} {flags}");
        }
    }
}

#[tokio::test]
async fn a_pattern_that_matches_nothing_is_no_empty_backup() {
    let cluster = cluster(1);
    for flags in ["", "-G g", "-t t"] {
        let arguments = format!("consume -e -t ^u {flags} -b {}", cluster.bootstrap());
        let ended = Run::start(&arguments).end().await;
        ended.expect(1, "no topic matches -t \"^u\"");
    }
}

#[tokio::test]
async fn without_a_group_a_topic_that_appears_later_is_read_too() {
    let cluster = cluster(1);
    cluster.partition("t", 0).append(["first"]);
    let flags = "-t t -t ^t -X metadata.max.age.ms=1000";
    let mut run = Run::start(&format!("consume {flags} -b {}", cluster.bootstrap()));
    assert_eq!(run.line().await, "first");
    cluster.topic("t2").create(1);
    cluster.partition("t2", 0).append(["second"]);
    assert_eq!(run.line().await, "second");
    run.signal(Signal::TERM);
    assert_eq!(run.end().await.quiet(), "");
}

#[tokio::test]
async fn a_pattern_leaves_out_the_dead_letter_topic() {
    for group in ["", "-G g"] {
        let cluster = cluster(1);
        for (topic, value) in [("t.dlq", "dead"), ("t.dlq2", "longer"), ("t-dlq", "dash")] {
            cluster.topic(topic).create(1);
            cluster.partition(topic, 0).append([value]);
        }
        let run = |pattern: &str| {
            let flags = format!("-e {group} --attempts 1 --dead-letter t.dlq -t {pattern}");
            let mut command = command(&format!("consume {flags} -b {}", cluster.bootstrap()));
            Run::of(command.args(["--exec", r#"echo "$(cat)"; false"#])).end()
        };
        let ended = run("^t").await;
        ended.expect(0, "has gone to dead-letter topic");
        assert_eq!(lines(&ended.stdout), lines("longer\ndash"));
        assert_eq!(cluster.partition("t.dlq", 0).values().len(), 3);
        run("^t[.]dlq$").await.expect(1, "no topic matches");
    }
}
