//! An async Kafka client with safe defaults, for brokers from 0.9 to 4.4.

pub use steady_kafka_client::{
    Assignor, Client, ClientBuilder, Compression, Error, ErrorKind, GroupProtocol, Isolation,
    LinkHealth, Outcome, Problem, ProblemKind, Property, Result,
};
