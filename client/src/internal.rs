//! What the consumer and registry crates need from this one beyond the public API.
//!
//! Nothing here is covered by the compatibility promise. Hooks for tests are not here, but in the
//! modules `simulation` and `fuzzing`, each behind the Cargo feature of its name.

// Metadata: the handle to a cluster, its immutable views, and its coordinators.
pub use crate::cluster::{
    Cluster, CoordinatorClient, CoordinatorKey, Interest, LeaderHint, LeaderHints, Partition,
    Topic, Topics, View, check_topic_name,
};
pub use crate::topic_partition::{SharedName, by_topic};

// Connections to brokers, and the requests on them.
pub use crate::net::{
    Broker, Connection, FetchReply, Lane, Link, Pool, RequestError, Throttle, Versions,
};

// ListOffsets and OffsetFetch, which consumers and the admin client both send.
pub use crate::offsets::{
    CommittedOffset, EARLIEST_TIMESTAMP, LATEST_TIMESTAMP, PerPartition,
    can_list_committed_offsets, fetch_committed_offsets, left_out, list_offsets,
};

// The application's text beside an offset, which consumers write and the admin client reads too.
pub use crate::commit_text::{COMMIT_PREFIX, user_pair, user_text};

// What a consumer starts from: its properties, and the client's wall clock and random seed.
pub use crate::config::ConsumerProperties;
pub use crate::environment::Environment;

// Errors and retries.
pub use crate::backoff::Backoff;
pub use crate::codec_outages::CodecOutages;
pub use crate::error::{Annotate, broker_error};
pub use crate::retry::{OngoingError, RetryState};

// Health and metrics, which consumers report in the same way as producers.
pub use crate::health::{Durations, Finding, Meter, ProblemBoard, Readings, TimingTotals, Timings};
pub use crate::metrics_push::{MemberStatus, MetricsReporter, MetricsSource};

// Background tasks, and the state that they share with their handles.
pub use crate::latest::Latest;
pub use crate::pause::{PauseDetector, Stopwatch};
pub use crate::task::{DEFAULT_SHUTDOWN, FAR, Task, inherit_gate, lock, sleep_until_some};

// Where a consumer meets a producer: the commits and transactions of a pipe.
pub use crate::commit_size::CommitSize;
pub use crate::producer::{
    FromMember, producer_drain_time, producer_of, require_member_fencing, taken_over,
};

// What a schema registry's client takes from this one: its properties, HTTP and tokens.
pub use crate::config::{RegistryLogin, RegistrySettings};
pub use crate::environment::Stream;
pub use crate::error::printable;
pub use crate::secret::Secret;
#[cfg(feature = "oidc")]
pub use crate::{
    http::{HttpServer, send as send_http},
    sasl::TokenSource,
};

use std::collections::{BTreeMap, BTreeSet};

use crate::admin::{Admin, OffsetAt, Results};
use crate::{Client, ClientBuilder, Isolation, ProducerBuilder, Result, TopicPartition};

/// The cluster behind a client.
pub fn cluster(client: &Client) -> &Cluster {
    &client.cluster
}

/// A client for a cluster, from which a consumer builds its own producers and readers.
pub fn client(cluster: &Cluster) -> Client {
    Client::of(cluster)
}

/// What a builder's properties say about a schema registry. It blocks while config providers read.
pub fn registry_settings(builder: &ClientBuilder) -> Result<RegistrySettings> {
    builder.registry_settings()
}

/// Makes a producer for which nobody chose a partitioner use murmur2, whatever its topics hold.
pub fn without_key_check(producer: ProducerBuilder) -> ProducerBuilder {
    producer.without_key_check()
}

/// The offset at a place in each partition, as a consumer with this isolation level sees it.
pub async fn list_visible_offsets(
    admin: &Admin,
    places: Vec<(TopicPartition, OffsetAt)>,
    isolation: Isolation,
) -> Results<TopicPartition, i64> {
    admin.list_visible_offsets(places, isolation).await
}

/// A consumer group's offsets in `partitions`, with their metadata.
pub async fn committed_offsets(
    admin: &Admin,
    group: &str,
    partitions: &BTreeSet<TopicPartition>,
    require_stable: bool,
) -> Result<BTreeMap<TopicPartition, CommittedOffset>> {
    admin
        .committed_offsets(group, partitions, require_stable)
        .await
}

/// Commits offsets with this metadata, for a consumer group that has no members.
pub async fn commit_offsets(
    admin: &Admin,
    group: &str,
    offsets: BTreeMap<TopicPartition, i64>,
    metadata: &str,
) -> Result<()> {
    (admin.commit_offsets(group, offsets, metadata).await.all()).map(drop)
}

/// Creates a share group with these start offsets.
pub async fn start_share_group(
    admin: &Admin,
    group: &str,
    offsets: Vec<(TopicPartition, i64)>,
) -> Result<()> {
    (admin.alter_share_offsets(group, offsets).await.all()).map(drop)
}
