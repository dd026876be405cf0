//! The examples, as processes against a real cluster.

#![cfg(unix)]
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod exactly_once;
mod http;
mod monitoring;
mod records;
mod runner;

use std::path::PathBuf;
use std::process::Stdio;

use rusqlite::Connection;
use rustix::process::{Pid, Signal, kill_process};
use steady_kafka::TopicPartition;
use steady_kafka::admin::OffsetAt;
use steady_kafka_integration_tests::{AnyCluster, CLUSTER_VARIABLE, Cluster, V4_4, in_time, soon};
use steady_kafka_testkit::{TestCluster, TestRegistry};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

/// Cargo does not build examples for a run of some of the tests, so this asks it to.
fn built(example: &str) -> PathBuf {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    // Cargo set these for this test. Build scripts that watch them would all run again.
    let is_ours =
        |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in std::env::vars().map(|(name, _)| name).filter(is_ours) {
        cargo.env_remove(name);
    }
    // With another profile or other features than this test's own, Cargo would build the library a second time.
    let features = cfg!(feature = "aws-config").then_some("--features=steady-kafka-cli/aws-config");
    let output = cargo
        .args([
            "build",
            "--profile=test",
            "--workspace",
            "--message-format=json",
            "--example",
            example,
        ])
        .args(features)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let messages =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let path = messages.filter_map(|message| Some(message.unwrap()["executable"].as_str()?.into()));
    path.last().expect("cargo names the example")
}

fn example(name: &str, kafka: &AnyCluster, arguments: [&str; 2]) -> Command {
    let mut command = Command::new(built(name));
    command
        .args(arguments)
        .env_clear()
        .env(CLUSTER_VARIABLE, kafka.locator())
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    command
}

async fn stop(child: &mut Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
    assert!(
        in_time("the example to end", child.wait())
            .await
            .unwrap()
            .success()
    );
}

async fn get(url: &str) -> String {
    let (address, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
    let request = format!("GET /{path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut reply).await.unwrap();
    reply
}
