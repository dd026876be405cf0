//! What the other steady-kafka crates need beyond the public API.
//!
//! Nothing here is covered by the compatibility promise.

pub use crate::backoff::Backoff;
pub use crate::cluster::{
    Cluster, CoordinatorClient, CoordinatorKey, Interest, Partition, Topic, View, check_topic_name,
};
pub use crate::commit_size::CommitSize;
pub use crate::config::{ConsumerSettings, Settings};
pub use crate::environment::{Connector, Environment, Stream};
pub use crate::error::{Annotate, broker_error};
pub use crate::gate::{Gate, behind_gate, inherit_gate};
pub use crate::health::{Finding, Meter, ProblemBoard, Readings};
pub use crate::latest::Latest;
pub use crate::net::{
    Address, Broker, Connection, FetchReply, Lane, Link, Pool, RequestError, Throttle, Versions,
};
pub use crate::offsets::{
    CommittedOffset, CommittedOffsets, EARLIEST_TIMESTAMP, LATEST_TIMESTAMP, PerPartition,
    can_list_committed_offsets, fetch_committed_offsets, left_out, list_offsets,
};
pub use crate::pause::{PauseDetector, Stopwatch};
pub use crate::producer::{
    FromMember, producer_drain_time, require_member_fencing, transaction_drain_time,
};
pub use crate::retry::{OngoingError, RetryState};
#[cfg(feature = "oidc")]
pub use crate::sasl::read_token_reply;
pub use crate::task::{DEFAULT_SHUTDOWN, FAR, Task, lock, sleep_until_some};
#[cfg(feature = "tls-no-provider")]
pub use crate::tls::read_store;
pub use crate::topic_partition::{SharedName, by_topic};

use std::sync::Arc;

use crate::{Client, ClientBuilder};

/// The cluster behind a client.
pub fn cluster(client: &Client) -> &Cluster {
    &client.cluster
}

/// The client in front of a cluster.
pub fn client(cluster: &Cluster) -> Client {
    Client {
        cluster: cluster.clone(),
    }
}

/// Makes a producer for which nobody chose a partitioner use murmur2, whatever its topics hold.
pub fn without_key_check(producer: crate::ProducerBuilder) -> crate::ProducerBuilder {
    producer.without_key_check()
}

/// The offset at a place in each partition, as a consumer with this isolation level sees it.
pub async fn list_visible_offsets(
    admin: &crate::admin::Admin,
    places: Vec<(crate::TopicPartition, crate::admin::OffsetAt)>,
    isolation: crate::Isolation,
) -> crate::admin::Results<crate::TopicPartition, i64> {
    admin.list_visible_offsets(places, isolation).await
}

/// Creates a share group with these start offsets.
pub async fn start_share_group(
    admin: &crate::admin::Admin,
    group: &str,
    offsets: Vec<(crate::TopicPartition, i64)>,
) -> crate::Result<()> {
    (admin.alter_share_offsets(group, offsets).await.all()).map(drop)
}

/// Replaces a client's network, wall clock and random seed.
pub fn with_environment(mut builder: ClientBuilder, environment: Environment) -> ClientBuilder {
    builder.environment = environment;
    builder
}

/// Puts a connector of one's own in front of a client's.
pub fn wrap_connector<C: Connector>(
    mut builder: ClientBuilder,
    wrap: impl FnOnce(Arc<dyn Connector>) -> C,
) -> ClientBuilder {
    builder.environment.connector = Arc::new(wrap(builder.environment.connector));
    builder
}

/// The settings that the bytes of a properties file give, for fuzzing.
pub fn read_properties(file: &[u8]) -> crate::Result<Settings> {
    let mut builder = Client::builder().file_contents("the file", file)?;
    builder.resolve()?;
    Ok(builder.settings)
}

/// The mechanism behind a login, for fuzzing.
pub fn mechanism(sasl: &crate::Sasl) -> crate::Result<Arc<dyn crate::SaslMechanism>> {
    sasl.mechanism()
}
