//! Administration: topics, groups, settings, rights and the cluster itself. See [`Admin`].

mod acl;
mod acls;
mod call;
mod cluster;
mod configs;
mod driver;
mod elections;
pub(crate) mod facts;
mod group_kinds;
mod group_offsets;
mod groups;
mod lag;
mod log_dirs;
mod members;
mod new_topics;
mod offsets;
mod operation;
mod producers;
mod quotas;
mod reassignments;
mod results;
mod retry;
mod route;
mod share_offsets;
#[cfg(feature = "scram")]
mod tokens;
mod topics;
mod transactions;
mod users;
mod validate_only;

use std::time::Duration;

pub use acl::{Acl, AclOperation, AclResource};
pub use cluster::{BrokerInfo, ClusterInfo};
pub use configs::{ConfigChanges, ConfigEntry, ConfigResource};
pub use elections::Election;
pub use group_offsets::GroupCommit;
pub use groups::{GroupInfo, GroupKind, GroupListing, MemberInfo};
pub use lag::{GroupLag, LagMonitor, LagProgress, LagState, OpenTransaction, PartitionLag};
pub use log_dirs::{LogDirInfo, ReplicaInfo};
pub use new_topics::{NewPartitions, NewTopic};
pub use offsets::OffsetAt;
pub(crate) use offsets::extents_on;
pub use producers::ProducerInfo;
pub use quotas::QuotaEntity;
pub use reassignments::Reassignment;
pub use results::Results;
#[cfg(feature = "scram")]
pub use tokens::{DelegationToken, NewToken, TokenHmac};
pub use topics::{PartitionInfo, TopicInfo};
pub use transactions::TransactionInfo;
pub use users::{Scram, UserInfo};
pub use validate_only::ValidateOnly;

use crate::Client;
use crate::cluster::Cluster;
use crate::net::{Lane, Pool};

/// Administers a cluster. Cheap to clone.
///
/// ```no_run
/// # async fn example(kafka: steady_kafka_client::Client) -> steady_kafka_client::Result<()> {
/// # use steady_kafka_client::admin::{Admin, NewTopic};
/// let admin = Admin::new(&kafka);
/// let orders = NewTopic::new("orders").partitions(6).replicas(3);
/// admin.create_topics([orders]).await.all()?;
/// for at in admin.group_lag("billing").await? {
///     println!("{}: {:?}", at.partition(), at.lag());
/// }
/// # Ok(()) }
/// ```
///
/// A call that takes several items gives [`Results`], one for each. It finds the controller, leader
/// or coordinator of each item, and follows it when it moves. A change takes a moment to reach
/// every broker, so a read right after it may still show the old state.
///
/// # Errors
///
/// These go for every call:
///
/// - [`Denied`](crate::ErrorKind::Denied) names the right that is missing.
/// - [`Unsupported`](crate::ErrorKind::Unsupported) means that the broker does not offer the call.
///   Nothing was sent.
/// - A retriable error is returned once it has lasted for [`retry_for`](Self::retry_for).
/// - The code [`THROTTLING_QUOTA_EXCEEDED`](crate::code::THROTTLING_QUOTA_EXCEEDED) means that a
///   quota has held the call back for that long. The error names the quota and the throttle time.
/// - [`Outcome::Unknown`](crate::Outcome::Unknown) means that a change was sent and not confirmed.
///   One that is not safe to repeat, such as creating or deleting, is never sent again after that.
///
/// # Cancellation
///
/// Dropping a call's future stops it from sending more. A change that was sent may still be made.
#[derive(Clone, Debug)]
pub struct Admin {
    cluster: Cluster,
    /// A broker may take long over a change, or mute its connection for the controller mutation
    /// quota. Reads have connections of their own, so that they do not wait for either.
    change_pool: Pool,
    read_pool: Pool,
    retry_for: Duration,
}

impl Admin {
    /// Does no I/O.
    pub fn new(client: &Client) -> Self {
        Self {
            cluster: client.cluster.clone(),
            change_pool: client.cluster.pool(Lane::General),
            read_pool: client.cluster.pool(Lane::General),
            retry_for: Duration::from_secs(30),
        }
    }

    /// How long a request is tried again after retriable errors. The default is 30 s.
    ///
    /// An attempt under way is not cut short: it ends when its broker falls silent for the
    /// [request timeout](crate::ClientBuilder::request_timeout), or 20 s longer for a change.
    /// Before that, it may wait for a quota for up to one request timeout.
    #[must_use]
    pub fn retry_for(mut self, time: Duration) -> Self {
        self.retry_for = time;
        self
    }
}
