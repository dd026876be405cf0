//! What one client knows of its cluster.
//!
//! The `driver` task refreshes metadata for the topics in use and publishes each result as an
//! immutable [`View`]. Between refreshes, `hints` moves the leaders that other replies have named.

mod any_broker;
mod coordinator;
mod coordinator_key;
mod driver;
mod handle;
mod hints;
mod ping;
mod refresh;
mod topic_name;
mod topics;
mod view;

pub use coordinator::CoordinatorClient;
pub use coordinator_key::CoordinatorKey;
pub use handle::{Cluster, Interest};
pub use hints::{LeaderHint, LeaderHints};
pub use topic_name::check_topic_name;
pub use topics::Topics;
pub use view::{Partition, Topic, View};
