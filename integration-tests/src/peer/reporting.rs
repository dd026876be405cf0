//! Members on other clients that report each record to the test, and wait for its answer.
//!
//! A member commits an offset only after that answer. So the test learns of the record before the
//! cluster or any other member can learn of the commit, and no clocks have to agree.
//!
//! A report is the line `TOPIC PARTITION OFFSET VALUE` on a loopback connection, and the answer is one byte.

use std::ffi::OsString;
use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::programs;
use crate::process::Server;
use crate::{Cluster, V4_4, java};

/// The client of a [`ReportingPeer`]. Each reads only committed records, starts a partition without
/// an offset at its beginning, and has a session timeout of 6 s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reporter {
    /// The Java consumer of Kafka 4.4, with this `group.protocol` and its default assignors.
    Java(&'static str),
    /// sarama, with this assignor.
    Sarama(&'static str),
}

/// A record that a [`ReportingPeer`] has handled. Its value must be one line of text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct ReportedRecord<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub value: &'a str,
}

/// A member that reports its records. It is killed when it is dropped. Its log is `CLIENT_ID.log` in
/// the [cluster's directory](Cluster::dir).
pub struct ReportingPeer {
    process: Server,
    listener: JoinHandle<io::Result<()>>,
}

impl ReportingPeer {
    /// Starts a member, and calls `report` for each of its records.
    pub async fn join(
        reporter: Reporter,
        kafka: &Cluster,
        (group, topics): (&str, &[&str]),
        client_id: &str,
        report: impl FnMut(ReportedRecord<'_>) + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port().to_string();
        let (brokers, topics) = (kafka.bootstrap(), topics.join(","));
        let mut line = Vec::new();
        match reporter {
            Reporter::Java(protocol) => {
                line.extend(java::command_line(V4_4, "WARN").await);
                let classes = programs::java().await;
                let class_path = line.last_mut().unwrap();
                class_path.push(format!(":{}", classes.display()));
                let args = [&*port, &brokers, group, &topics, client_id, protocol];
                line.push("ReportingMember".into());
                line.extend(args.map(OsString::from));
            }
            Reporter::Sarama(assignor) => {
                let args = [
                    ["-library", "sarama"],
                    ["-report-port", &port],
                    ["-brokers", &brokers],
                    ["-group", group],
                    ["-topic", &topics],
                    ["-client-id", client_id],
                    ["-assignor", assignor],
                ];
                line.push(programs::go().await.into());
                line.extend(args.iter().flatten().map(OsString::from));
            }
        }
        Self {
            process: Server::spawn(&line, &kafka.dir().join(format!("{client_id}.log"))),
            listener: tokio::spawn(listen(listener, report)),
        }
    }

    /// Waits until the process has ended.
    pub async fn ended(&mut self) {
        while !self.process.has_ended() {
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Asks it to commit and leave its group, and kills it if that takes longer than `limit`.
    pub async fn leave(mut self, limit: Duration) {
        self.process.signal("TERM");
        let _ = timeout(limit, self.ended()).await;
    }
}

impl Drop for ReportingPeer {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn listen(
    listener: TcpListener,
    mut report: impl FnMut(ReportedRecord<'_>),
) -> io::Result<()> {
    let (stream, _) = listener.accept().await?;
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(stream);
    loop {
        let mut line = String::new();
        stream.read_line(&mut line).await?;
        // A process that is killed may leave half a line.
        let Some(line) = line.strip_suffix('\n') else {
            return Ok(());
        };
        let mut fields = line.splitn(4, ' ');
        let mut field = || fields.next().expect("a report has four fields");
        report(ReportedRecord {
            topic: field(),
            partition: field().parse().unwrap(),
            offset: field().parse().unwrap(),
            value: field(),
        });
        stream.write_all(b"\n").await?;
    }
}
