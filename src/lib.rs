//! An async Kafka client with safe defaults, for brokers from 0.9 to 4.4.

pub use steady_kafka_client::{
    Assignor, Client, ClientBuilder, Compression, Error, ErrorKind, GroupProtocol, Isolation,
    LinkHealth, Outcome, Problem, ProblemKind, Property, Result,
};
pub use steady_kafka_client::{
    Guarantee, Guarantees, Partitioner, Partitioning, Producer, ProducerBuilder, ProducerMetrics,
    Receipt, Record, Stored,
};
pub use steady_kafka_consumer_group::{
    Assigned, Batch, Consumer, ConsumerBuilder, ConsumerMetrics, Control, Delivery, Event, Health,
    Lost, Message, MessageIter, MessageRef, Messages, OnGap, PartitionHealth, PartitionState,
    Position, Reader, ReaderBuilder, Revoked, Start, TopicPartition,
};
