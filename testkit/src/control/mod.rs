//! The handles through which a test disturbs the cluster and looks inside it.

mod broker;
mod group;
mod partition;
mod quota;
mod topic;

pub use broker::BrokerControl;
pub use group::{GroupControl, GroupMember};
pub use partition::PartitionControl;
pub use quota::QuotaControl;
pub use topic::TopicControl;
