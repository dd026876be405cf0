//! What every API has: a key, a range of versions, a request and a response.

use std::fmt::{self, Write};

use bytes::{Bytes, BytesMut};

use crate::{DecodeError, EncodeError};

/// The body of a request or a response, without its header.
pub trait Message: Sized + Default {
    /// Appends the message in the layout of `version`.
    ///
    /// # Errors
    /// If the version is unknown or cannot carry a field that matters. Part of the message may
    /// have been written by then.
    fn encode(&self, out: &mut BytesMut, version: i16) -> Result<(), EncodeError>;

    /// Takes one message from the front of `input`. Fields that `version` lacks get their defaults.
    ///
    /// # Errors
    /// If the version is unknown or the bytes do not follow its layout.
    fn decode(input: &mut Bytes, version: i16) -> Result<Self, DecodeError>;
}

/// A message that a client sends, and the facts about its API.
pub trait Request: Message + Send + 'static {
    /// The API's number on the wire.
    const KEY: ApiKey;
    /// The versions that this crate can write and read.
    const VERSIONS: VersionRange;
    /// What the broker answers with.
    type Response: Message + Send + 'static;

    /// Whether `version` has compact lengths and tagged fields (KIP-482).
    fn is_flexible(version: i16) -> bool;

    /// How long a quota holds the client back, or 0.
    fn throttle_ms(response: &Self::Response) -> i32;

    /// Whether the client has to do that waiting. Before KIP-219 the broker delayed its answer.
    fn client_throttles(version: i16) -> bool;
}

/// The versions from `min` to `max`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VersionRange {
    /// The oldest.
    pub min: i16,
    /// The newest.
    pub max: i16,
}

impl VersionRange {
    /// The versions from `min` to `max`.
    pub const fn new(min: i16, max: i16) -> Self {
        Self { min, max }
    }

    /// Whether `version` is one of them.
    pub const fn contains(self, version: i16) -> bool {
        self.min <= version && version <= self.max
    }

    /// The versions in both ranges, if there are any.
    pub const fn intersect(self, other: Self) -> Option<Self> {
        let min = if self.min > other.min {
            self.min
        } else {
            other.min
        };
        let max = if self.max < other.max {
            self.max
        } else {
            other.max
        };
        if min <= max {
            Some(Self { min, max })
        } else {
            None
        }
    }

    pub(crate) fn require(self, version: i16) -> Result<(), EncodeError> {
        if self.contains(version) {
            Ok(())
        } else {
            Err(EncodeError::UnknownVersion {
                version,
                known: self,
            })
        }
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.min, self.max)
    }
}

/// The number that opens a request and says which API it belongs to.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApiKey(pub i16);

/// The name as Kafka's documentation spells it: `ListOffsets`.
impl fmt::Display for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(constant) = self.constant() else {
            return write!(f, "API {}", self.0);
        };
        let mut starts_word = true;
        for letter in constant.chars() {
            match letter {
                '_' => {}
                _ if starts_word => f.write_char(letter)?,
                _ => f.write_char(letter.to_ascii_lowercase())?,
            }
            starts_word = letter == '_';
        }
        Ok(())
    }
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

macro_rules! keys {
    ($($key:literal $name:ident)*) => {
        impl ApiKey {
            $(
                #[doc = concat!("Key ", $key, ".")]
                pub const $name: Self = Self($key);
            )*

            const fn constant(self) -> Option<&'static str> {
                match self.0 {
                    $($key => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

// Those that clients use. The gaps are spoken among brokers, or by Kafka Streams.
keys! {
    0 PRODUCE
    1 FETCH
    2 LIST_OFFSETS
    3 METADATA
    8 OFFSET_COMMIT
    9 OFFSET_FETCH
    10 FIND_COORDINATOR
    11 JOIN_GROUP
    12 HEARTBEAT
    13 LEAVE_GROUP
    14 SYNC_GROUP
    15 DESCRIBE_GROUPS
    16 LIST_GROUPS
    17 SASL_HANDSHAKE
    18 API_VERSIONS
    19 CREATE_TOPICS
    20 DELETE_TOPICS
    21 DELETE_RECORDS
    22 INIT_PRODUCER_ID
    23 OFFSET_FOR_LEADER_EPOCH
    24 ADD_PARTITIONS_TO_TXN
    25 ADD_OFFSETS_TO_TXN
    26 END_TXN
    27 WRITE_TXN_MARKERS
    28 TXN_OFFSET_COMMIT
    29 DESCRIBE_ACLS
    30 CREATE_ACLS
    31 DELETE_ACLS
    32 DESCRIBE_CONFIGS
    33 ALTER_CONFIGS
    34 ALTER_REPLICA_LOG_DIRS
    35 DESCRIBE_LOG_DIRS
    36 SASL_AUTHENTICATE
    37 CREATE_PARTITIONS
    38 CREATE_DELEGATION_TOKEN
    39 RENEW_DELEGATION_TOKEN
    40 EXPIRE_DELEGATION_TOKEN
    41 DESCRIBE_DELEGATION_TOKEN
    42 DELETE_GROUPS
    43 ELECT_LEADERS
    44 INCREMENTAL_ALTER_CONFIGS
    45 ALTER_PARTITION_REASSIGNMENTS
    46 LIST_PARTITION_REASSIGNMENTS
    47 OFFSET_DELETE
    48 DESCRIBE_CLIENT_QUOTAS
    49 ALTER_CLIENT_QUOTAS
    50 DESCRIBE_USER_SCRAM_CREDENTIALS
    51 ALTER_USER_SCRAM_CREDENTIALS
    55 DESCRIBE_QUORUM
    57 UPDATE_FEATURES
    60 DESCRIBE_CLUSTER
    61 DESCRIBE_PRODUCERS
    65 DESCRIBE_TRANSACTIONS
    66 LIST_TRANSACTIONS
    68 CONSUMER_GROUP_HEARTBEAT
    69 CONSUMER_GROUP_DESCRIBE
    71 GET_TELEMETRY_SUBSCRIPTIONS
    72 PUSH_TELEMETRY
    74 LIST_CONFIG_RESOURCES
    75 DESCRIBE_TOPIC_PARTITIONS
    76 SHARE_GROUP_HEARTBEAT
    77 SHARE_GROUP_DESCRIBE
    78 SHARE_FETCH
    79 SHARE_ACKNOWLEDGE
    90 DESCRIBE_SHARE_GROUP_OFFSETS
    91 ALTER_SHARE_GROUP_OFFSETS
    92 DELETE_SHARE_GROUP_OFFSETS
}
