//! An embedded Kafka cluster for testing programs that use steady-kafka.
//!
//! It speaks the wire protocol to the real client, over in-memory streams by default. Nothing in it
//! waits for real time, so under `#[tokio::test(start_paused = true)]` an hour of slow links and
//! session timeouts passes in moments.
//!
//! ```
//! use steady_kafka_testkit::{Api, Fault, TestCluster};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! let cluster = TestCluster::builder().brokers(3).topic("orders", 4).build();
//! cluster.partition("orders", 0).append(["first", "second"]);
//! let client = cluster.client().await;
//!
//! cluster.broker(1).set_rate(Some(8_000));
//! cluster.broker(2).stop();
//! cluster.inject(Fault::lose_reply(Api::PRODUCE));
//! // Run the code under test with `client`, then look inside.
//!
//! assert_eq!(cluster.topic("orders").end_offsets(), [2, 0, 0, 0]);
//! assert!(cluster.misunderstood().is_empty());
//! # }
//! ```
//!
//! [`TestCluster::quota`] throttles a client, and a [`TestProcess`] freezes one. A [`Quirk`] makes the
//! brokers behave as another implementation of the protocol does.
//! [`TestRecord::to_message`] and [`TestError`] make what a unit test needs, without a cluster.
//! The feature `registry` adds `TestRegistry`, a schema registry.
//!
//! # Limits
//!
//! It is a model, and proves nothing about Kafka itself.
//!
//! - A partition has one log, which all of its replicas share. Replication, elections, transaction
//!   markers and the spread of metadata take no time.
//! - Records stay until they are deleted: there is no retention, and compaction only when a test
//!   asks. Of a topic's settings only `max.message.bytes` and `min.insync.replicas` take effect.
//! - A committed offset expires at the first moment at which Kafka could remove it. A real broker
//!   may keep it for up to ten minutes more.
//! - A group speaks one protocol at a time. The coordinator's assignors are as even as Kafka's, but
//!   may choose other partitions, and it matches no patterns.
//! - A share group has its partitions at once, and no limit on its members or sessions.
//! - There is no TLS, login or access control. `Admin` can manage topics, their settings and
//!   records, and groups and their settings; most other calls fail as `Unsupported`.
//!
//! # Panics
//!
//! Like an assertion, a method panics when a test names a broker, topic or partition that does not
//! exist. Nothing that a client sends causes a panic.

mod api;
mod builder;
mod cluster;
mod control;
mod error;
mod fault;
mod foreign;
mod model;
mod net;
mod process;
mod quirk;
mod record;
#[cfg(feature = "registry")]
mod registry;
mod release;
mod serve;
#[cfg(test)]
mod tests;

pub use api::{Api, LoggedCommit, LoggedPush, LoggedRequest};
pub use builder::TestClusterBuilder;
pub use cluster::TestCluster;
pub use control::{
    BrokerControl, GroupControl, GroupMember, PartitionControl, QuotaControl, ShareGroupControl,
    ShareRecord, ShareRecordState, TopicControl,
};
pub use error::TestError;
pub use fault::Fault;
pub use foreign::ForeignMember;
pub use process::TestProcess;
pub use quirk::Quirk;
pub use record::TestRecord;
#[cfg(feature = "registry")]
pub use registry::{RegistryOutage, TestRegistry};
pub use release::Release;
#[doc(inline)]
pub use steady_kafka_protocol::code;
