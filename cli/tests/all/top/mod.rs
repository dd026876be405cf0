//! `steady top` in a terminal, and the same figures from `groups describe`.

mod picture;

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use steady_kafka::{Assignor, Producer, Record};
use steady_kafka_integration_tests::{in_time, soon};
use steady_kafka_testkit::{TestCluster, TestRecord};

use crate::run::{Run, cluster};
use crate::tmux::Terminal;

fn top(cluster: &TestCluster, flags: &str) -> Terminal {
    Terminal::start(&format!("steady top -b {} {flags}", cluster.bootstrap()))
}

/// It also leaves the manual's picture in `target/tmp/top.svg`.
#[tokio::test]
async fn top_puts_what_is_blocked_first_and_opens_a_group() {
    let builder = TestCluster::builder().topic("orders", 3).topic("clicks", 1);
    let cluster = builder.topic("payments", 1).listen(0).build();
    let old = TestRecord::new("v").with_timestamp_millis(cluster.now_millis() - 5 * 3_600_000);
    cluster
        .partition("orders", 1)
        .append(vec![old.clone(); 4200]);
    cluster.partition("clicks", 0).append(vec![old; 90_000]);
    let builder =
        Producer::builder(&cluster.client().await).transaction_timeout(Duration::from_secs(600));
    let mut producer = builder.transactional("checkout-1").await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction
        .send(Record::to("payments").value("v"))
        .await
        .unwrap();
    let members = [
        ("billing", "orders"),
        ("shipping", "orders"),
        ("ledger", "payments"),
        ("search-indexer", "clicks"),
    ];
    let _members =
        members.map(|(group, topic)| cluster.foreign_member(group, [topic], [Assignor::Range]));
    cluster.group("ledger").commit("payments", 0, 0);
    cluster.group("nightly-export").commit("clicks", 0, 70_000);
    let traffic = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(100));
        for tick in 1.. {
            for index in 0..3 {
                let partition = cluster.partition("orders", index);
                partition.append(["v"; 4]);
                let end = partition.end_offset();
                cluster.group("shipping").commit("orders", index, end);
                cluster
                    .group("billing")
                    .commit("orders", index, if index == 1 { 17 } else { end });
            }
            cluster.partition("clicks", 0).append(["v"; 30]);
            cluster
                .group("search-indexer")
                .commit("clicks", 0, tick * 55);
            ticks.tick().await;
        }
    };
    let watch = async {
        let terminal = top(&cluster, "--interval 200ms --stuck-after 5s");
        terminal.shows(&["ledger", "transaction"]).await;
        terminal
            .shows(&["search-indexer", "moving", "▇", "▁", "5h"])
            .await;
        let screen = terminal
            .shows(&["> billing", "stuck", "▁", "▇", "5h"])
            .await;
        let names = screen
            .lines()
            .skip(3)
            .take(5)
            .map(|it| it[2..].split(' ').next().unwrap());
        let order = [
            "billing",
            "ledger",
            "search-indexer",
            "nightly-export",
            "shipping",
        ];
        assert_eq!(Vec::from_iter(names), order, "{screen}");
        let list = terminal.tmux(&["capture-pane", "-peN", "-E", "8"]);

        terminal.press("Enter");
        terminal
            .shows(&["> orders:1", "stuck", "127.0.0.1", "foreign"])
            .await;
        terminal
            .shows(&["orders partition 1: offset 17", "not moved for"])
            .await;
        let group = terminal.tmux(&["capture-pane", "-peN", "-S", "2", "-E", "12"]);
        let details = terminal.tmux(&["capture-pane", "-peN", "-S", "20"]);
        let picture = picture::svg(&[list, group, details].join("\x1b[0m"));
        std::fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/top.svg"), picture).unwrap();

        terminal.press("Left Down Enter");
        terminal
            .shows(&["payments partition 0", "transaction open"])
            .await;
        terminal.press("Left / S H I P Enter");
        let is_filtered = |it: &str| it.contains("> shipping") && !it.contains("billing");
        terminal.until("filtered list", is_filtered).await;
        terminal.press("?");
        terminal.shows(&["ETA", "The time to catch up"]).await;
        terminal.press("q");
        terminal.is_restored().await;

        let describe = format!(
            "groups describe billing --json --stuck-after 2s -b {}",
            cluster.bootstrap()
        );
        let rows = Run::start(&describe).end().await.quiet();
        let row: Value = serde_json::from_str(rows.lines().nth(1).unwrap()).unwrap();
        let facts =
            ["offset", "state", "rate_out", "hosts", "client_ids"].map(|it| row[it].clone());
        assert_eq!(
            json!(facts),
            json!([17, "stuck", 0.0, ["127.0.0.1"], ["foreign"]])
        );
        assert!(
            row["rate_in"].as_f64() > Some(0.0)
                && row["oldest_unread_seconds"].as_f64() > Some(5.0 * 3600.0)
        );
    };
    tokio::select! {
        () = traffic => unreachable!(),
        () = watch => {}
    }
}

#[tokio::test]
async fn a_frozen_broker_shows_as_stale_in_top_and_in_a_watch_until_it_thaws() {
    let cluster = cluster(1);
    cluster.partition("t", 0).append(["v"; 42]);
    cluster.group("g").commit("t", 0, 0);
    let terminal = top(&cluster, "--interval 200ms");
    let mut watch = Run::start(&format!(
        "groups describe g -w --interval 1 --json -b {}",
        cluster.bootstrap()
    ));
    let mut state =
        async || serde_json::from_str::<Value>(&watch.line().await).unwrap()["state"].take();
    assert_eq!(state().await, "no-members");
    terminal.shows(&["> g", "no-members", "42"]).await;

    cluster.broker(0).stall();
    in_time("a stale row", async { while state().await != "stale" {} }).await;
    terminal.shows(&["> g", "stale", "42"]).await;
    terminal.shows(&["STALE"]).await;
    terminal.shows(&["broker 0 has not answered"]).await;
    terminal.press("Enter");
    terminal.shows(&["> t:0", "stale"]).await;

    cluster.broker(0).resume();
    in_time("a live row", async {
        while state().await != "no-members" {}
    })
    .await;
    terminal
        .until("live data", |it| !it.to_lowercase().contains("stale"))
        .await;
    terminal.press("C-c");
    terminal.is_restored().await;
    watch.says("broker 0 has not answered").await;
}

#[tokio::test]
async fn top_keeps_names_as_text_scrolls_and_follows_the_size_of_the_window() {
    let cluster = cluster(1);
    cluster.partition("t", 0).append(["v"; 100]);
    let long = format!("注文-{}-end", "x".repeat(60));
    let names = ["\x1b[2J\n\u{202e}!".to_owned(), long.clone()].into_iter();
    for (offset, name) in (0..).zip(names.chain((2..60).map(|n| format!("group-{n}")))) {
        cluster.group(&name).commit("t", 0, offset);
    }
    let terminal = top(&cluster, "");
    terminal.shows(&[r"\x1b[2J\n\xe2\x80\xae!", "100"]).await;
    terminal.shows(&["注文-x", "…", "x-end", "99"]).await;
    terminal.press("End");
    terminal.shows(&["> group-59"]).await;
    terminal.resize(160, 70);
    terminal.shows(&[&long]).await;
    terminal.resize(50, 5);
    terminal.shows(&["top needs 64 columns"]).await;
    terminal.resize(64, 12);
    terminal.shows(&["> group-59", "no-members", "41"]).await;
    terminal.press("Enter");
    terminal.shows(&["> t:0", "no-members", "41"]).await;
}

#[tokio::test]
async fn a_signal_restores_the_terminal_and_a_pipe_is_refused() {
    let cluster = cluster(1);
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT] {
        let terminal = top(&cluster, "-G missing");
        terminal.shows(&["there is no such group"]).await;
        terminal.signal(signal);
        terminal.is_restored().await;
    }
    let piped = Run::start(&format!("top -b {}", cluster.bootstrap()))
        .end()
        .await;
    piped.expect(2, "steady groups describe");
    assert_eq!(piped.stdout, "");
}

#[tokio::test]
async fn a_group_without_offsets_is_above_those_that_caught_up_and_a_closed_terminal_ends_top() {
    let cluster = cluster(1);
    cluster.partition("t", 0).append(["v"]);
    cluster.group("done").commit("t", 0, 1);
    let _member = cluster.foreign_member("new", ["t"], [Assignor::Range]);
    let folder = tempfile::tempdir().unwrap();
    let ended = folder.path().join("ended");
    // In a session of its own it gets no SIGHUP.
    let terminal = Terminal::start(&format!(
        "perl -MPOSIX -e 'setsid; system @ARGV; mkdir {ended:?}' steady top -b {}",
        cluster.bootstrap()
    ));
    terminal.shows(&["done", "caught-up"]).await;
    terminal.shows(&["> new", "no-offset"]).await;
    drop(terminal);
    soon("top to end", async || ended.exists()).await;
}
