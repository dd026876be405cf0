//! Other people's tools against `steady mock`.

use rustix::process::Signal;
use steady_kafka_integration_tests::{Console, Kcat, V4_4, java};

use crate::run::Run;

async fn mock(arguments: &str) -> (Run, String) {
    let mut mock = Run::start(&format!("mock --brokers 3 {arguments}"));
    let brokers = mock.line().await;
    (mock, brokers)
}

async fn stop(mock: Run) {
    mock.signal(Signal::TERM);
    mock.end().await.quiet();
}

/// What one of Apache's tools prints, with single spaces for its padding.
async fn tool(class: &str, brokers: &str, arguments: &str) -> String {
    let mut line = vec!["--bootstrap-server", brokers];
    line.extend(arguments.split(' '));
    let printed = java::run(V4_4, &format!("org.apache.kafka.tools.{class}"), &line, b"").await;
    Vec::from_iter(str::from_utf8(&printed).unwrap().split_whitespace()).join(" ")
}

#[tokio::test]
async fn kcat_lists_produces_and_consumes_alone_and_in_a_group() {
    let (mock, brokers) = mock("--topic t:2").await;
    let kcat = Kcat::new(&brokers, V4_4).args(["-X", "auto.offset.reset=earliest"]);
    let listing = String::from_utf8(kcat.run(&["-L"], b"").await).unwrap();
    for part in [" 3 brokers:", "topic \"t\" with 2 partitions"] {
        assert!(listing.contains(part), "{listing}");
    }
    for line in ["a\n", "b\n"] {
        kcat.run(&["-P", "-t", "t", "-p", "1"], line.as_bytes())
            .await;
        assert_eq!(
            kcat.run(&["-G", "g", "-eq", "t"], b"").await,
            line.as_bytes()
        );
    }
    assert_eq!(kcat.values("t").await, ["a", "b"]);
    stop(mock).await;
}

#[tokio::test]
async fn apaches_tools_make_a_topic_and_consume_it_under_both_protocols() {
    let (mock, brokers) = mock("").await;
    let topics = async |arguments| tool("TopicCommand", &brokers, arguments).await;
    topics("--create --topic t --config retention.ms=5000").await;
    let described = topics("--describe --topic t").await;
    let facts = "PartitionCount: 1 ReplicationFactor: 3 Configs: retention.ms=5000";
    assert!(described.contains(facts), "{described}");

    Console::new(&brokers, V4_4)
        .produce("t", ["a", "b", "c"])
        .await;
    for protocol in ["classic", "consumer"] {
        let setting = format!("group.protocol={protocol}");
        let flags = ["--group", protocol, "--command-property", &setting];
        let console = Console::new(&brokers, V4_4).args(flags);
        assert_eq!(console.consume("t", 2).await, ["a", "b"]);
    }

    let class = "consumer.group.ConsumerGroupCommand";
    let kinds = tool(class, &brokers, "--list --type").await;
    let lags = tool(class, &brokers, "--describe --all-groups").await;
    for (group, kind) in [("classic", "Classic"), ("consumer", "Consumer")] {
        assert!(kinds.contains(&format!("{group} {kind}")), "{kinds}");
        assert!(lags.contains(&format!("{group} t 0 2 3 1")), "{lags}");
    }
    stop(mock).await;
}
