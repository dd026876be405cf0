//! The state that the driver and the caller share, and the caller's commands to it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, Result};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::pace::Pace;
use super::piped::Piped;
use super::slots::Slots;
use super::{Budget, SlotId, Tenure, Ticket};
use crate::group::membership::Identity;
use crate::settings::ConsumerSettings;
use crate::{Position, TopicPartition};

/// Something for the receiver to hear before any more records.
#[derive(Debug)]
pub(crate) enum Notice {
    Assigned(Vec<TopicPartition>, Vec<Ticket>),
    Revoked(Vec<TopicPartition>, u64),
    Lost(Vec<TopicPartition>),
}

/// The error for a consumer that cannot work.
#[derive(Debug)]
pub(crate) struct Stall {
    pub(crate) error: Error,
    /// If the caller's own records are the cause, the count of settlements. One more ends it.
    pub(crate) settlements: Option<u64>,
}

/// Who to wake once the lock is released.
#[derive(Default)]
pub(super) struct Signals {
    pub(super) receiver: Option<Waker>,
    pub(super) driver: bool,
    pub(super) changed: bool,
}

impl Signals {
    #[inline]
    pub(super) fn any(&self) -> bool {
        self.driver | self.changed | self.receiver.is_some()
    }
}

/// Running totals, for metrics and for telling whether the caller makes progress.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counters {
    pub(crate) delivered: u64,
    pub(crate) acknowledged: u64,
    pub(crate) retried: u64,
    /// Acknowledgements and returns of any kind, also those that came too late to count.
    pub(crate) settlements: u64,
    pub(crate) fetches: u64,
    pub(crate) fetched_bytes: u64,
    pub(crate) commits: u64,
    pub(crate) failed_commits: u64,
    pub(crate) assignments: u64,
    pub(crate) restarts: u64,
}

pub(crate) struct Inbox {
    pub(crate) slots: Slots,
    pub(crate) budget: Budget,
    pub(crate) pace: Pace,
    pub(crate) counters: Counters,
    pub(crate) run_ahead: usize,
    pub(crate) pipe: Piped,
    /// The group and this member's identity in it, while it has one.
    pub(super) member: Option<(Arc<str>, Identity)>,
    /// Whether the receiver is a runner.
    pub(crate) is_scheduled: bool,
    /// The most deliveries of one partition that the receiver wants to hold.
    pub(super) out_max: usize,
    /// The slots that may have something to deliver, in turn.
    pub(super) line: VecDeque<SlotId>,
    /// Whether the first of them is in a streak, which ends before anything else here is used.
    pub(super) has_streak: bool,
    /// Slots that left the line because there was no room to inflate their next batch.
    pub(super) starved: Vec<SlotId>,
    /// Whether this pass along the line has tried to make room, which looks at every slot.
    pub(super) has_evicted: bool,
    /// Set while fetching waits for memory: a queue shorter than this is worth a new look.
    pub(crate) hungry_below: Option<usize>,
    /// Whether there may be more to fetch than at the driver's last look.
    pub(super) has_appetite: bool,
    /// How many batches have been opened since that look.
    pub(super) opened_since_survey: usize,
    pub(super) notices: VecDeque<Notice>,
    /// The revocation that the receiver has yet to hear or let go of.
    pub(super) announcement: Option<u64>,
    pub(super) announcements: u64,
    /// The error that the next receive returns, for as long as it is true.
    pub(super) stall: Option<Stall>,
    pub(super) waiting: Option<Waker>,
    /// Whether the receiver takes events, and so must hear of a revocation before it ends.
    pub(super) takes_events: bool,
    /// Set once nobody will receive again.
    pub(super) receiver_gone: bool,
    /// Set while a reader that stops at the end has fetched everything.
    pub(super) exhausted: bool,
    pub(super) shutdown_by: Option<Instant>,
    pub(super) end: Option<Result<()>>,
    /// A pause outlasts rebalances: these are paused, or all but these if `pause_all` is set.
    pause_exceptions: BTreeSet<TopicPartition>,
    pause_all: bool,
    pub(crate) commit_requests: Vec<oneshot::Sender<Result<()>>>,
    pub(super) signals: Signals,
}

impl Inbox {
    pub(crate) fn new(settings: &ConsumerSettings) -> Self {
        Self {
            slots: Slots::default(),
            budget: Budget::new(settings.memory_max_bytes),
            pace: Pace::new(settings.batch_max_records, settings.max_poll_interval),
            counters: Counters::default(),
            run_ahead: settings.run_ahead.max(1),
            pipe: Piped::default(),
            member: None,
            is_scheduled: false,
            out_max: usize::MAX,
            line: VecDeque::new(),
            has_streak: false,
            starved: Vec::new(),
            has_evicted: false,
            hungry_below: None,
            has_appetite: false,
            opened_since_survey: 0,
            notices: VecDeque::new(),
            announcement: None,
            announcements: 0,
            stall: None,
            waiting: None,
            takes_events: false,
            receiver_gone: false,
            exhausted: false,
            shutdown_by: None,
            end: None,
            pause_exceptions: BTreeSet::new(),
            pause_all: false,
            commit_requests: Vec::new(),
            signals: Signals::default(),
        }
    }

    #[inline]
    pub(super) fn wake_receiver(&mut self) {
        if let Some(waker) = self.waiting.take() {
            self.signals.receiver = Some(waker);
        }
    }

    pub(crate) fn wake_driver(&mut self) {
        self.signals.driver = true;
    }

    /// The driver is looking at every partition.
    pub(crate) fn note_survey(&mut self) {
        (
            self.hungry_below,
            self.has_appetite,
            self.opened_since_survey,
        ) = (None, false, 0);
    }

    /// Wakes the driver if there may be more to fetch. It then looks at every partition, so while
    /// the receiver has work, the more there are the more batches must have been opened first.
    pub(super) fn note_appetite(&mut self, is_new: bool) {
        self.has_appetite |= is_new;
        if self.waiting.is_some() || self.opened_since_survey >= self.slots.len() / 16 {
            self.signals.driver |= std::mem::take(&mut self.has_appetite);
        }
    }

    /// Whether the receiver has asked for a record and found none.
    pub(crate) fn is_receiver_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    pub(crate) fn is_owned(&mut self, ticket: Ticket) -> bool {
        self.slots
            .delivering(ticket)
            .is_some_and(|slot| slot.tenure == Tenure::Owned)
    }

    pub(crate) fn ticket(&mut self, partition: &TopicPartition) -> Result<Ticket> {
        let slot = self
            .slots
            .named(partition)
            .filter(|slot| slot.tenure == Tenure::Owned);
        slot.map(|slot| slot.ticket()).ok_or_else(|| {
            Error::new(
                ErrorKind::UnknownPartition,
                format!("{partition} is not being read here"),
            )
            .with_partition(partition.topic(), partition.partition())
        })
    }

    /// Moves a partition, unless it has been moved or given up since `ticket` was issued.
    pub(crate) fn seek(&mut self, ticket: Ticket, position: Position) {
        let slot = self
            .slots
            .delivering(ticket)
            .filter(|slot| slot.tenure == Tenure::Owned);
        if let Some(slot) = slot {
            slot.seek(position, &mut self.budget);
            self.exhausted = false;
            self.signals.changed = true;
            self.wake_driver();
            self.memory_freed();
        }
    }

    pub(super) fn is_paused(&self, partition: &TopicPartition) -> bool {
        self.pause_all != self.pause_exceptions.contains(partition)
    }

    /// Pauses or resumes one partition, or all of them.
    pub(crate) fn set_paused(&mut self, partition: Option<&TopicPartition>, paused: bool) {
        let affected = match partition {
            Some(partition) => {
                match paused == self.pause_all {
                    true => self.pause_exceptions.remove(partition),
                    false => self.pause_exceptions.insert(partition.clone()),
                };
                self.slots
                    .named(partition)
                    .map(|slot| slot.id)
                    .into_iter()
                    .collect()
            }
            None => {
                self.pause_all = paused;
                self.pause_exceptions.clear();
                self.slots.ids(|_| true)
            }
        };
        for id in affected {
            if let Some(slot) = self.slots.get(id) {
                slot.paused = paused;
            }
            self.offer(id);
        }
        self.signals.changed = true;
        self.wake_driver();
    }

    pub(crate) fn set_stall(&mut self, stall: Option<Stall>) {
        self.stall = stall;
        if self.stall.is_some() {
            self.wake_receiver();
        }
    }

    pub(crate) fn set_exhausted(&mut self, exhausted: bool) {
        if std::mem::replace(&mut self.exhausted, exhausted) != exhausted {
            self.wake_receiver();
        }
    }

    /// Begins the shutdown, or brings its deadline forward.
    pub(crate) fn shut_down(&mut self, deadline: Instant) {
        self.shutdown_by = Some(
            self.shutdown_by
                .map_or(deadline, |known| known.min(deadline)),
        );
        self.signals.changed = true;
        self.wake_driver();
        self.wake_receiver();
    }

    pub(crate) fn shutdown_by(&self) -> Option<Instant> {
        self.shutdown_by
    }

    /// Nobody will receive again, so a handover need not wait for that.
    pub(crate) fn receiver_left(&mut self) {
        self.receiver_gone = true;
        self.wake_driver();
    }

    /// How the consumer ended, once it has.
    pub(crate) fn end(&self) -> Option<&Result<()>> {
        self.end.as_ref()
    }

    /// Ends the consumer. Dropping the slots also breaks their cycle of references to the inbox.
    pub(crate) fn finish(&mut self, result: Result<()>) {
        self.end.get_or_insert(result);
        for id in self.slots.ids(|_| true) {
            self.remove(id);
        }
        self.commit_requests.clear();
        self.notices.clear();
        self.signals.changed = true;
        self.wake_receiver();
    }
}
