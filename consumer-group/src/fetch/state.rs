//! What only the driver knows of one partition: whom it asks, and what has gone wrong.
//!
//! A partition has at most one request. Whenever that request is replaced by another, the position
//! begins a new generation, so the answer to the old one cannot cross the answer to the new.

use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Broker, OngoingError, RetryState, View};
use steady_kafka_client::{Error, ProblemKind, TopicPartition};
use steady_kafka_protocol::{BrokerId, LeaderEpoch};
use tokio::time::Instant;

use super::lookup::{Lookup, Question};
use super::session::{FetchTicket, Wanted};
use crate::buffer::{AssignedPartition, FetchNeed};

/// How long to read from a follower before asking the leader again.
const FOLLOWER_LEASE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request {
    Lookup { leader: BrokerId, since: Instant },
    Fetch(BrokerId),
}

/// What is to be done for a partition.
pub(super) enum Step<'a> {
    Fetch(&'a Broker, Wanted),
    LookUp(&'a Broker, Lookup),
    RefreshMetadata,
}

/// What keeps a partition from being fetched.
struct Setback {
    retry: RetryState,
    /// Until when it is not fetched, because its next batch seems too large for a quota.
    set_aside_until: Option<Instant>,
}

pub(super) struct FetchState {
    name: TopicPartition,
    /// The generation of the position that the rest of this is about.
    ticket: FetchTicket,
    /// The latest request, whose answer may still be on its way.
    last_request: Option<Request>,
    /// Whether that is still the partition's request.
    is_requested: bool,
    setback: Option<Box<Setback>>,
    /// Spreads the back-offs of the partitions.
    seed: u16,
    /// A replica that the leader said to read from (KIP-392), and until when.
    follower: Option<Box<(BrokerId, Instant)>>,
    /// The leader epoch under which the log is known to still lead up to the position (KIP-320).
    validated_for: LeaderEpoch,
    /// The size of the next batch if a fragment showed it, or else of the last.
    batch_size: u32,
    /// See [`Wanted::last_turn`].
    last_turn: u64,
}

impl FetchState {
    pub(super) fn new(partition: &AssignedPartition, seed: u64) -> Self {
        Self {
            name: partition.name().clone(),
            ticket: FetchTicket::of(partition),
            last_request: None,
            is_requested: false,
            setback: None,
            seed: seed as u16,
            follower: None,
            validated_for: LeaderEpoch::NONE,
            batch_size: 0,
            last_turn: 0,
        }
    }

    pub(super) fn name(&self) -> &TopicPartition {
        &self.name
    }

    pub(super) fn ticket(&self) -> FetchTicket {
        self.ticket
    }

    pub(super) fn request(&self) -> Option<Request> {
        self.last_request.filter(|_| self.is_requested)
    }

    /// The broker in whose fetch session the partition is.
    pub(super) fn fetches_from(&self) -> Option<BrokerId> {
        match self.request()? {
            Request::Fetch(broker) => Some(broker),
            Request::Lookup { .. } => None,
        }
    }

    pub(super) fn reads_from_a_follower(&self) -> bool {
        self.follower.is_some()
    }

    pub(super) fn error(&self) -> Option<&OngoingError> {
        self.setback.as_ref()?.retry.ongoing()
    }

    /// When a follower's lease or a wait ends.
    pub(super) fn next_timeout(&self) -> Option<Instant> {
        let lease = self.follower.as_deref().map(|&(_, until)| until);
        let setback = self.setback.as_ref();
        lease.or(setback.and_then(|it| it.set_aside_until.or(it.retry.retry_at())))
    }

    /// Chooses the partition's request, and returns what is to be done for it, if anything is new.
    pub(super) fn route<'a>(
        &mut self,
        partition: &mut AssignedPartition,
        view: &'a View,
        now: Instant,
    ) -> Option<Step<'a>> {
        if self.ticket != FetchTicket::of(partition) {
            self.ticket = FetchTicket::of(partition);
            self.follower = None;
            if let Some(setback) = &mut self.setback {
                setback.set_aside_until = None;
            }
            self.handle_lookup(Some(LeaderEpoch::NONE));
        }
        let (need, earlier) = (partition.fetch_need(), self.request());
        let mut step = self.choose(partition, view, now);
        let request = match (&step, earlier) {
            (Some(Step::Fetch(broker, _)), _) => Some(Request::Fetch(broker.id)),
            (Some(Step::LookUp(broker, _)), Some(Request::Lookup { leader, .. }))
                if leader == broker.id =>
            {
                step = None;
                earlier
            }
            (Some(Step::LookUp(broker, _)), _) => Some(Request::Lookup {
                leader: broker.id,
                since: now,
            }),
            _ => None,
        };
        self.is_requested = request.is_some();
        // A partition that is only full still takes the reply that is on its way.
        if (request.is_some() || need != FetchNeed::RecordsLater)
            && let Some(last) = std::mem::replace(&mut self.last_request, request)
            && Some(last) != request
        {
            partition.position.cancel_requests();
            self.ticket = FetchTicket::of(partition);
        }
        if let Some(
            Step::Fetch(_, Wanted { ticket, .. }) | Step::LookUp(_, Lookup { ticket, .. }),
        ) = &mut step
        {
            *ticket = self.ticket;
        }
        step
    }

    fn choose<'a>(
        &mut self,
        partition: &AssignedPartition,
        view: &'a View,
        now: Instant,
    ) -> Option<Step<'a>> {
        let (need, position, ticket) = (partition.fetch_need(), &partition.position, self.ticket);
        if need == FetchNeed::Nothing {
            self.handle_success();
            return None;
        }
        let (leader, leader_epoch) = match view.leader(self.name.topic(), self.name.partition()) {
            Ok((leader, found)) => (leader, found.epoch),
            Err(error) => {
                self.setback().retry.note(error, now);
                return Some(Step::RefreshMetadata);
            }
        };
        let unconfirmed = Some(leader_epoch).filter(|&epoch| epoch != self.validated_for);
        let question = Question::before_fetching(position, unconfirmed);
        if need == FetchNeed::RecordsLater && question.is_none() {
            self.handle_success();
            return None;
        }
        if let Some(setback) = &mut self.setback {
            setback.set_aside_until.take_if(|until| *until <= now);
            if !setback.retry.is_due(now) || setback.set_aside_until.is_some() {
                return None;
            }
        }
        if let Some(question) = question {
            let partition = self.name.clone();
            return Some(Step::LookUp(
                leader,
                Lookup {
                    ticket,
                    partition,
                    leader_epoch,
                    question,
                },
            ));
        }
        self.follower.take_if(|lease| lease.1 <= now);
        let follower = (self.follower.as_deref()).and_then(|(id, _)| view.brokers.get(id));
        let wanted = Wanted {
            ticket,
            topic_id: position.topic.id,
            offset: position.at()?.offset,
            leader_epoch,
            is_behind: !position.is_caught_up(),
            needs_end: !position.is_end_current(),
            batch_size: self.batch_size,
            last_turn: self.last_turn,
        };
        Some(Step::Fetch(follower.unwrap_or(leader), wanted))
    }

    /// The look-up has ended. If the leader has confirmed the position, that is its epoch.
    pub(super) fn handle_lookup(&mut self, validated_for: Option<LeaderEpoch>) {
        self.is_requested = self.fetches_from().is_some();
        self.validated_for = validated_for.unwrap_or(self.validated_for);
    }

    /// A reply has brought a batch.
    pub(super) fn handle_records(&mut self, batch_size: usize, turn: u64) {
        self.handle_batch_size(batch_size);
        self.last_turn = turn;
        self.handle_success();
    }

    pub(super) fn handle_batch_size(&mut self, batch_size: usize) {
        self.batch_size = batch_size.try_into().unwrap_or(u32::MAX);
    }

    /// The leader has said to read from `replica`.
    pub(super) fn handle_redirect(&mut self, replica: BrokerId, now: Instant) {
        self.follower = Some(Box::new((replica, now + FOLLOWER_LEASE)));
    }

    pub(super) fn handle_success(&mut self) {
        self.setback.take_if(|setback| {
            setback.retry.succeed();
            setback.set_aside_until.is_none()
        });
    }

    fn setback(&mut self) -> &mut Setback {
        self.setback.get_or_insert_with(|| {
            let seed = u64::from(self.ticket.generation) << u16::BITS | u64::from(self.seed);
            Box::new(Setback {
                retry: RetryState::new(seed),
                set_aside_until: None,
            })
        })
    }

    /// A request for this partition has failed. It backs off, and then asks the leader again.
    pub(super) fn handle_failure(&mut self, error: Error, now: Instant) {
        self.note_error(error, now);
        self.setback().retry.back_off(now);
    }

    /// Its broker has refused a fetch for a quota, and so is no longer unreachable.
    pub(super) fn handle_refusal(&mut self) {
        let kind = self.error().map(|ongoing| ProblemKind::of(&ongoing.error));
        if kind == Some(ProblemKind::BrokerUnreachable) {
            self.handle_success();
        }
    }

    /// Leaves the quota to the broker's other partitions for a while.
    pub(super) fn set_aside(&mut self, throttle: Error, now: Instant, until: Instant) {
        let name = &self.name;
        let error = throttle.context(format_args!(
            "the next batch of {name} may be too large to fetch"
        ));
        self.note_error(error.with_partition(name.topic(), name.partition()), now);
        self.setback().set_aside_until = Some(until);
    }

    /// Its broker has been failing or silent since `since`, and backs off by itself.
    pub(super) fn note_error(&mut self, error: Error, since: Instant) {
        self.setback().retry.note(error, since);
        self.follower = None;
    }
}
