//! Flags, configuration and `steady mock`.

use std::process::Stdio;

use rustix::process::Signal;

use crate::run::{Run, cluster, command, on};

#[tokio::test]
async fn the_mock_serves_other_commands_until_a_signal() {
    let mut mock = Run::start("mock --brokers 2 --topic orders:3");
    let brokers = mock.line().await;
    assert_eq!(brokers.matches("127.0.0.1:").count(), 2);
    Run::start(&format!("produce -b {brokers} -t orders -p 2"))
        .fed("a\n")
        .await
        .quiet();
    let read = Run::start(&format!("consume -b {brokers} -t orders -e -f %p:%s"))
        .end()
        .await;
    assert_eq!(read.quiet(), "2:a");
    mock.signal(Signal::INT);
    mock.end().await.quiet();
}

#[tokio::test]
async fn bad_usage_is_exit_2_with_its_cause_and_no_secret() {
    for (arguments, cause) in [
        ("produce -t t", "give -b HOST:PORT"),
        ("produce -t t -b 127.0.0.1:x", "is not a broker address"),
        ("produce -t t -X lingre.ms=1", "did you mean linger.ms?"),
        ("produce -t t -X acks=1", "would weaken"),
        (
            "produce -t t -X sasl.password:hunter2",
            "-X takes KEY=VALUE",
        ),
        (
            "produce -t t -X sasl.password hunter2",
            "-X takes KEY=VALUE",
        ),
        (
            "produce -t t -F /no/such/file",
            "cannot read the properties file",
        ),
        ("consume -t t -o stored", "needs a group"),
        ("consume -t ^t)(", "is not a topic pattern"),
        ("consume -t ^t -p 0", "-p takes no topic pattern"),
        ("produce -t t --by-key", "--json"),
        ("consume -t t -o soon", "give beginning, end"),
        ("consume -t t -f %x", "%x is not a token"),
        (
            "bench produce -t t --records 1 --payload /dev/null",
            "it has no lines",
        ),
        ("mock --topic t:0", "partitions"),
    ] {
        let ended = Run::start(arguments).end().await;
        ended.expect(2, cause);
        assert!(
            ended.stdout.is_empty() && !ended.stderr.contains("hunter2"),
            "{ended:?}"
        );
    }
}

#[tokio::test]
async fn the_list_of_properties_needs_no_other_flag() {
    for arguments in ["-X list", "produce -X list"] {
        let list = Run::start(arguments).end().await.quiet();
        assert!(
            list.contains("\nlinger.ms ") && list.contains("queue.buffering.max.ms"),
            "{list}"
        );
    }
}

#[tokio::test]
async fn a_flag_wins_over_a_variable_and_that_over_a_file() {
    let (cluster, file) = (cluster(1), tempfile::NamedTempFile::new().unwrap());
    let text = format!(
        "bootstrap.servers={}\r\nclient.id=file\r\na.b=c\r\n",
        cluster.bootstrap()
    );
    std::fs::write(&file, text).unwrap();
    for (flags, winner) in [
        ("", "file"),
        ("--env K", "variable"),
        ("-X client.id=flag --env K", "flag"),
    ] {
        let mut command = command(&format!("produce -t t {flags} -F"));
        let run = Run::of(command.arg(file.path()).env("K_CLIENT_ID", "variable"));
        run.fed("x")
            .await
            .expect(0, "line 3: \"a.b\" is not a known property");
        assert_eq!(cluster.requests().last().unwrap().client_id(), winner);
    }
}

#[tokio::test]
async fn a_missing_topic_is_an_error_and_is_not_created() {
    let cluster = cluster(1);
    cluster.topic("t").delete();
    for name in ["produce", "consume", "consume -G g"] {
        let run = on(&cluster, &format!("{name} -X missing.topic.timeout.ms=100"));
        run.fed("a\nb\n").await.expect(1, "topic");
    }
    assert!(!cluster.topic("t").exists());
}

#[tokio::test]
async fn bash_completes_a_flag_of_a_nested_command() {
    let script = Run::start("completions bash").end().await.quiet();
    let ask = "COMP_WORDS=(steady groups describe --wa); COMP_CWORD=3; \
               _steady steady --wa describe; echo $COMPREPLY";
    let mut bash = tokio::process::Command::new("bash");
    bash.stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let bash = Run::of(&mut bash);
    assert_eq!(bash.fed(script + ask).await.quiet(), "--watch\n");
}
