//! Steering a consumer or reader from any task.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka_client::internal::{
    Annotate, Cluster, DEFAULT_SHUTDOWN, FAR, Stopwatch, check_topic_name, lock,
};
use steady_kafka_client::{Error, ErrorKind, Outcome, Result, TopicPartition};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::buffer::{
    ExpectedChange, MemberIdentity, Ownership, Shared, SubscriptionChange, UserText,
};
use crate::health::{
    ConsumerMetrics, HandlerTimes, Health, Notices, PartitionHealth, Published, Timeouts,
};
use crate::position::{OffsetStore, Position};

/// A handle that watches and steers a consumer or reader while another task receives from it.
///
/// Cheap to clone. Only its async methods wait; nothing else does any I/O.
///
/// ```no_run
/// # use std::time::Duration;
/// # use steady_kafka_consumer_group::Consumer;
/// # async fn stop_requested() {}
/// # fn example(consumer: &Consumer) {
/// let control = consumer.control();
/// tokio::spawn(async move {
///     stop_requested().await;
///     control.shutdown(Duration::from_secs(25));
/// });
/// # }
/// ```
#[derive(Clone)]
pub struct Control {
    pub(crate) shared: Arc<Shared>,
    pub(crate) published: Arc<Mutex<Published>>,
    pub(crate) notices: Notices,
    pub(crate) handler_times: HandlerTimes,
    pub(crate) cluster: Cluster,
    pub(crate) timeouts: Timeouts,
    /// `None` for a reader.
    pub(crate) store: Option<OffsetStore>,
}

impl Control {
    /// Its problems, and the state and lag of each of its partitions.
    pub fn health(&self) -> Health {
        let published = lock(&self.published);
        let problems = published.problems(self.timeouts.standstill, Instant::now());
        let stuck = published.stuck().clone();
        drop(published);
        let partitions = self
            .shared
            .with(|state| PartitionHealth::all(&state.buffer, &stuck));
        Health {
            problems,
            partitions,
            links: self.cluster.links(),
        }
    }

    /// Its counters, gauges and histograms.
    pub fn metrics(&self) -> ConsumerMetrics {
        let published = lock(&self.published);
        let problems = published.problems(self.timeouts.standstill, Instant::now());
        let started = published.problems_started();
        drop(published);
        let (timings, handler_times) = (self.cluster.timings().totals(), self.handler_times.get());
        let problems = (problems.len(), started);
        (self.shared).with(|state| ConsumerMetrics::of(state, timings, handler_times, problems))
    }

    /// Delivers no more of a partition until it is resumed. The pause outlasts rebalances, and may
    /// be set before the partition is assigned.
    pub fn pause(&self, partition: &TopicPartition) {
        self.shared
            .with(|state| state.buffer.set_paused(Some(partition), true));
    }

    /// Ends the pause of a partition.
    pub fn resume(&self, partition: &TopicPartition) {
        self.shared
            .with(|state| state.buffer.set_paused(Some(partition), false));
    }

    /// Pauses every partition, also those assigned later. A member keeps its place in its group.
    pub fn pause_all(&self) {
        self.shared
            .with(|state| state.buffer.set_paused(None, true));
    }

    /// Ends every pause.
    pub fn resume_all(&self) {
        self.shared
            .with(|state| state.buffer.set_paused(None, false));
    }

    /// Moves a partition. Its next record comes from `position`, which a group also commits.
    /// Acknowledgements of records that were delivered before no longer count.
    ///
    /// An offset past the high watermark is a [gap](crate::OnGap), and is never committed.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::UnknownPartition`] if it does not hold that partition.
    pub fn seek(&self, partition: &TopicPartition, position: impl Into<Position>) -> Result<()> {
        let position = position.into();
        let moved = self.shared.with(|state| {
            let held = state.buffer.partitions().named(partition);
            let id = held.filter(|it| it.ownership() == Ownership::Owned)?.id();
            state.buffer.update(id, |held| held.seek(position))
        });
        moved.ok_or_else(|| not_held(partition))
    }

    /// Commits now what has been acknowledged in the partitions that the member holds.
    ///
    /// # Errors
    ///
    /// The coordinator's refusal, or a timeout after the stall timeout.
    /// [`ErrorKind::UnknownPartition`] if the member loses its partitions first. It then joins again.
    /// [`ErrorKind::Config`] for a reader, a pipe or external offsets, where there is no such commit.
    ///
    /// # Cancellation
    ///
    /// The commit goes ahead.
    pub async fn commit(&self) -> Result<()> {
        if self.store != Some(OffsetStore::Group) {
            let message =
                "there is no commit to ask for in a reader, in a pipe, or with external offsets";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let (sender, committed) = oneshot::channel();
        self.shared.with(|state| {
            if state.lifecycle.end().is_none() {
                state.group.commit_requests.push(sender);
                state.buffer.wakers.wake_driver();
            }
        });
        match Stopwatch::start()
            .timeout(self.timeouts.stall, committed)
            .await
        {
            Some(Ok(result)) => result,
            Some(Err(_)) => self.ended().await,
            None => {
                let message = "the commit was not confirmed in time. It is still being tried, and health says why";
                Err(Error::new(ErrorKind::Timeout, message).with_outcome(Outcome::Unknown))
            }
        }
    }

    /// The application's text for the partition's present offset: the one that was set here, or
    /// else the one that its last owner committed, on this client or another. `None` if there is
    /// none, or the member does not hold the partition.
    pub fn commit_metadata(&self, partition: &TopicPartition) -> Option<String> {
        self.shared.with(|state| state.commit_metadata(partition))
    }

    /// Stores a text of the application's with the partition's next commit, and with every later
    /// one until another is set. An empty text removes it. It may be set during a revocation.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TooLarge`] above 3,840 bytes, where a space, a `%` and each byte that is not
    /// printable ASCII count as three, or at a length that the broker has refused before.
    /// [`ErrorKind::UnknownPartition`] if the member does not hold the partition.
    /// [`ErrorKind::Config`] for a reader or external offsets, where nothing is committed.
    pub fn set_commit_metadata(&self, partition: &TopicPartition, text: &str) -> Result<()> {
        self.set_user_text(partition, None, text)
    }

    /// As [`set_commit_metadata`](Self::set_commit_metadata), but only for commits of `next_offset`
    /// or more. Call it with a record's offset plus one before acknowledging the record, and the
    /// text is stored exactly when the record counts as finished. A seek discards a text whose
    /// offset has not been reached, and so does a pipe's transaction that is rewound.
    ///
    /// # Errors
    ///
    /// As for `set_commit_metadata`. [`ErrorKind::UnknownPartition`] also if the record before
    /// `next_offset` has yet to be delivered, as after a seek back.
    pub fn set_commit_metadata_from(
        &self,
        partition: &TopicPartition,
        next_offset: i64,
        text: &str,
    ) -> Result<()> {
        self.set_user_text(partition, Some(next_offset), text)
    }

    fn set_user_text(
        &self,
        partition: &TopicPartition,
        from: Option<i64>,
        text: &str,
    ) -> Result<()> {
        if matches!(self.store, None | Some(OffsetStore::External)) {
            let message = "a reader or a member with external offsets makes no commit that could \
                           hold metadata";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let text = UserText::new(text);
        self.shared.with(|state| {
            (state.group.text_limit.check(&text)).map_err(|error| {
                (error.context(partition)).with_partition(partition.topic(), partition.partition())
            })?;
            let held = state.buffer.partitions().named(partition);
            let held = held.filter(|it| it.ownership() != Ownership::Lost);
            let held = held.ok_or_else(|| not_held(partition))?;
            if let Some(from) = from.filter(|_| from > held.undelivered().map(|at| at.offset)) {
                let message = format!(
                    "the record before offset {from} of {partition} has not been delivered, or the \
                     partition has been moved since"
                );
                return Err(Error::new(ErrorKind::UnknownPartition, message)
                    .with_partition(partition.topic(), partition.partition()));
            }
            let id = held.id();
            state.buffer.update(id, |it| it.set_user_text(from, text));
            Ok(())
        })
    }

    /// The member's id and generation. `None` while it has no place in its group: before it has
    /// joined, after it has left or lost its session, and always for a reader.
    pub fn identity(&self) -> Option<MemberIdentity> {
        self.shared.with(|state| {
            let is_running = state.lifecycle.end().is_none();
            state.group.identity().filter(|_| is_running).cloned()
        })
    }

    /// Adds a topic to the member's subscription, as if the builder had named it. It returns once
    /// the topic is known, and the rebalance goes on in the background. A topic that the member
    /// already reads causes none.
    ///
    /// # Errors
    ///
    /// An invalid name, a topic that stays missing for 10 s, or a denial. [`ErrorKind::Closed`]
    /// once the member shuts down, and [`ErrorKind::Config`] for a reader. Nothing has changed then.
    ///
    /// # Cancellation
    ///
    /// The topic may have been added.
    pub async fn subscribe(&self, topic: impl AsRef<str>) -> Result<()> {
        self.add_topics([topic.as_ref().into()].into(), false).await
    }

    /// Adds topics in one rebalance. They start at their beginning whatever the member's own start
    /// is, even those that it already reads, and cannot be unsubscribed from. It is no error if the
    /// member is shutting down.
    pub(crate) async fn subscribe_from_earliest(&self, topics: Vec<String>) -> Result<()> {
        if topics.is_empty() {
            return Ok(());
        }
        let topics = topics.into_iter().map(Arc::from).collect();
        match self.add_topics(topics, true).await {
            Err(error) if error.kind() == ErrorKind::Closed && !error.is_fatal() => Ok(()),
            result => result,
        }
    }

    /// Takes a topic out of the member's subscription, and keeps its patterns from matching it.
    ///
    /// When this returns, the topic's partitions are being revoked: they start nothing new, and are
    /// committed and released once their deliveries are settled. A member that is left without a
    /// topic stays in its group.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::UnknownTopic`] if the member does not subscribe to the topic.
    /// [`ErrorKind::Closed`] once the member shuts down, and [`ErrorKind::Config`] for a reader or
    /// for a runner's retry topic. Nothing has changed then.
    ///
    /// # Cancellation
    ///
    /// The topic is taken out all the same.
    pub async fn unsubscribe(&self, topic: impl AsRef<str>) -> Result<()> {
        self.check_has_subscription()?;
        let change = SubscriptionChange::Remove(topic.as_ref().into());
        self.change_subscription(change).await
    }

    async fn add_topics(&self, names: BTreeSet<Arc<str>>, from_earliest: bool) -> Result<()> {
        self.check_has_subscription()?;
        names.iter().try_for_each(|name| check_topic_name(name))?;
        let _expected = ExpectedChange::new(&self.shared);
        let interests = self.cluster.follow(&names).await?;
        self.change_subscription(SubscriptionChange::Add {
            topics: names.into_iter().zip(interests).collect(),
            from_earliest,
        })
        .await
    }

    fn check_has_subscription(&self) -> Result<()> {
        let message = "a reader is in no group, so it has no subscription to change";
        match self.store {
            Some(_) => Ok(()),
            None => Err(Error::new(ErrorKind::Config, message)),
        }
    }

    async fn change_subscription(&self, change: SubscriptionChange) -> Result<()> {
        let (sender, applied) = oneshot::channel();
        self.shared.with(|state| {
            if state.lifecycle.shutdown_by().is_none() && state.lifecycle.end().is_none() {
                state.group.changes.queue.push((change, sender));
                state.buffer.wakers.wake_driver();
            }
        });
        applied.await.unwrap_or_else(|_| {
            let failure = (self.shared).with(|state| state.lifecycle.end()?.clone().err());
            Err(failure.filter(Error::is_fatal).unwrap_or_else(|| {
                let message = "the consumer has been shut down, so its subscription cannot change";
                Error::new(ErrorKind::Closed, message)
            }))
        })
    }

    /// Begins to shut down, and returns at once.
    ///
    /// Nothing new is delivered, and receiving returns `None`. A member waits for its deliveries
    /// to be settled, commits and leaves its group, all within `deadline`.
    /// [`Consumer::close`](crate::Consumer::close) then gives the result.
    pub fn shutdown(&self, deadline: Duration) {
        let deadline = Instant::now() + deadline.min(FAR);
        self.shared.with(|state| state.shut_down(deadline));
    }

    /// Shuts down for a receiver that is going away, keeping a deadline that was set before.
    pub(crate) fn abandon(&self) {
        let deadline = Instant::now() + DEFAULT_SHUTDOWN;
        self.shared.with(|state| {
            state.shut_down(state.lifecycle.shutdown_by().unwrap_or(deadline));
            state.receiver_left();
        });
    }

    pub(crate) async fn ended(&self) -> Result<()> {
        self.shared
            .wait_for(|state| state.lifecycle.end().cloned())
            .await
    }
}

fn not_held(partition: &TopicPartition) -> Error {
    let message = format!("{partition} is not being read here");
    Error::new(ErrorKind::UnknownPartition, message)
        .with_partition(partition.topic(), partition.partition())
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Control").finish_non_exhaustive()
    }
}
