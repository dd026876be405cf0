//! Every setting with its default. A client carries them all, and its producers and consumers
//! start from its copy.

use std::time::Duration;

use super::compression::CompressionLevels;
use super::{ConsumerProperties, Mistakes, Role};
use crate::address::Address;
use crate::route::Route;
use crate::{Sasl, Tls};

const MIB: usize = 1 << 20;

/// All settings of a client.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// For connections and metadata.
    pub client: ClientSettings,
    /// What this client's producers start from.
    pub producer: ProducerSettings,
    /// What this client's consumers and readers start from.
    pub consumer: ConsumerProperties,
}

impl Settings {
    /// The errors that wait for a client of this kind to be built.
    pub(crate) fn mistakes(&mut self, role: Role) -> &mut Mistakes {
        match role {
            Role::Producer => &mut self.producer.mistakes,
            Role::Consumer => &mut self.consumer.mistakes,
        }
    }
}

/// Settings for connections and metadata.
#[derive(Clone, Debug)]
pub struct ClientSettings {
    /// Where to make first contact, and to return to when every known broker has gone.
    pub bootstrap: Vec<Address>,
    /// The name that brokers see in their logs and quotas.
    pub client_id: String,
    /// The client's rack.
    pub rack: Option<String>,
    /// How long a connection that owes a reply may be silent.
    pub request_timeout: Duration,
    /// How long brokers, and then a coordinator, may take to be reached at the start.
    pub connect_timeout: Duration,
    /// How long a topic may be missing before that is an error.
    pub missing_topic_timeout: Duration,
    /// How often metadata is refreshed when nothing is wrong.
    pub metadata_max_age: Duration,
    /// Whether every broker is promised to be 0.10 or later, which saves the opening probe.
    pub skip_probe: bool,
    /// Whether a broker is asked to confirm that it is the one that a connection was meant for.
    pub checks_broker_id: bool,
    /// Whether producers and consumers send metrics to a cluster that subscribes to them.
    pub pushes_metrics: bool,
    /// How brokers are reached.
    pub route: Route,
    /// How connections are encrypted, if they are.
    pub tls: Option<Tls>,
    /// How the client logs in, if it does.
    pub sasl: Option<Sasl>,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            bootstrap: Vec::new(),
            client_id: "steady-kafka".into(),
            rack: None,
            request_timeout: Duration::from_secs(30),
            connect_timeout: Duration::from_secs(30),
            missing_topic_timeout: Duration::from_secs(10),
            metadata_max_age: Duration::from_secs(60),
            skip_probe: false,
            checks_broker_id: true,
            pushes_metrics: true,
            route: Route::default(),
            tls: None,
            sasl: None,
        }
    }
}

/// How keys are placed. Every producer of a topic must use the same, or a key's records are spread
/// over several partitions and lose their order.
///
/// Records without a key go to one partition for a while, and then to the next that has a leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Partitioning {
    /// As Apache's Java client and franz-go do.
    #[default]
    Murmur2,
    /// As sarama does.
    Fnv1a,
    /// As librdkafka does, with CRC-32. An empty key counts as none.
    ConsistentRandom,
    /// As sarama's `NewReferenceHashPartitioner` does. In spite of that name, it differs from Java.
    Fnv1aReference,
    /// Each record goes to the next partition that has a leader, **whatever its key**, so a key's
    /// records have no order. As sarama's `NewRoundRobinPartitioner` and Java's `RoundRobinPartitioner` do.
    RoundRobin,
}

/// How a producer compresses its batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// gzip.
    Gzip,
    /// Snappy.
    Snappy,
    /// LZ4.
    Lz4,
    /// Zstandard, which needs brokers from 2.1.
    Zstd,
}

/// Which replicas must have a record before it counts as stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Acks {
    /// Every in-sync replica (`acks=all`).
    #[default]
    All,
    /// The leader alone (`acks=1`). The record is lost if the leader fails before a follower has it.
    Leader,
}

/// Settings for a producer.
#[derive(Clone, Debug)]
pub struct ProducerSettings {
    /// How long a batch waits for more records.
    pub linger: Duration,
    /// The largest batch, before compression. Batches start smaller and follow the bandwidth.
    pub batch_max_bytes: usize,
    /// The largest request, before compression, if one was set.
    pub request_max_bytes: Option<usize>,
    /// Which replicas must have a record.
    pub acks: Acks,
    /// Whether the user has accepted that [`Acks::Leader`] can lose records.
    pub allow_leader_only_acks: bool,
    /// How long a partition may store nothing before its records fail.
    pub delivery_timeout: Duration,
    /// The budget for records that are not yet settled.
    pub memory_max_bytes: usize,
    /// How batches are compressed.
    pub compression: Compression,
    /// How hard each codec tries.
    pub compression_levels: CompressionLevels,
    /// How keys are placed, if that was chosen.
    pub partitioning: Option<Partitioning>,
    /// Whether a record that fails stops its partition.
    pub gapless: bool,
    /// Whether records fail where idempotence cannot be had, instead of going without it.
    pub require_idempotence: bool,
    /// How long a transaction may be open.
    pub transaction_timeout: Duration,
    /// Whether a member's offsets may go to a broker that cannot check the member.
    pub allow_unfenced_offsets: bool,
    /// The errors in the producers' properties.
    pub mistakes: Mistakes,
}

impl ProducerSettings {
    /// Refuses `acks=1` unless its risk has been accepted.
    pub(crate) fn check_acks(&self) -> Result<(), &'static str> {
        match self.acks == Acks::All || self.allow_leader_only_acks {
            true => Ok(()),
            false => Err(
                "this would weaken a guarantee: a stored record is lost if its leader fails. Give all, or accept that with acks.unsafe.allow.leader.only=true",
            ),
        }
    }
}

impl Default for ProducerSettings {
    fn default() -> Self {
        Self {
            linger: Duration::from_millis(5),
            batch_max_bytes: 1_000_000,
            request_max_bytes: None,
            acks: Acks::All,
            allow_leader_only_acks: false,
            delivery_timeout: Duration::from_secs(120),
            memory_max_bytes: 32 * MIB,
            compression: Compression::None,
            compression_levels: CompressionLevels::default(),
            partitioning: None,
            gapless: false,
            require_idempotence: false,
            transaction_timeout: Duration::from_secs(60),
            allow_unfenced_offsets: false,
            mistakes: Mistakes::default(),
        }
    }
}

/// Which transactional records a consumer sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isolation {
    /// Only those whose transaction has committed.
    #[default]
    ReadCommitted,
    /// All of them, also from open and aborted transactions.
    ReadUncommitted,
}
