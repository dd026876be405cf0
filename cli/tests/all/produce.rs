//! `steady produce`.

use rustix::process::Signal;
use steady_kafka_integration_tests::soon;
use steady_kafka_testkit::{Api, Fault, TestCluster};

use crate::run::{cluster, numbers, on};

fn values(cluster: &TestCluster) -> Vec<String> {
    cluster.partition("t", 0).values()
}

#[tokio::test]
async fn a_line_is_stored_and_reported_before_the_next_arrives() {
    let cluster = cluster(2);
    let mut run = on(&cluster, "produce -p 1 --report");
    for offset in 0..3 {
        run.write("a\n").await;
        assert_eq!(run.line().await, format!("stored 1 {offset}"));
    }
    assert_eq!(run.end().await.quiet(), "");
}

#[tokio::test]
async fn a_long_input_is_stored_in_order_on_a_small_budget() {
    let (cluster, input) = (cluster(1), numbers(0..100_000));
    on(&cluster, "produce -X memory.max.bytes=200000")
        .fed(&input)
        .await
        .quiet();
    assert!(values(&cluster).iter().eq(input.lines()));
}

#[tokio::test]
async fn input_from_windows_gives_the_same_records() {
    let text = "\u{feff}é\r\n\r\nlast";
    for input in [
        text.into(),
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    ] {
        let cluster = cluster(1);
        let ended = on(&cluster, "produce").fed(input).await;
        ended.expect(0, "line 2 is blank");
        assert_eq!(values(&cluster), ["é", "", "last"]);
    }
}

#[tokio::test]
async fn lines_that_end_with_a_cr_alone_need_the_delimiter_flag() {
    let cluster = cluster(1);
    let refused = on(&cluster, "produce").fed("a\rb\r").await;
    refused.expect(1, r"-D '\r'");
    on(&cluster, r"produce -D \r")
        .fed("c\rd\ne\r")
        .await
        .quiet();
    assert_eq!(values(&cluster), ["c", "d\ne"]);
}

#[tokio::test]
async fn binary_records_are_not_taken_for_utf_16() {
    let cluster = cluster(1);
    let run = on(&cluster, r"produce -D \x00");
    run.fed(b"\xff\xfeab\0cd\0").await.quiet();
    let sizes = on(&cluster, "consume -e -f %S,").end().await.quiet();
    assert_eq!(sizes, "4,2,");
}

#[tokio::test]
async fn keys_nulls_and_headers_follow_their_flags() {
    let cluster = cluster(1);
    let run = on(&cluster, r"produce -K \t -Z -H a=b=c -H none");
    run.fed("k\tv\tw\nk\t\n\tv\nbare\nbare\n")
        .await
        .expect(0, "line 4 has no key delimiter");
    let printed = on(&cluster, r"consume -e -f %K:%k,%S:%s,%h\n")
        .end()
        .await
        .quiet();
    let expected = [
        "1:k,3:v\tw",
        "1:k,-1:",
        "-1:,1:v",
        "-1:,4:bare",
        "-1:,4:bare",
    ];
    assert_eq!(
        printed,
        expected
            .map(|line| format!("{line},a=b=c,none=NULL\n"))
            .concat()
    );
}

#[tokio::test]
async fn a_bad_line_is_named_and_the_others_are_stored() {
    let cluster = cluster(1);
    let input = format!(
        "{{\"value\":\"a\"}}\n\n{{oops\n{}\n{{\"value\":\"b\"}}",
        "x".repeat(99)
    );
    let ended = on(&cluster, "produce --json --report --max-line-bytes 50")
        .fed(input)
        .await;
    ended.expect(1, "line 3 not stored: it is not JSON");
    ended.expect(1, "line 4 not stored: it is longer than 50 bytes");
    let words: Vec<_> = ended
        .stdout
        .lines()
        .map(|line| line.split(' ').next().unwrap())
        .collect();
    assert_eq!(words, ["stored", "not-stored", "not-stored", "stored"]);
    assert_eq!(values(&cluster), ["a", "b"]);
}

#[tokio::test]
async fn gapless_sends_nothing_after_a_bad_line() {
    let cluster = cluster(1);
    let run = on(&cluster, "produce --gapless --max-line-bytes 3");
    run.fed("a\nlong\nb\n")
        .await
        .expect(1, "nothing after line 2 was sent");
    assert_eq!(values(&cluster), ["a"]);
}

#[tokio::test]
async fn an_unknown_outcome_is_exit_3_even_beside_a_failure() {
    let cluster = cluster(1);
    cluster.inject(Fault::lose_reply(Api::PRODUCE).always());
    let flags = "-X delivery.timeout.ms=10000 --max-line-bytes 3";
    let ended = on(&cluster, &format!("produce --report {flags}"))
        .fed("a\nlong\n")
        .await;
    ended.expect(3, "line 1 may or may not be stored");
    assert!(ended.stdout.starts_with("unknown ") && ended.stdout.contains("\nnot-stored "));
}

#[tokio::test]
async fn a_signal_sends_what_was_read_although_stdin_stays_open() {
    let cluster = cluster(1);
    let mut run = on(
        &cluster,
        "produce --report --max-line-bytes 3 -X linger.ms=600000",
    );
    // One write is one read, so the answer to the first line shows that the second was read.
    run.write("long\na\nb").await;
    assert!(run.line().await.starts_with("not-stored"));
    run.signal(Signal::TERM);
    run.exited().await;
    assert_eq!(run.end().await.stdout, "stored 0 0\n");
    assert_eq!(values(&cluster), ["a"]);
}

#[tokio::test]
async fn a_signal_ends_it_although_the_broker_never_answers() {
    let cluster = cluster(1);
    cluster.inject(Fault::lose_reply(Api::PRODUCE).always());
    let mut run = on(&cluster, "produce --report -X delivery.timeout.ms=600000");
    run.write("a\n").await;
    soon("the record to land", async || values(&cluster) == ["a"]).await;
    run.signal(Signal::TERM);
    // The second signal saves the test the rest of the grace.
    run.signal(Signal::INT);
    assert!(run.line().await.starts_with("unknown "));
    run.end().await.expect(3, "may or may not");
}

#[tokio::test]
async fn a_closed_report_pipe_cuts_the_input_short() {
    let cluster = cluster(1);
    let mut run = on(&cluster, "produce --report");
    run.close_stdout();
    run.write("a\n").await;
    run.exited().await;
    run.end().await.expect(141, "nothing after line 1 was sent");
    assert_eq!(values(&cluster), ["a"]);
}

#[tokio::test]
async fn an_empty_input_fails_only_if_the_topic_is_missing() {
    let cluster = cluster(1);
    cluster.partition("t", 0).remove_leader();
    on(&cluster, "produce").end().await.quiet();
    cluster.topic("t").delete();
    let run = on(&cluster, "produce -X missing.topic.timeout.ms=100");
    run.end().await.expect(1, "does not exist");
}

#[tokio::test]
async fn a_file_or_all_of_stdin_is_one_record_of_exactly_its_bytes() {
    let (cluster, folder) = (cluster(1), tempfile::TempDir::new().unwrap());
    let (bytes, path) = (b"\xff\xfea\r\nb\0\n", folder.path().join("file"));
    std::fs::write(&path, bytes).unwrap();
    let path = path.display();
    on(&cluster, &format!("produce -k k {path} -"))
        .fed(bytes)
        .await
        .quiet();
    on(&cluster, "produce --whole --key-base64 aw==")
        .fed(bytes)
        .await
        .quiet();
    for (flags, code, said) in [
        (format!("{path} {path}.missing"), 2, "file.missing"),
        (format!("{path} -K :"), 2, "Give -l"),
        (format!("{path} --max-line-bytes 7"), 1, "file 1 not stored"),
    ] {
        on(&cluster, &format!("produce {flags}"))
            .end()
            .await
            .expect(code, said);
    }
    let records = cluster.topic("t").records();
    let stored = Vec::from_iter(records.iter().map(|it| (it.key(), it.value())));
    assert_eq!(stored, [(Some(&b"k"[..]), Some(&bytes[..])); 3]);
}

#[tokio::test]
async fn a_count_ends_it_without_waiting_for_the_rest_of_the_input() {
    let cluster = cluster(1);
    for flags in ["", "--transactional-id x"] {
        let mut run = on(&cluster, &format!("produce -c 2 {flags}"));
        run.write("a\nb\nc\n").await;
        run.exited().await;
        run.end().await.quiet();
    }
    assert_eq!(cluster.topic("t").committed_values(), ["a", "b", "a", "b"]);
}

#[tokio::test]
async fn a_blank_line_is_a_record_and_the_first_gets_a_warning() {
    let cluster = cluster(1);
    let ended = on(&cluster, "produce").fed("a\n\n \n").await;
    ended.expect(0, "line 2 is blank");
    assert!(!ended.stderr.contains("line 3"));
    on(&cluster, "produce --raw").fed("\n").await.quiet();
    assert_eq!(cluster.partition("t", 0).values(), ["a", "", " ", ""]);
}

#[tokio::test]
async fn a_restore_stops_at_the_first_line_that_the_topic_would_delete() {
    let cluster = cluster(1);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let line = |hours: u128| {
        format!(
            "{{\"timestamp\":{},\"value\":\"v\"}}\n",
            now - hours * 3_600_000
        )
    };
    let (topic, lines) = (cluster.topic("t"), [0, 1, 3, 0].map(line).concat());
    let restore = |flags| on(&cluster, &format!("produce --json {flags}")).fed(&lines);
    topic.set_config("retention.ms", 7_200_000);
    for (flags, stored) in [("--transactional-id x", 0), ("", 2)] {
        let ended = restore(flags).await;
        ended.expect(2, "line 3");
        ended.expect(2, "older than the retention.ms=7200000");
        assert_eq!(topic.committed_records().len(), stored);
    }
    restore("--allow-expiry").await.quiet();
    topic.set_config("message.timestamp.type", "LogAppendTime");
    restore("").await.quiet();
    topic.set_config("message.timestamp.type", "CreateTime");
    topic.set_config("retention.ms", -1);
    restore("").await.quiet();
    assert_eq!(topic.committed_records().len(), 14);
}
