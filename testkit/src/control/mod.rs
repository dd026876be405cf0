//! The handles through which a test disturbs the cluster and looks inside it.

mod broker;
mod group;
mod partition;
mod quota;
mod share_group;
mod topic;

pub use broker::BrokerControl;
pub use group::{GroupControl, GroupMember};
pub use partition::PartitionControl;
pub use quota::QuotaControl;
pub use share_group::{ShareGroupControl, ShareRecord, ShareRecordState};
pub use topic::TopicControl;
