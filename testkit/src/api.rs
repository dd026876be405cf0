//! Kafka's requests by name, and what the cluster remembers of each.

use std::fmt;
use std::time::Duration;

use steady_kafka_protocol::ApiKey;

/// A kind of request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Api(pub(crate) ApiKey);

macro_rules! named {
    ($($name:ident)*) => {
        impl Api {
            $(
                #[doc = concat!("`", stringify!($name), "` requests.")]
                pub const $name: Self = Self(ApiKey::$name);
            )*
        }
    };
}

named! {
    PRODUCE FETCH LIST_OFFSETS METADATA OFFSET_COMMIT OFFSET_FETCH FIND_COORDINATOR JOIN_GROUP
    HEARTBEAT LEAVE_GROUP SYNC_GROUP DESCRIBE_GROUPS LIST_GROUPS API_VERSIONS INIT_PRODUCER_ID
    OFFSET_FOR_LEADER_EPOCH DESCRIBE_CONFIGS CONSUMER_GROUP_HEARTBEAT CONSUMER_GROUP_DESCRIBE
    CREATE_TOPICS DELETE_TOPICS CREATE_PARTITIONS DELETE_RECORDS DELETE_GROUPS
    INCREMENTAL_ALTER_CONFIGS
    ADD_PARTITIONS_TO_TXN ADD_OFFSETS_TO_TXN END_TXN TXN_OFFSET_COMMIT
    SHARE_GROUP_HEARTBEAT SHARE_GROUP_DESCRIBE SHARE_FETCH SHARE_ACKNOWLEDGE
    DESCRIBE_SHARE_GROUP_OFFSETS ALTER_SHARE_GROUP_OFFSETS DELETE_SHARE_GROUP_OFFSETS
    GET_TELEMETRY_SUBSCRIPTIONS PUSH_TELEMETRY
}

impl Api {
    /// Its number in the protocol.
    pub fn key(self) -> i16 {
        self.0.0
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A request that reached a broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoggedRequest {
    pub(crate) at: Duration,
    pub(crate) broker: i32,
    pub(crate) connection: u64,
    pub(crate) client_id: String,
    pub(crate) api: Api,
    pub(crate) version: i16,
    pub(crate) size: usize,
}

impl LoggedRequest {
    /// When the broker took it up, counted from the cluster's start.
    pub fn at(&self) -> Duration {
        self.at
    }

    /// The broker's id.
    pub fn broker(&self) -> i32 {
        self.broker
    }

    /// The connection that carried it. Connections count from 0 over the whole cluster.
    pub fn connection(&self) -> u64 {
        self.connection
    }

    /// The sender's name for itself.
    pub fn client_id(&self) -> &str {
        &self.client_id
    }

    /// Which request it was.
    pub fn api(&self) -> Api {
        self.api
    }

    /// The version of its layout.
    pub fn version(&self) -> i16 {
        self.version
    }

    /// Its size in bytes, without the length in front.
    pub fn size(&self) -> usize {
        self.size
    }
}

/// An offset that became a group's committed one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoggedCommit {
    pub(crate) at: Duration,
    pub(crate) group: String,
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
}

impl LoggedCommit {
    /// When it took effect, counted from the cluster's start.
    pub fn at(&self) -> Duration {
        self.at
    }

    /// The group's id.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// The offset of the next record to handle.
    pub fn offset(&self) -> i64 {
        self.offset
    }
}

/// Metrics that a client has pushed, and a broker has taken (KIP-714).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoggedPush {
    pub(crate) client_instance_id: String,
    pub(crate) is_terminating: bool,
    pub(crate) data: Vec<u8>,
}

impl LoggedPush {
    /// The producer or consumer that they are from.
    pub fn client_instance_id(&self) -> &str {
        &self.client_instance_id
    }

    /// Whether it was closing.
    pub fn is_terminating(&self) -> bool {
        self.is_terminating
    }

    /// OpenTelemetry's `MetricsData` in Protobuf, decompressed.
    pub fn data(&self) -> &[u8] {
        &self.data
    }
}
