//! The error codes that brokers answer with, what each means and whether trying again can help.

use std::fmt;

/// A broker's result for a request, or for one topic or partition in it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ErrorCode(pub i16);

/// What has to happen before the same request can succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RetryClass {
    /// Repeating it unchanged will not help.
    Never,
    /// Some time has to pass.
    Backoff,
    /// It went to the wrong broker, or was based on an old view of the cluster.
    RefreshMetadata,
    /// The coordinator has moved or is missing.
    FindCoordinator,
}

impl ErrorCode {
    /// Whether this is [`NONE`](Self::NONE).
    pub const fn is_ok(self) -> bool {
        self.0 == 0
    }

    /// Kafka's name for the code, or `UNKNOWN_ERROR_CODE`.
    pub const fn name(self) -> &'static str {
        self.facts().0
    }

    /// What a retry needs. Codes newer than this crate are never retried.
    pub const fn retry_class(self) -> RetryClass {
        self.facts().1
    }

    /// Whether the same request can succeed later.
    pub const fn is_retriable(self) -> bool {
        !matches!(self.retry_class(), RetryClass::Never)
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}: {}", self.facts().2)
    }
}

impl fmt::Debug for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.0)
    }
}

macro_rules! codes {
    ($($code:literal $name:ident $class:ident $meaning:literal,)*) => {
        /// Kafka's error codes by name, for matching the number that `Error::code` returns.
        pub mod code {
            $(
                #[doc = concat!("Code ", stringify!($code), ": ", $meaning, ".")]
                pub const $name: i16 = $code;
            )*
        }

        impl ErrorCode {
            $(
                #[doc = concat!("Code ", stringify!($code), ": ", $meaning, ".")]
                pub const $name: Self = Self($code);
            )*

            const fn facts(self) -> (&'static str, RetryClass, &'static str) {
                match self.0 {
                    $($code => (stringify!($name), RetryClass::$class, $meaning),)*
                    _ => ("UNKNOWN_ERROR_CODE", RetryClass::Never, "this client does not know the code"),
                }
            }
        }
    };
}

codes! {
    -1 UNKNOWN_SERVER_ERROR Never "the broker hit a fault of its own; its log has the cause",
    0 NONE Never "no error",
    1 OFFSET_OUT_OF_RANGE Never "the partition does not hold that offset",
    2 CORRUPT_MESSAGE Backoff "a batch failed its checksum or is malformed",
    3 UNKNOWN_TOPIC_OR_PARTITION RefreshMetadata "this broker knows no such topic or partition",
    4 INVALID_FETCH_SIZE Never "the fetch size is not acceptable",
    5 LEADER_NOT_AVAILABLE RefreshMetadata "the partition has no leader just now",
    6 NOT_LEADER_OR_FOLLOWER RefreshMetadata "this broker does not lead the partition",
    7 REQUEST_TIMED_OUT Backoff "the broker ran out of the time that the request gave it",
    8 BROKER_NOT_AVAILABLE Never "the broker is down",
    9 REPLICA_NOT_AVAILABLE RefreshMetadata "the replica is not on this broker just now",
    10 MESSAGE_TOO_LARGE Never "the batch is larger than the topic or broker accepts",
    11 STALE_CONTROLLER_EPOCH Never "a newer controller has taken over",
    12 OFFSET_METADATA_TOO_LARGE Never "the commit's metadata is longer than the broker accepts",
    13 NETWORK_EXCEPTION RefreshMetadata "a connection broke on the broker's side",
    14 COORDINATOR_LOAD_IN_PROGRESS Backoff "the coordinator is still loading its state",
    15 COORDINATOR_NOT_AVAILABLE FindCoordinator "no broker can act as coordinator just now",
    16 NOT_COORDINATOR FindCoordinator "this broker is not the coordinator",
    17 INVALID_TOPIC_EXCEPTION Never "the topic's name is illegal, or the topic is internal",
    18 RECORD_LIST_TOO_LARGE Never "the batch is larger than a log segment",
    19 NOT_ENOUGH_REPLICAS Backoff "too few replicas are in sync, so nothing was written",
    20 NOT_ENOUGH_REPLICAS_AFTER_APPEND Backoff "the batch was written, but to too few replicas",
    21 INVALID_REQUIRED_ACKS Never "acks must be 0, 1 or -1",
    22 ILLEGAL_GENERATION Never "the group has moved on to another generation",
    23 INCONSISTENT_GROUP_PROTOCOL Never "the group's members share no protocol or assignor with this one",
    24 INVALID_GROUP_ID Never "the group id is empty or illegal",
    25 UNKNOWN_MEMBER_ID Never "the group has no member with this id",
    26 INVALID_SESSION_TIMEOUT Never "the session timeout is outside the broker's limits",
    27 REBALANCE_IN_PROGRESS Never "the group is rebalancing and the member must join again",
    28 INVALID_COMMIT_OFFSET_SIZE Never "the commit is too large to store",
    29 TOPIC_AUTHORIZATION_FAILED Never "no ACL allows this on the topic",
    30 GROUP_AUTHORIZATION_FAILED Never "no ACL allows this on the group",
    31 CLUSTER_AUTHORIZATION_FAILED Never "no ACL allows this on the cluster",
    32 INVALID_TIMESTAMP Never "a timestamp is further from the broker's clock than the topic allows",
    33 UNSUPPORTED_SASL_MECHANISM Never "the listener does not offer this SASL mechanism",
    34 ILLEGAL_SASL_STATE Never "the request came at the wrong step of the SASL exchange",
    35 UNSUPPORTED_VERSION Never "the broker lacks this version of the request",
    36 TOPIC_ALREADY_EXISTS Never "a topic of that name exists",
    37 INVALID_PARTITIONS Never "the partition count is not acceptable",
    38 INVALID_REPLICATION_FACTOR Never "the replication factor is below 1 or above the number of brokers",
    39 INVALID_REPLICA_ASSIGNMENT Never "the replicas cannot be placed as asked",
    40 INVALID_CONFIG Never "a setting has a bad name or value",
    41 NOT_CONTROLLER RefreshMetadata "this broker is not the controller",
    42 INVALID_REQUEST Never "the broker found the request malformed; its log has the cause",
    43 UNSUPPORTED_FOR_MESSAGE_FORMAT Never "the topic's record format is too old for this",
    44 POLICY_VIOLATION Never "a policy on the broker forbids this",
    45 OUT_OF_ORDER_SEQUENCE_NUMBER Never "the batch's sequence number leaves a gap",
    46 DUPLICATE_SEQUENCE_NUMBER Never "the batch had been written before",
    47 INVALID_PRODUCER_EPOCH Never "the producer's epoch is out of date",
    48 INVALID_TXN_STATE Never "the transaction is in no state for this step",
    49 INVALID_PRODUCER_ID_MAPPING Never "the producer id does not belong to the transactional id",
    50 INVALID_TRANSACTION_TIMEOUT Never "the transaction timeout is above the broker's limit",
    51 CONCURRENT_TRANSACTIONS Backoff "the previous transaction is still being finished",
    52 TRANSACTION_COORDINATOR_FENCED Never "a newer transaction coordinator has taken over",
    53 TRANSACTIONAL_ID_AUTHORIZATION_FAILED Never "no ACL allows this on the transactional id",
    54 SECURITY_DISABLED Never "the broker has no authorizer",
    55 OPERATION_NOT_ATTEMPTED Never "skipped because another part of the request failed",
    56 KAFKA_STORAGE_ERROR RefreshMetadata "the disk that holds the partition has failed",
    57 LOG_DIR_NOT_FOUND Never "the broker has no such log directory",
    58 SASL_AUTHENTICATION_FAILED Never "the broker refused the credentials",
    59 UNKNOWN_PRODUCER_ID Never "the broker holds no state for this producer",
    60 REASSIGNMENT_IN_PROGRESS Never "the partition's replicas are being moved",
    61 DELEGATION_TOKEN_AUTH_DISABLED Never "delegation tokens are turned off",
    62 DELEGATION_TOKEN_NOT_FOUND Never "there is no such delegation token",
    63 DELEGATION_TOKEN_OWNER_MISMATCH Never "the delegation token belongs to someone else",
    64 DELEGATION_TOKEN_REQUEST_NOT_ALLOWED Never "this kind of connection may not ask for delegation tokens",
    65 DELEGATION_TOKEN_AUTHORIZATION_FAILED Never "no ACL allows this on the delegation token",
    66 DELEGATION_TOKEN_EXPIRED Never "the delegation token is past its expiry",
    67 INVALID_PRINCIPAL_TYPE Never "the broker does not support this type of principal",
    68 NON_EMPTY_GROUP Never "the group still has members",
    69 GROUP_ID_NOT_FOUND Never "there is no such group",
    70 FETCH_SESSION_ID_NOT_FOUND Backoff "the broker has dropped the fetch session",
    71 INVALID_FETCH_SESSION_EPOCH Backoff "the fetch is out of step with its session",
    72 LISTENER_NOT_FOUND RefreshMetadata "the leader lacks the listener that this client uses",
    73 TOPIC_DELETION_DISABLED Never "deleting topics is turned off",
    74 FENCED_LEADER_EPOCH RefreshMetadata "the client's leader epoch is behind the broker's",
    75 UNKNOWN_LEADER_EPOCH Backoff "the client's leader epoch is ahead of the broker's",
    76 UNSUPPORTED_COMPRESSION_TYPE Never "the request's version or the topic does not allow this codec",
    77 STALE_BROKER_EPOCH Never "the broker's epoch is out of date",
    78 OFFSET_NOT_AVAILABLE Backoff "the new leader has not caught up far enough to say",
    79 MEMBER_ID_REQUIRED Never "join again with the member id in this answer",
    80 PREFERRED_LEADER_NOT_AVAILABLE RefreshMetadata "the preferred replica cannot lead just now",
    81 GROUP_MAX_SIZE_REACHED Never "the group is full",
    82 FENCED_INSTANCE_ID Never "another member has taken over this instance id",
    83 ELIGIBLE_LEADERS_NOT_AVAILABLE RefreshMetadata "no replica is fit to lead",
    84 ELECTION_NOT_NEEDED RefreshMetadata "the right replica leads already",
    85 NO_REASSIGNMENT_IN_PROGRESS Never "no replicas are being moved",
    86 GROUP_SUBSCRIBED_TO_TOPIC Never "the group is still subscribed to the topic",
    87 INVALID_RECORD Never "the broker's validation rejected a record",
    88 UNSTABLE_OFFSET_COMMIT Backoff "an open transaction holds offsets for this partition",
    89 THROTTLING_QUOTA_EXCEEDED Backoff "a quota is used up",
    90 PRODUCER_FENCED Never "a newer producer has taken over this transactional id",
    91 RESOURCE_NOT_FOUND Never "there is no such resource",
    92 DUPLICATE_RESOURCE Never "the request names one resource twice",
    93 UNACCEPTABLE_CREDENTIAL Never "the credential does not meet the broker's rules",
    94 INCONSISTENT_VOTER_SET Never "the controllers disagree about who votes",
    95 INVALID_UPDATE_VERSION Never "the feature cannot move to that level",
    96 FEATURE_UPDATE_FAILED Never "the feature levels could not be changed",
    97 PRINCIPAL_DESERIALIZATION_FAILURE Never "the controller could not read a forwarded principal",
    98 SNAPSHOT_NOT_FOUND Never "there is no such snapshot",
    99 POSITION_OUT_OF_RANGE Never "the position lies outside the snapshot",
    100 UNKNOWN_TOPIC_ID RefreshMetadata "this broker knows no topic with that id",
    101 DUPLICATE_BROKER_REGISTRATION Never "a broker with this id is registered already",
    102 BROKER_ID_NOT_REGISTERED Never "no broker with this id is registered",
    103 INCONSISTENT_TOPIC_ID RefreshMetadata "the topic's id differs from the one in the log",
    104 INCONSISTENT_CLUSTER_ID Never "the request is meant for another cluster",
    105 TRANSACTIONAL_ID_NOT_FOUND Never "there is no such transactional id",
    106 FETCH_SESSION_TOPIC_ID_ERROR Backoff "the fetch session mixes topic ids and names",
    107 INELIGIBLE_REPLICA Never "a replica is not fit to be in sync",
    108 NEW_LEADER_ELECTED Never "the change caused another leader to be elected",
    109 OFFSET_MOVED_TO_TIERED_STORAGE Never "the offset now lives in remote storage",
    110 FENCED_MEMBER_EPOCH Never "the member was fenced and must give up its partitions and join again",
    111 UNRELEASED_INSTANCE_ID Never "another member still holds this instance id",
    112 UNSUPPORTED_ASSIGNOR Never "the broker does not offer this assignor",
    113 STALE_MEMBER_EPOCH Never "the member's epoch is behind; a heartbeat brings the new one",
    114 MISMATCHED_ENDPOINT_TYPE Never "the request reached a controller in place of a broker, or the reverse",
    115 UNSUPPORTED_ENDPOINT_TYPE Never "the broker does not support this type of endpoint",
    116 UNKNOWN_CONTROLLER_ID Never "there is no controller with that id",
    117 UNKNOWN_SUBSCRIPTION_ID Never "the telemetry subscription is out of date",
    118 TELEMETRY_TOO_LARGE Never "the telemetry is larger than the broker accepts",
    119 INVALID_REGISTRATION Never "the controller rejected the broker's registration",
    120 TRANSACTION_ABORTABLE Never "the transaction must be aborted; the producer can then go on",
    121 INVALID_RECORD_STATE Never "the record is not in a state that allows this acknowledgement",
    122 SHARE_SESSION_NOT_FOUND Backoff "the broker has dropped the share session",
    123 INVALID_SHARE_SESSION_EPOCH Backoff "the request is out of step with its share session",
    124 FENCED_STATE_EPOCH Never "the share partition's state epoch is out of date",
    125 INVALID_VOTER_KEY Never "the request was meant for another voter",
    126 DUPLICATE_VOTER Never "the controller votes already",
    127 VOTER_NOT_FOUND Never "the controller is not a voter",
    128 INVALID_REGULAR_EXPRESSION Never "the broker cannot parse the pattern",
    129 REBOOTSTRAP_REQUIRED Never "the client must start again from its bootstrap addresses",
    130 STREAMS_INVALID_TOPOLOGY Never "the Streams topology is not acceptable",
    131 STREAMS_INVALID_TOPOLOGY_EPOCH Never "the Streams topology's epoch is not acceptable",
    132 STREAMS_TOPOLOGY_FENCED Never "a newer Streams topology has taken over",
    133 SHARE_SESSION_LIMIT_REACHED Backoff "the broker has no room for another share session",
    134 GROUP_DELETION_FAILED Never "the group could not be deleted",
    135 STREAMS_TOPOLOGY_DESCRIPTION_UPDATE_FAILED Never "the Streams topology's description could not be stored",
    136 CONTROLLER_ID_NOT_REGISTERED Never "no controller with this id is registered",
}
