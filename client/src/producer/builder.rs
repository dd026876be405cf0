//! A producer's settings, and its start.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use steady_kafka_protocol::compression::Codec;
use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::accumulator::{Accumulator, Placement};
use super::encoders::Encoders;
use super::limits::SizeLimits;
use super::sender::{Sender, SenderSettings};
use super::shared::{Shared, Status};
use super::timeouts::Timeouts;
use super::transaction::Transactions;
use super::{Guarantee, Interceptor, Partitioner, Producer, driver};
use crate::Client;
use crate::Partitioning;
use crate::cluster::Cluster;
use crate::codec_outages::CodecOutages;
use crate::config::{Acks, Compression, ProducerSettings, Settings};
use crate::error::{Error, ErrorKind, Result};
use crate::health::ProblemBoard;
use crate::net::Lane;
use crate::task::Task;

const LEAST_MEMORY: usize = 4 << 10;

/// Settings for a [`Producer`]. They start from those of its client.
///
/// ```no_run
/// # use std::time::Duration;
/// # use steady_kafka_client::{Client, Compression, Guarantee, Producer, Result};
/// # fn example(kafka: Client) -> Result<()> {
/// let producer = Producer::builder(&kafka)
///     .compression(Compression::Zstd)
///     .delivery_timeout(Duration::from_secs(30))
///     .require(Guarantee::Idempotence)
///     .build()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct ProducerBuilder {
    pub(super) cluster: Cluster,
    pub(super) settings: ProducerSettings,
    partitioner: Option<Arc<dyn Partitioner>>,
    interceptors: Vec<Arc<dyn Interceptor>>,
}

impl Producer {
    /// Starts from the client's settings.
    pub fn builder(client: &Client) -> ProducerBuilder {
        ProducerBuilder {
            cluster: client.cluster.clone(),
            settings: client.cluster.settings().producer.clone(),
            partitioner: None,
            interceptors: Vec::new(),
        }
    }
}

impl ProducerBuilder {
    /// The longest that a batch waits for more records. The default is 5 ms.
    ///
    /// A [`send`](Producer::send) does not wait while its broker has nothing else in flight.
    pub fn linger(mut self, linger: Duration) -> Self {
        self.settings.linger = linger;
        self
    }

    /// The largest batch, before compression. The default is 1,000,000 bytes.
    ///
    /// Batches are smaller on a slow link, and never over a quarter of the memory budget or larger
    /// than [a request](Self::request_max_bytes). A record that is larger travels alone.
    pub fn batch_max_bytes(mut self, bytes: usize) -> Self {
        self.settings.batch_max_bytes = bytes;
        self
    }

    /// The largest request, before compression. A record that does not fit in one is refused at once
    /// with [`ErrorKind::TooLarge`].
    ///
    /// By default a request stays within 1,046,528 bytes, which every service takes, unless one record
    /// needs more. That record is then tried in a request of its own.
    pub fn request_max_bytes(mut self, bytes: usize) -> Self {
        self.settings.request_max_bytes = Some(bytes);
        self
    }

    /// Whether a record counts as stored once the leader alone has it (`acks=1`). By default every
    /// in-sync replica must have it.
    ///
    /// **A stored record is then lost if its leader fails before a follower has copied it**, and
    /// `min.insync.replicas` is not checked. [`Stored::acks`](crate::Stored::acks) says so of each
    /// record. Transactions always wait for every in-sync replica.
    pub fn unsafe_leader_only_acks(mut self, is_on: bool) -> Self {
        self.settings.acks = if is_on { Acks::Leader } else { Acks::All };
        self.settings.allow_leader_only_acks = is_on;
        self.settings.mistakes.forget("acks");
        self
    }

    /// How long a partition may store nothing before its records fail. The default is 120 s.
    ///
    /// Retries do not extend it. A queue that is draining never expires, however long it is.
    pub fn delivery_timeout(mut self, timeout: Duration) -> Self {
        self.settings.delivery_timeout = timeout;
        self
    }

    /// The budget for records that are not yet settled. The default is 32 MiB.
    ///
    /// A ninth of it is a reserve, so that partitions that are stuck leave room for the others.
    pub fn memory_max_bytes(mut self, bytes: usize) -> Self {
        self.settings.memory_max_bytes = bytes;
        self
    }

    /// How batches are compressed. By default they are not.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.settings.compression = compression;
        self
    }

    /// How hard the codec tries: 0 to 9 for gzip, and -131,072 to 22 for zstd. Both default to 3.
    ///
    /// lz4 and snappy have no levels here. With them this has no effect, and a warning is logged.
    pub fn compression_level(mut self, level: i32) -> Self {
        self.settings.compression_levels.from_builder = Some(level);
        self
    }

    /// How keys are placed. The default agrees with Apache's Java client.
    ///
    /// Unless this or a [`partitioner`](Self::partitioner) is set, the producer samples each topic
    /// before its first keyed record. If another client's rule clearly placed the keys there, keyed
    /// records for that topic fail with [`ErrorKind::Config`].
    pub fn partitioning(mut self, partitioning: Partitioning) -> Self {
        self.settings.mistakes.forget("partitioner");
        self.settings.partitioning = Some(partitioning);
        self
    }

    /// Makes the default a choice, unless a rule has been chosen, so that no topic is sampled.
    pub(crate) fn without_key_check(mut self) -> Self {
        self.settings.partitioning.get_or_insert_default();
        self
    }

    /// Places records by a rule of your own.
    pub fn partitioner(mut self, partitioner: impl Partitioner) -> Self {
        self.settings.mistakes.forget("partitioner");
        self.partitioner = Some(Arc::new(partitioner));
        self
    }

    /// Shows every record and every result to `interceptor`, after those that were added before.
    ///
    /// Each record is then copied once more, into an [`OwnedRecord`](crate::OwnedRecord).
    pub fn intercept(mut self, interceptor: impl Interceptor) -> Self {
        self.interceptors.push(Arc::new(interceptor));
        self
    }

    /// Whether a record that fails stops its partition. By default later records go on.
    ///
    /// The records behind it then fail with [`ErrorKind::Gap`], until [`Producer::resume`].
    pub fn gapless(mut self, gapless: bool) -> Self {
        self.settings.gapless = gapless;
        self
    }

    /// Makes records fail where `guarantee` cannot be had, instead of going without it.
    pub fn require(mut self, guarantee: Guarantee) -> Self {
        match guarantee {
            Guarantee::Idempotence => self.settings.require_idempotence = true,
        }
        self
    }

    /// Starts the producer on the current tokio runtime. It connects when it first has a record.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] for a setting that is out of range, for an error in the client's
    /// properties for producers, or outside a runtime.
    /// [`ErrorKind::Unsupported`] for a codec that this build lacks.
    pub fn build(self) -> Result<Producer> {
        self.start(None)
    }

    pub(super) fn start(self, transactions: Option<Arc<Transactions>>) -> Result<Producer> {
        let (cluster, mut settings) = (self.cluster.with_own_timings(), self.settings);
        if transactions.is_some() {
            settings.acks = Acks::All;
        }
        let codec = check(&settings)?;
        let (client, environment) = (&cluster.settings().client, cluster.environment());
        let timeouts = Timeouts {
            missing_topic: client.missing_topic_timeout,
            delivery: settings.delivery_timeout,
            request: client.request_timeout,
        };
        let transactional_id = transactions.as_ref().map(|t| t.id().clone());
        let id_bytes = client.client_id.len() + transactional_id.as_deref().map_or(0, str::len);
        let limits = SizeLimits::new(&settings, id_bytes);
        let placement = Placement {
            partitioning: settings.partitioning,
            partitioner: self.partitioner,
            limits,
            gapless: settings.gapless,
            environment: environment.clone(),
        };
        let level = settings.compression_levels.of(codec)?;
        let encoders = Encoders::new(codec, level, environment.is_real());
        let sending = SenderSettings {
            timeouts,
            linger: settings.linger,
            codec,
            request_max: limits.request_max(),
            encoders: encoders.threads(),
            gapless: settings.gapless,
            require_idempotence: settings.require_idempotence,
            transactional_id,
        };
        let seed = environment.seed();
        let sender = Sender::new(sending, seed, Instant::now());
        let codec_outages = Arc::new(CodecOutages::new("producer", seed));
        let shared = Arc::new(Shared {
            pool: cluster.pool_for_records(Lane::Produce),
            cluster,
            accumulator: Accumulator::new(placement, settings.acks, transactions.is_some()),
            settings,
            interceptors: self.interceptors,
            timeouts,
            transactions,
            status: Mutex::new(Status {
                board: ProblemBoard::new("producer"),
                traffic: Default::default(),
                downgrades: Default::default(),
            }),
            codec_outages,
            ended: SetOnce::new(),
            task: OnceLock::new(),
        });
        let (work, heir) = (
            driver::run(shared.clone(), sender, encoders),
            shared.clone(),
        );
        let task = Task::spawn("producer", work, move |error| heir.end(error, true));
        let _ = shared.task.set(task);
        Ok(Producer::new(shared))
    }
}

fn check(settings: &ProducerSettings) -> Result<Codec> {
    let mistake = |message: &str| Err(Error::new(ErrorKind::Config, message));
    if tokio::runtime::Handle::try_current().is_err() {
        return mistake("a producer must be built inside a tokio runtime");
    }
    settings.mistakes.check()?;
    Settings {
        producer: settings.clone(),
        ..Default::default()
    }
    .validate()?;
    if settings.memory_max_bytes < LEAST_MEMORY {
        return mistake(&format!(
            "a producer's memory (memory.max.bytes) must be at least {LEAST_MEMORY} bytes"
        ));
    }
    if let Err(why) = settings.check_acks() {
        return mistake(&format!("acks=1: {why}"));
    }
    let codec = match settings.compression {
        Compression::None => Codec::None,
        Compression::Gzip => Codec::Gzip,
        Compression::Snappy => Codec::Snappy,
        Compression::Lz4 => Codec::Lz4,
        Compression::Zstd => Codec::Zstd,
    };
    if !codec.is_available() {
        let message =
            format!("this build cannot write {codec}. Turn on the cargo feature of that name");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(codec)
}

impl fmt::Debug for ProducerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerBuilder")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
