//! What a producer can promise on a broker of a given age.

use steady_kafka_protocol::ApiKey;
use steady_kafka_protocol::messages::ProduceRequest;

use crate::error::Result;
use crate::net::Connection;

/// The last version of Produce that names topics. A name cannot go stale as an id can.
const LAST_VERSION: i16 = 12;
/// How many of a producer's batches a broker from 1.0 knows again, for each partition.
pub(super) const DUPLICATE_WINDOW: usize = 5;

/// Something that a producer does without, after one warning, unless it is
/// [required](crate::ProducerBuilder::require).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Guarantee {
    /// A retry never makes a duplicate.
    Idempotence,
}

/// What holds on every partition of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guarantees {
    pub(super) idempotence: bool,
    pub(super) headers: bool,
    pub(super) timestamps: bool,
    pub(super) zstd: bool,
}

impl Guarantees {
    /// Whether a retry never makes a duplicate. Without this, first copies still keep their order.
    pub fn idempotence(&self) -> bool {
        self.idempotence
    }

    /// Whether records can have headers.
    pub fn headers(&self) -> bool {
        self.headers
    }

    /// Whether records can have timestamps.
    pub fn timestamps(&self) -> bool {
        self.timestamps
    }

    /// Whether batches can be compressed with zstd.
    pub fn zstd(&self) -> bool {
        self.zstd
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self {
            idempotence: self.idempotence && other.idempotence,
            headers: self.headers && other.headers,
            timestamps: self.timestamps && other.timestamps,
            zstd: self.zstd && other.zstd,
        }
    }

    /// What is left for a topic whose `message.format.version` is below 0.11.
    pub(super) fn in_old_format(self) -> Self {
        Self {
            idempotence: false,
            headers: false,
            zstd: false,
            ..self
        }
    }
}

/// How to produce on one connection.
#[derive(Clone, Copy, Debug)]
pub(super) struct ProduceFeatures {
    pub(super) version: i16,
    pub(super) magic: i8,
    /// How many batches of a partition may be in flight, given idempotence.
    pub(super) depth: usize,
    pub(super) guarantees: Guarantees,
}

impl ProduceFeatures {
    pub(super) fn of(connection: &Connection) -> Result<Self> {
        let versions = connection.versions();
        let version = versions.highest_up_to::<ProduceRequest>(LAST_VERSION);
        let version = version.map_err(|error| connection.locate(error))?;
        let magic = match version {
            ..2 => 0,
            2 => 1,
            _ => 2,
        };
        // A broker hides this request while the rest of its cluster may be too old for it.
        let gives_ids = versions.range(ApiKey::INIT_PRODUCER_ID).is_some();
        let guarantees = Guarantees {
            idempotence: magic == 2 && gives_ids,
            headers: magic == 2,
            timestamps: magic >= 1,
            zstd: version >= 7,
        };
        let depth = if version >= 4 { DUPLICATE_WINDOW } else { 1 };
        Ok(Self {
            version,
            magic,
            depth,
            guarantees,
        })
    }
}
