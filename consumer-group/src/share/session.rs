//! The share session with one broker: which request is next, and what its reply means.
//!
//! A session has one request in flight and lives on one connection. When either ends, the broker
//! takes back every record that was acquired through it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Backoff, Broker, RequestError, broker_error};
use steady_kafka_client::{Error, ErrorKind, Outcome, Result};
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::share_acknowledge::{
    AcknowledgementBatch, RequestPartition, RequestTopic,
};
use steady_kafka_protocol::messages::share_fetch::ForgottenTopic;
use steady_kafka_protocol::messages::{
    ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareFetchRequest, ShareFetchResponse,
};
use tokio::time::Instant;

use super::Part;
use super::ack::{Ack, Verdict};
use super::ledger::{Ledger, Renewal};
use super::losses::Losses;
use super::shelf::Shelf;
use crate::TopicPartition;
use crate::support::OngoingError;

/// The first version that renews locks (KIP-1222) and keeps to a record limit (KIP-1206).
const FIRST_WITH_RENEWAL: i16 = 2;
const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;

/// What a session wants done.
#[derive(Debug)]
pub(super) enum Call {
    /// Opens a new connection.
    Connect(Broker),
    Fetch(ShareFetchRequest, i16),
    Acknowledge(ShareAcknowledgeRequest, i16),
}

#[derive(Debug)]
pub(super) enum Reply {
    /// With the version to speak.
    Connected(i16),
    Fetched(ShareFetchResponse),
    Acknowledged(ShareAcknowledgeResponse),
}

#[derive(Debug)]
struct InFlight {
    sent: Instant,
    acks: Vec<Ack>,
    oldest_verdict: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct Session {
    pub broker: Broker,
    /// The assigned partitions that this broker leads.
    pub wanted: BTreeMap<Part, TopicPartition>,
    pub ledger: Ledger,
    /// Why the last request failed as a whole.
    pub trouble: Option<OngoingError>,
    pub failing: BTreeMap<Part, OngoingError>,
    /// When a fetch last went through for some partition.
    pub worked_at: Option<Instant>,
    /// `None` without a connection.
    version: Option<i16>,
    epoch: i32,
    /// The partitions that the broker has in the session.
    registered: BTreeMap<Part, TopicPartition>,
    in_flight: Option<InFlight>,
    /// Set after verdicts, so that a steady flow of them does not keep fetches out.
    fetch_is_next: bool,
    backoff: Backoff,
    fetch_after: Instant,
}

impl Session {
    pub fn new(broker: Broker, ledger: Ledger, seed: u64, now: Instant) -> Self {
        Self {
            broker,
            wanted: BTreeMap::new(),
            ledger,
            trouble: None,
            failing: BTreeMap::new(),
            worked_at: None,
            version: None,
            epoch: OPENING_EPOCH,
            registered: BTreeMap::new(),
            in_flight: None,
            fetch_is_next: false,
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(2), seed),
            fetch_after: now,
        }
    }

    /// Whether nothing is left of it, here or on the broker.
    pub fn is_over(&self) -> bool {
        self.in_flight.is_none() && self.epoch == OPENING_EPOCH && self.ledger.is_empty()
    }

    /// Whether the broker has yet to answer a verdict that was given by `time`.
    pub fn owes_answer_from(&self, time: Instant) -> bool {
        let sent = self.in_flight.as_ref().and_then(|f| f.oldest_verdict);
        (sent.into_iter().chain(self.ledger.oldest_verdict())).any(|given| given <= time)
    }

    /// The next request. `fetch` has the limits of a fetch, if records are wanted.
    pub fn poll(
        &mut self,
        fetch: Option<&ShareFetchRequest>,
        losses: &mut Losses,
        now: Instant,
    ) -> Option<Call> {
        if self.in_flight.is_some() {
            return None;
        }
        let (lost, undelivered) = self.ledger.sweep(now);
        losses.locks_gone(&lost, undelivered, now);

        let paused = self.ledger.paused(now);
        let is_any_fetchable = self.wanted.keys().any(|part| !paused.contains(part));
        let fetch = fetch.filter(|_| is_any_fetchable && now >= self.fetch_after);
        let mut in_flight = InFlight {
            sent: now,
            acks: Vec::new(),
            oldest_verdict: None,
        };
        let Some(version) = self.version else {
            self.in_flight = fetch.and(Some(in_flight));
            return fetch.map(|_| Call::Connect(self.broker.clone()));
        };
        // Renewals travel alone, so that a refusal takes no verdict with it.
        if version >= FIRST_WITH_RENEWAL {
            in_flight.acks = self.ledger.renewals(now);
        }
        if in_flight.acks.is_empty() && (fetch.is_none() || !self.fetch_is_next) {
            in_flight.oldest_verdict = self.ledger.oldest_verdict();
            in_flight.acks = self.ledger.collect_verdicts();
        }
        let call = if !in_flight.acks.is_empty() {
            Call::Acknowledge(self.acknowledgement(&in_flight.acks), version)
        } else if let Some(limits) = fetch {
            Call::Fetch(self.fetch(limits, &paused), version)
        } else if self.wanted.is_empty() && self.ledger.is_empty() && self.epoch != OPENING_EPOCH {
            self.epoch = CLOSING_EPOCH;
            Call::Acknowledge(self.acknowledgement(&[]), version)
        } else {
            return None;
        };
        self.fetch_is_next = in_flight.oldest_verdict.is_some();
        self.in_flight = Some(in_flight);
        Some(call)
    }

    fn fetch(&mut self, limits: &ShareFetchRequest, paused: &BTreeSet<Part>) -> ShareFetchRequest {
        let before = std::mem::replace(&mut self.registered, self.wanted.clone());
        self.registered.retain(|part, _| !paused.contains(part));
        let gone: Vec<_> = (before.keys().filter(|p| !self.registered.contains_key(p))).collect();
        let forgotten = gone.chunk_by(|a, b| a.0 == b.0).map(|run| ForgottenTopic {
            topic_id: run[0].0,
            partitions: run.iter().map(|part| part.1).collect(),
        });
        // Verdicts and renewals wait behind a long poll.
        let longest_wait = (self.ledger.lock_term / 4).as_millis() as i32;
        ShareFetchRequest {
            share_session_epoch: self.epoch,
            max_wait_ms: limits.max_wait_ms.min(longest_wait),
            topics: topics(self.registered.keys().map(|&part| (part, Vec::new()))),
            forgotten_topics_data: forgotten.collect(),
            ..limits.clone()
        }
    }

    fn acknowledgement(&self, acks: &[Ack]) -> ShareAcknowledgeRequest {
        let batch = |ack: &Ack| AcknowledgementBatch {
            first_offset: ack.first,
            last_offset: ack.last,
            acknowledge_types: vec![ack.verdict as i8],
        };
        let by_partition = acks.chunk_by(|a, b| a.part == b.part);
        ShareAcknowledgeRequest {
            share_session_epoch: self.epoch,
            is_renew_ack: acks.iter().any(|ack| ack.verdict == Verdict::Renew),
            topics: topics(by_partition.map(|run| (run[0].part, run.iter().map(batch).collect()))),
            ..Default::default()
        }
    }

    /// Returns whether the view of the cluster may be out of date. An error is fatal.
    pub fn handle(
        &mut self,
        reply: Result<Reply, RequestError>,
        shelf: &Shelf,
        losses: &mut Losses,
        now: Instant,
    ) -> Result<bool> {
        let Some(InFlight { sent, acks, .. }) = self.in_flight.take() else {
            return Ok(false);
        };
        let (code, message, lock_term_ms) = match &reply {
            Ok(Reply::Fetched(r)) => (
                r.error_code,
                &r.error_message,
                r.acquisition_lock_timeout_ms,
            ),
            Ok(Reply::Acknowledged(r)) => (
                r.error_code,
                &r.error_message,
                r.acquisition_lock_timeout_ms,
            ),
            _ => (ErrorCode::NONE, &None, 0),
        };
        if let Ok(millis @ 1..) = u64::try_from(lock_term_ms) {
            self.ledger.lock_term = Duration::from_millis(millis);
        }
        let refused = refusal(code, message).map_err(|error| self.locate(error).into());
        let stale = match refused.and(reply) {
            Err(failure) => return self.fail(failure, &acks, losses, now).map(|()| true),
            Ok(Reply::Connected(version)) => {
                self.version = Some(version);
                return Ok(false);
            }
            Ok(Reply::Fetched(reply)) => self.fetched(reply, shelf, sent, now),
            Ok(Reply::Acknowledged(reply)) => {
                Ok(self.acknowledged(&reply, &acks, losses, sent, now))
            }
        };
        // After the closing epoch comes the opening one, and after the highest comes 1.
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        self.trouble = None;
        stale
    }

    fn fetched(
        &mut self,
        reply: ShareFetchResponse,
        shelf: &Shelf,
        sent: Instant,
        now: Instant,
    ) -> Result<bool> {
        let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
        let size = partitions.map(|partition| partition.records.len()).sum();
        let charge = shelf.charge(size, None);
        let mut failed_before = std::mem::take(&mut self.failing);
        for topic in reply.responses {
            for reply in topic.partitions {
                let part = (topic.topic_id, reply.partition_index);
                let Some(name) = self.registered.get(&part) else {
                    continue;
                };
                match refusal(reply.error_code, &reply.error_message) {
                    Ok(()) => self.ledger.acquire((part, name), reply, &charge, sent)?,
                    Err(error) => {
                        let error = self.locate(error).context(name);
                        let error = error.with_partition(name.topic(), name.partition());
                        let trouble = OngoingError::after(failed_before.remove(&part), error, now);
                        self.failing.insert(part, trouble);
                    }
                }
            }
        }
        if self.failing.len() < self.registered.len() {
            self.worked_at = Some(now);
        }
        // A broker does not wait for records when it has an error to tell.
        if self.failing.is_empty() || size > 0 {
            self.backoff.reset();
        } else {
            self.fetch_after = now + self.backoff.next_delay();
        }
        Ok(!self.failing.is_empty())
    }

    fn acknowledged(
        &mut self,
        reply: &ShareAcknowledgeResponse,
        acks: &[Ack],
        losses: &mut Losses,
        sent: Instant,
        now: Instant,
    ) -> bool {
        let results: BTreeMap<_, _> = (reply.responses.iter())
            .flat_map(|t| {
                t.partitions
                    .iter()
                    .map(|p| ((t.topic_id, p.partition_index), p))
            })
            .collect();
        let mut any_failed = false;
        for run in acks.chunk_by(|a, b| a.part == b.part) {
            let result = match results.get(&run[0].part) {
                Some(result) => refusal(result.error_code, &result.error_message),
                None => Err(
                    Error::new(ErrorKind::Protocol, "its reply leaves the partition out")
                        .with_outcome(Outcome::Unknown),
                ),
            };
            let renewal = match result.as_ref().map_err(|e| e.code().map(ErrorCode)) {
                Ok(()) => Renewal::Granted(sent),
                Err(Some(
                    ErrorCode::NOT_LEADER_OR_FOLLOWER
                    | ErrorCode::FENCED_LEADER_EPOCH
                    | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                    | ErrorCode::UNKNOWN_TOPIC_ID,
                )) => Renewal::NotLeader,
                Err(_) => Renewal::Refused,
            };
            for ack in run.iter().filter(|ack| ack.verdict == Verdict::Renew) {
                self.ledger.renewed(ack, renewal);
            }
            match result {
                Ok(()) => losses.confirmed(run),
                Err(error) => {
                    losses.failed(run, &self.locate(error), now);
                    any_failed = true;
                }
            }
        }
        any_failed
    }

    fn fail(
        &mut self,
        RequestError { error, written }: RequestError,
        acks: &[Ack],
        losses: &mut Losses,
        now: Instant,
    ) -> Result<()> {
        let outcome = if written {
            Outcome::Unknown
        } else {
            Outcome::NotStored
        };
        losses.failed(acks, &error.clone().with_outcome(outcome), now);
        self.ledger.lose_all_locks();
        self.registered.clear();
        (self.version, self.epoch) = (None, OPENING_EPOCH);
        self.fetch_after = now + self.backoff.next_delay();
        if error.is_fatal() {
            return Err(error);
        }
        OngoingError::note(&mut self.trouble, error, now);
        Ok(())
    }

    /// Counts every verdict that has no answer as lost.
    pub fn abandon(&mut self, cause: &Error, losses: &mut Losses, now: Instant) {
        if let Some(InFlight { acks, .. }) = self.in_flight.take() {
            losses.failed(&acks, &cause.clone().with_outcome(Outcome::Unknown), now);
        }
        self.ledger.hand_back_all();
        losses.collect_discards(&mut self.ledger, now);
        losses.failed(&self.ledger.collect_verdicts(), cause, now);
    }

    fn locate(&self, error: Error) -> Error {
        error.context(&self.broker).with_broker(self.broker.id)
    }
}

/// The error for a code and the broker's own words on it, if there is one.
pub(super) fn refusal(code: ErrorCode, message: &Option<String>) -> Result<()> {
    match (code, message.as_deref()) {
        (ErrorCode::NONE, _) => Ok(()),
        (_, None | Some("")) => Err(broker_error(code)),
        (_, Some(words)) => Err(broker_error(code).advice(format_args!("It says {words:?}"))),
    }
}

fn topics(parts: impl Iterator<Item = (Part, Vec<AcknowledgementBatch>)>) -> Vec<RequestTopic> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for ((topic_id, partition_index), acknowledgement_batches) in parts {
        topics.entry(topic_id).or_default().push(RequestPartition {
            partition_index,
            acknowledgement_batches,
        });
    }
    let topic = |(topic_id, partitions)| RequestTopic {
        topic_id,
        partitions,
    };
    topics.into_iter().map(topic).collect()
}
