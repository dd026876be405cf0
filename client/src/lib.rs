//! Connections, metadata and the producer of steady-kafka.
//!
//! This crate is internal. Programs use its types through the `steady-kafka` crate.

mod address;
pub mod admin;
mod backoff;
mod client;
mod cluster;
pub mod codec;
mod codec_outages;
mod commit_size;
mod commit_text;
mod config;
mod connector;
pub mod doctor;
mod environment;
mod error;
mod file;
#[cfg(feature = "simulation")]
mod gate;
mod health;
#[cfg(feature = "oidc")]
mod http;
mod latest;
mod metrics_push;
mod net;
mod offsets;
mod pause;
mod producer;
mod remedy;
mod retry;
mod route;
mod sasl;
mod secret;
mod task;
mod timestamp;
mod tls;
mod topic_partition;

#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
#[doc(hidden)]
pub mod internal;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod simulation;

pub use client::{Client, ClientBuilder};
pub use config::{Acks, Compression, Isolation, Partitioning, Property, Role};
pub use connector::{Connector, Transport};
pub use error::{Error, ErrorKind, Outcome, Result};
pub use health::{Histogram, LinkHealth, Problem, ProblemKind};
pub use producer::{
    GroupOffsets, Guarantee, Guarantees, Interceptor, OwnedRecord, PartitionContext, Partitioner,
    Producer, ProducerBuilder, ProducerHealth, ProducerMetrics, Receipt, Record, SendContext,
    SendState, Stored, Transaction, TransactionalProducer, TypedProducer, TypedRecord, TypedTopic,
};
pub use remedy::Remedy;
/// The release of rustls that [`Tls::from_rustls`] takes, and whose installed provider is used.
#[cfg(feature = "tls-no-provider")]
pub use rustls;
pub use sasl::{
    Assertion, AwsCredentials, AwsCredentialsProvider, AwsRole, BearerToken, BoxFuture,
    Credentials, Kerberos, LoginContext, MskIam, Oidc, Sasl, SaslExchange, SaslMechanism,
};
#[doc(inline)]
pub use steady_kafka_protocol::code;
pub use tls::Tls;
pub use topic_partition::TopicPartition;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
