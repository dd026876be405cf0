//! An async Kafka client with safe defaults, for brokers from 0.9 to 4.4.
//!
//! Connect a [`Client`], and build the rest from it:
//!
//! | To | Use |
//! |---|---|
//! | send records | [`Producer`] |
//! | handle records in a group | [`Consumer`], or a [`Runner`] for concurrency and retries |
//! | read from a position, without a group | [`Reader`] |
//! | look up the keys of a compacted topic | [`Table`] |
//! | write several records atomically | [`TransactionalProducer`] |
//! | read, transform and write exactly once | [`Pipe`] |
//! | copy a topic to another cluster, exactly once | [`Mirror`] |
//! | send dead letters back | [`Redrive`] |
//! | use a topic as a work queue | [`ShareConsumer`] |
//! | manage or examine a cluster | [`admin`], [`doctor`] |
//!
//! # Cargo features
//!
//! | Feature | Default | |
//! |---|---|---|
//! | `gzip`, `snappy`, `lz4`, `zstd` | yes | The codecs. `zstd` compiles C |
//! | `tls` | yes | TLS on rustls with ring, which compiles C |
//! | `p521`, `jks`, `legacy-keys` | yes | P-521 and ECDSA with SHA-512, Java's own stores, and keys encrypted before PBES2 |
//! | `pkcs12`, `scram`, `oidc` | yes | Key stores, SCRAM, and OAuth token endpoints |
//! | `aws-msk-iam` | yes | Amazon MSK's IAM login, with keys from the program or the environment |
//! | `aws-config` | | AWS's own credential chain, profiles and roles, from AWS's SDK |
//! | `socks5` | yes | Connections through a SOCKS5 proxy |
//! | `zstd-decode` | | Reads zstd without C |
//! | `tls-no-provider` | | TLS with the rustls provider that the program installs |
//! | `pure-rust` | | The defaults, with those two in the place of `lz4-c`, `zstd`, `tls` and `p521` |
//! | `metrics` | | Publishes counters, gauges and histograms to the `metrics` crate |
//! | `opentelemetry` | | `OpenTelemetry`: spans, and the W3C trace context in headers |
//! | `json` | | [`codec`]'s `Json`, for serde types |
//! | `kerberos` | | Kerberos, with MIT's `kinit` and `kvno` at run time |
//! | `registry` | | The module `registry`: a client of a schema registry |
//! | `avro`, `protobuf`, `json-schema` | | That, with a codec for the format |

#[cfg(feature = "opentelemetry")]
mod telemetry;

#[cfg(feature = "tls-no-provider")]
pub use steady_kafka_client::rustls;
pub use steady_kafka_client::{
    Acks, Assertion, AwsCredentials, AwsCredentialsProvider, AwsRole, BearerToken, Client,
    ClientBuilder, Compression, Credentials, Error, ErrorKind, Histogram, Isolation, Kerberos,
    LinkHealth, LoginContext, MskIam, Oidc, Outcome, Problem, ProblemKind, Property, Remedy,
    Result, Role, Sasl, SaslExchange, SaslMechanism, Tls, TopicPartition,
};
pub use steady_kafka_client::{BoxFuture, Connector, Transport, admin, code, codec, doctor};
pub use steady_kafka_client::{
    GroupOffsets, Guarantee, Guarantees, Interceptor, OwnedRecord, PartitionContext, Partitioner,
    Partitioning, Producer, ProducerBuilder, ProducerHealth, ProducerMetrics, Receipt, Record,
    SendContext, SendState, Stored, Transaction, TransactionalProducer, TypedProducer, TypedRecord,
    TypedTopic,
};
pub use steady_kafka_consumer_group::{
    Assigned, Batch, Consumer, ConsumerBuilder, ConsumerMetrics, Control, Delivery, Ended, Event,
    Health, Lost, Message, MessageIter, MessageRef, Messages, Mirror, MirrorBuilder,
    MirrorTransaction, OnGap, PartitionHealth, PartitionState, Pipe, PipeTransaction, Position,
    Reader, ReaderBuilder, RetentionCheck, Revoked, ShareConsumer, ShareConsumerBuilder,
    ShareDelivery, Start,
};
pub use steady_kafka_consumer_group::{
    Assignor, Flush, FlushReason, GroupProtocol, HandlerCall, HandlerContext, HandlerError,
    HandlerInterceptor, Order, Retry, Runner,
};
pub use steady_kafka_consumer_group::{
    Change, Changes, DeadLetter, DeadLetterReason, ReaderEvent, ReaderPartitions, Redrive,
    RedriveBuilder, RedriveRoute, RedriveSummary, Table, TableBuilder, TableSnapshot,
};
pub use steady_kafka_consumer_group::{Decoded, TypedChanges, TypedTable};
pub use steady_kafka_consumer_group::{
    GroupAssignment, GroupSubscription, MemberIdentity, MemberSubscription, PartitionAssignor,
    PipeEvent,
};
#[cfg(feature = "registry")]
#[doc(inline)]
pub use steady_kafka_registry as registry;
#[cfg(feature = "opentelemetry")]
pub use telemetry::OpenTelemetry;

/// Compiles the snippets of the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/administration.md")]
    struct Administration;
    #[doc = include_str!("../docs/architecture.md")]
    struct Architecture;
    #[doc = include_str!("../docs/building.md")]
    struct Building;
    #[doc = include_str!("../docs/command.md")]
    struct Command;
    #[doc = include_str!("../docs/compatibility.md")]
    struct Compatibility;
    #[doc = include_str!("../docs/configuration.md")]
    struct Configuration;
    #[doc = include_str!("../docs/consuming.md")]
    struct Consuming;
    #[doc = include_str!("../docs/dead-letters.md")]
    struct DeadLetters;
    #[doc = include_str!("../docs/errors.md")]
    struct Errors;
    #[doc = include_str!("../docs/failure-modes.md")]
    struct FailureModes;
    #[doc = include_str!("../docs/from-kcat.md")]
    struct FromKcat;
    #[doc = include_str!("../docs/from-rdkafka.md")]
    struct FromRdkafka;
    #[doc = include_str!("../docs/from-sarama.md")]
    struct FromSarama;
    #[doc = include_str!("../docs/guarantees.md")]
    struct Guarantees;
    #[doc = include_str!("../docs/limits.md")]
    struct Limits;
    #[doc = include_str!("../docs/operating.md")]
    struct Operating;
    #[doc = include_str!("../docs/performance.md")]
    struct Performance;
    #[doc = include_str!("../docs/producing.md")]
    struct Producing;
    #[doc = include_str!("../docs/runbook.md")]
    struct Runbook;
    #[doc = include_str!("../docs/runner.md")]
    struct Runner;
    #[cfg(all(feature = "avro", feature = "protobuf", feature = "json-schema"))]
    #[doc = include_str!("../docs/schemas.md")]
    struct Schemas;
    #[doc = include_str!("../docs/security.md")]
    struct Security;
    #[doc = include_str!("../docs/services.md")]
    struct Services;
    #[doc = include_str!("../docs/share-groups.md")]
    struct ShareGroups;
    #[doc = include_str!("../docs/tables.md")]
    struct Tables;
    #[doc = include_str!("../docs/testing.md")]
    struct Testing;
    #[doc = include_str!("../docs/transactions.md")]
    struct Transactions;
    #[doc = include_str!("../docs/troubleshooting.md")]
    struct Troubleshooting;
    #[doc = include_str!("../docs/typed-records.md")]
    struct TypedRecords;
}
