//! An async Kafka client with safe defaults, for brokers from 0.9 to 4.4.

pub use steady_kafka_client::{
    Assignor, BearerToken, Client, ClientBuilder, Compression, Credentials, Error, ErrorKind,
    GroupProtocol, Isolation, LinkHealth, Oidc, Outcome, Problem, ProblemKind, Property, Result,
    Sasl, SaslExchange, SaslMechanism, Tls,
};
pub use steady_kafka_client::{
    GroupOffsets, Guarantee, Guarantees, Partitioner, Partitioning, Producer, ProducerBuilder,
    ProducerMetrics, Receipt, Record, Stored, Transaction, TransactionalProducer,
};
pub use steady_kafka_client::{admin, doctor};
pub use steady_kafka_consumer_group::{
    Assigned, Batch, Consumer, ConsumerBuilder, ConsumerMetrics, Control, Delivery, Ended, Event,
    Health, Lost, Message, MessageIter, MessageRef, Messages, OnGap, PartitionHealth,
    PartitionState, Pipe, PipeTransaction, Position, Reader, ReaderBuilder, Revoked, ShareConsumer,
    ShareConsumerBuilder, ShareDelivery, Start, TopicPartition,
};
pub use steady_kafka_consumer_group::{HandlerError, Order, Retry, Runner};
