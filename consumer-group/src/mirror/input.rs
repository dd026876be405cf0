//! The records that have been read from the source, until a transaction has committed them.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, Isolation, Remedy, Result, TopicPartition};
use tokio::time::{Instant, sleep_until};

use super::endpoint::{Endpoint, differ};
use super::place::Place;
use super::resume::replaced;
use super::retention::RetentionCheck;
use crate::reader::advises_seeking;
use crate::{Control, Message, OnGap, Reader};

/// For how long a transaction's records are gathered.
const INTERVAL: Duration = Duration::from_millis(100);
/// The bytes of one transaction. The first is small enough for a slow link.
const LEAST_BYTES: usize = 16 << 10;
const FIRST_BYTES: usize = 256 << 10;
const MOST_BYTES: usize = 8 << 20;
/// What a record counts for besides its bytes, so that empty ones are bounded too.
const RECORD_BYTES: usize = 64;

pub(super) struct Input {
    source: Endpoint,
    reader: Reader,
    on_gap: OnGap,
    retention: RetentionCheck,
    /// What has been read and not committed. An aborted transaction leaves it as it is.
    pending: VecDeque<Message>,
    /// An error of the reader's, which waits until the records before it are committed.
    deferred: Option<Error>,
    has_ended: bool,
    max_bytes: usize,
}

impl Input {
    pub(super) async fn open(
        source: Endpoint,
        place: &Place,
        retention: RetentionCheck,
        on_gap: OnGap,
        stops_at_end: bool,
    ) -> Result<Self> {
        let mut builder = Reader::builder(&source.client)
            .topic(&source.topic)
            .isolation(Isolation::ReadCommitted)
            .on_gap(OnGap::Stop);
        for (index, progress) in (0..).zip(&place.partitions) {
            builder = builder.partition_from(&source.topic, index, progress.next);
        }
        if stops_at_end {
            builder = builder.stop_at_end();
        }
        Ok(Self {
            reader: builder.open().await.map_err(|it| source.blame(it))?,
            source,
            on_gap,
            retention,
            pending: VecDeque::new(),
            deferred: None,
            has_ended: false,
            max_bytes: FIRST_BYTES,
        })
    }

    pub(super) fn control(&self) -> Control {
        self.reader.control()
    }

    pub(super) fn pending(&self) -> &VecDeque<Message> {
        &self.pending
    }

    pub(super) fn is_shut_down(&self) -> bool {
        (self.control().shared).with(|state| state.lifecycle.shutdown_by().is_some())
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.has_ended && self.pending.is_empty()
    }

    /// Waits for records until `deadline`, and returns how many of those that are pending the next
    /// transaction may take. A gap that is skipped moves `place`.
    pub(super) async fn wait(&mut self, place: &mut Place, deadline: Instant) -> Result<usize> {
        if self.pending.is_empty() {
            if let Some(error) = self.deferred.clone() {
                // The reader names a partition that has stopped only once, and reads the others on.
                self.deferred.take_if(|error| !advises_seeking(error));
                self.skip_gap(error, place).await?;
                self.deferred = None;
            }
            self.gather(deadline).await;
        }
        let mut bytes = 0;
        for (count, message) in self.pending.iter().enumerate() {
            if bytes >= self.max_bytes {
                return Ok(count);
            }
            if let Err(error) = self.retention.check(message) {
                return if count == 0 { Err(error) } else { Ok(count) };
            }
            bytes += size(message);
        }
        Ok(self.pending.len())
    }

    async fn gather(&mut self, deadline: Instant) {
        let (mut timer, mut bytes) = (pin!(sleep_until(deadline)), 0);
        while bytes < self.max_bytes {
            let received = tokio::select! {
                biased;
                received = self.reader.recv() => received,
                () = &mut timer => return,
            };
            match received {
                Ok(Some(message)) => {
                    if bytes == 0 {
                        timer.as_mut().reset(Instant::now() + INTERVAL);
                    }
                    bytes += size(&message);
                    self.pending.push_back(message);
                }
                Ok(None) => return self.has_ended = true,
                Err(error) => return self.deferred = Some(error),
            }
        }
    }

    /// Goes on after records that the source has deleted, if that was allowed. The reader would
    /// also start a log again that is another one, which would leave the place meaningless.
    async fn skip_gap(&mut self, error: Error, place: &mut Place) -> Result<()> {
        let Some(index) = error.partition().filter(|_| advises_seeking(&error)) else {
            return Err(self.source.blame(error));
        };
        // The caller cannot seek a mirror's reader.
        let error = error.clone().reworded(error.without_advice().into());
        if error.kind() != ErrorKind::Gap {
            return Err(self.source.blame(error));
        }
        let now = self.source.describe().await?;
        let start = now.logs.get(index as usize).map_or(0, |&(start, _)| start);
        if differ(place.identity.source_id, now.id) || start <= place.partition(index).next {
            return Err(replaced(&self.source.topic, &error.to_string()));
        }
        if self.on_gap == OnGap::Stop {
            let advice = "To go on without them, choose to skip gaps";
            return Err(self
                .source
                .blame(error.with_remedy(Remedy::SkipGap, advice)));
        }
        let partition = TopicPartition::new(&self.source.topic, index);
        self.control().seek(&partition, start)?;
        place.partition(index).next = start;
        tracing::warn!(
            target: "steady_kafka::mirror",
            event = "gap_skipped",
            topic = partition.topic(),
            partition = index,
            "{error}. Going on at offset {start}, as asked",
        );
        Ok(())
    }

    /// Moves `place` past the markers and aborted records that follow the last record, so that it
    /// is no gap when retention deletes those.
    pub(super) fn pass_markers(&self, place: &mut Place) {
        if self.pending.is_empty() && !self.is_shut_down() {
            for health in self.control().health().partitions() {
                let progress = place.partition(health.partition().partition());
                progress.next = progress.next.max(health.acknowledged().unwrap_or(0));
            }
        }
    }

    /// Drops the first `count` records, which are committed, and lets transactions grow if this one
    /// `was_quick` and full.
    pub(super) fn note_committed(&mut self, count: usize, was_quick: bool) {
        let bytes: usize = self.pending.drain(..count).map(|it| size(&it)).sum();
        if was_quick && bytes >= self.max_bytes {
            self.max_bytes = MOST_BYTES.min(self.max_bytes * 2);
        }
    }

    /// A transaction that has failed may have been too large for its timeout.
    pub(super) fn note_aborted(&mut self) {
        self.max_bytes = LEAST_BYTES.max(self.max_bytes / 4);
    }
}

fn size(message: &Message) -> usize {
    let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    let headers = (message.headers()).map(|(name, value)| name.len() + len(value));
    RECORD_BYTES + len(message.key()) + len(message.value()) + headers.sum::<usize>()
}
