//! Settings for a mirror, and opening it.

use steady_kafka_client::internal::{self, RetryState, require_member_fencing};
use steady_kafka_client::{Client, Error, ErrorKind, Producer, Result};
use tokio::time::Instant;

use super::Mirror;
use super::endpoint::Endpoint;
use super::input::Input;
use super::ledger::Ledger;
use super::resume::{self, Start};
use super::retention::RetentionCheck;
use super::store::Store;
use crate::OnGap;

/// Leaves room in a group id for what [`Store`] adds.
const MAX_GROUP_BYTES: usize = 32_000;

/// Settings for a [`Mirror`]. Those for fetching are the source client's, and those for producing
/// are the target client's.
///
/// ```no_run
/// # use steady_kafka_client::{Client, Result};
/// # use steady_kafka_consumer_group::Mirror;
/// # async fn example(old: Client, new: Client) -> Result<()> {
/// let mirror = Mirror::builder((&old, "orders"), (&new, "orders"), "moving")
///     .stop_at_end(true)
///     .open("moving-1")
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct MirrorBuilder {
    source: Endpoint,
    target: Endpoint,
    group: String,
    on_gap: OnGap,
    allows_expiry: bool,
    allows_restamping: bool,
    appends: bool,
    stops_at_end: bool,
}

impl MirrorBuilder {
    pub(super) fn new(source: (&Client, &str), target: (&Client, &str), group: &str) -> Self {
        Self {
            source: Endpoint::new("the source", source),
            target: Endpoint::new("the target", target),
            group: group.into(),
            on_gap: OnGap::Stop,
            allows_expiry: false,
            allows_restamping: false,
            appends: false,
            stops_at_end: false,
        }
    }

    /// Whether it ends once each partition is copied up to the high watermark that it had at the
    /// start. The mirror then waits for the source's transactions that were open at the start.
    pub fn stop_at_end(mut self, stops: bool) -> Self {
        self.stops_at_end = stops;
        self
    }

    /// What to do if the source has deleted records before they were copied. A source that was
    /// truncated or made again is an error whatever this says.
    pub fn on_gap(mut self, on_gap: OnGap) -> Self {
        self.on_gap = on_gap;
        self
    }

    /// Whether a group without a place may copy from the beginning into a topic that has had records.
    ///
    /// By default that is refused, because a place that has expired looks just the same. So choose
    /// this for the first run alone.
    pub fn append(mut self, appends: bool) -> Self {
        self.appends = appends;
        self
    }

    /// Whether to copy although the target may delete records that the source would keep.
    ///
    /// By default the first record that is older than the target's `retention.ms` is an error. So is
    /// a target that is compacted or has `retention.bytes` where the source keeps more, and a target
    /// whose settings cannot be read.
    pub fn allow_expiry(mut self, allows: bool) -> Self {
        self.allows_expiry = allows;
        self
    }

    /// Whether to copy records with timestamps into a topic that gives each the time of its arrival
    /// (`LogAppendTime`). By default the first of them is an error.
    pub fn allow_restamping(mut self, allows: bool) -> Self {
        self.allows_restamping = allows;
        self
    }

    /// Takes over from any earlier mirror of this group and target, whatever its transactional id,
    /// and reads the place. If that one was killed and had another id, this waits until its
    /// transaction has timed out.
    ///
    /// # Errors
    ///
    /// Those of [`ProducerBuilder::transactional`](steady_kafka_client::ProducerBuilder::transactional)
    /// and [`ReaderBuilder::open`](crate::ReaderBuilder::open), and:
    ///
    /// - [`ErrorKind::NoOffset`] if the target has had records and there is no place, or if the
    ///   place cannot be read.
    /// - [`ErrorKind::Config`] if the place is in another source, if the source is the target, or
    ///   if the target needs [`allow_expiry`](Self::allow_expiry).
    /// - [`ErrorKind::Gap`] if a topic is no longer the one that the place is about.
    /// - [`ErrorKind::Unsupported`] for a target before 2.5, unless `allow.unfenced.offsets` is set.
    ///
    /// # Cancellation
    ///
    /// An earlier mirror may have been stopped. Nothing has been copied.
    pub async fn open(self, transactional_id: impl AsRef<str>) -> Result<Mirror> {
        if self.group.is_empty() || self.group.len() > MAX_GROUP_BYTES {
            let message = "the group of a copy must have 1 to 32,000 bytes";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let (source, target, id) = (&self.source, &self.target, transactional_id.as_ref());
        let mut store = Store::new(&target.client, &target.topic, &self.group, id);
        // A mistake is found before it stops a mirror that is running.
        self.start(&store, false).await?;
        let retention = RetentionCheck::open(
            (&source.client, &source.topic),
            (&target.client, &target.topic),
            self.allows_expiry,
        );
        let retention = retention.await?.allow_restamping(self.allows_restamping);

        let taken_over = async {
            let mut producer = Producer::builder(&target.client).transactional(id).await?;
            require_member_fencing(&producer)?;
            store.take_over(&mut producer).await.map(|()| producer)
        };
        let producer = taken_over.await.map_err(|error| target.blame(error))?;
        let place = match self.start(&store, true).await? {
            Start::Resumed(place) | Start::New(place) => place,
            Start::Unknown(place) => {
                tracing::warn!(
                    target: "steady_kafka::mirror",
                    event = "appending",
                    "group {:?} has no place, so the source is copied from its beginning, as \
                     asked, after the records that topic {:?} has had",
                    self.group,
                    target.topic,
                );
                place
            }
        };
        let seed = internal::cluster(&target.client).environment().seed();
        let input = Input::open(
            self.source,
            &place,
            retention,
            self.on_gap,
            self.stops_at_end,
        );
        let ledger = Ledger {
            input: input.await?,
            store,
            place,
            renew_at: Instant::now(),
            retry: RetryState::new(seed),
            committing: None,
            transaction_timeout: producer.transaction_timeout(),
        };
        Ok(Mirror { ledger, producer })
    }

    async fn start(&self, store: &Store, is_stable: bool) -> Result<Start> {
        match resume::find(&self.source, &self.target, store, is_stable).await? {
            Start::Unknown(_) if !self.appends => Err(resume::no_place(&self.group, &self.target)),
            start => Ok(start),
        }
    }
}
