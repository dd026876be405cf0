//! Real Apache Kafka clusters on loopback, and the tools to disturb and observe them.
//!
//! Only [`AnyCluster`] uses steady-kafka, so what the rest reports is independent evidence. Anything
//! that goes wrong panics with its cause, which fails the test; nothing is skipped.
//!
//! ```ignore
//! let kafka = Cluster::shared(V4_4).await;            // for tests that break nothing
//! let topic = kafka.fresh_topic("orders", 3).await;
//!
//! let kafka = Cluster::builder(V0_9).size(3).relayed().start().await;
//! kafka.topic("orders").partitions(3).replicas(2).create().await;
//! kafka.relay(0).set_rate(Some(8_000));
//! kafka.kill(1).await;
//! ```

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod any_cluster;
mod cluster;
mod compose;
mod console;
pub mod jars;
pub mod java;
mod kcat;
mod kdc;
mod peer;
mod ports;
mod process;
mod prometheus;
mod relay;
mod schemas;
mod socks;
mod verifiable;
mod version;
mod wait;
mod wire;

pub use any_cluster::{AnyCluster, CLUSTER_VARIABLE};
pub use cluster::{Authority, Cluster, ClusterBuilder, GroupState, NewTopic, SecureBroker, unique};
pub use cluster::{MskBroker, aws_sandbox};
pub use compose::Composed;
pub use console::Console;
pub use kcat::{Kcat, KcatRecord};
pub use kdc::Kdc;
pub use peer::{Kfake, Library, Peer, ReportedRecord, Reporter, ReportingPeer};
pub use prometheus::{Prometheus, promtool};
pub use relay::{Fault, Held, Relay, Request};
pub use schemas::{Apicurio, Confluent, Encoded, srfake_url};
pub use socks::SocksProxy;
pub use version::*;
pub use wait::{PATIENCE, in_time, soon, within};
pub use wire::key;
