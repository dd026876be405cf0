//! An async Kafka client with safe defaults, for brokers from 0.9 to 4.4.

pub use steady_kafka_client::{
    Assignor, Client, ClientBuilder, Compression, Error, ErrorKind, GroupProtocol, Isolation,
    LinkHealth, Outcome, Problem, ProblemKind, Property, Result,
};
pub use steady_kafka_client::{
    Guarantee, Guarantees, Partitioner, Partitioning, Producer, ProducerBuilder, ProducerMetrics,
    Receipt, Record, Stored,
};
