//! The share session with one broker: which request is next, and what its reply means.
//!
//! A session has one request in flight and lives on one connection. When either ends, the broker
//! takes back every record that was acquired through it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use steady_kafka_client::internal::{
    Annotate, Broker, Finding, OngoingError, RequestError, RetryState, by_topic, left_out,
};
use steady_kafka_client::{Error, ErrorKind, Outcome, ProblemKind, Result};
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::share_acknowledge::{
    AcknowledgementBatch, RequestPartition, RequestTopic,
};
use steady_kafka_protocol::messages::share_fetch::ForgottenTopic;
use steady_kafka_protocol::messages::{
    FetchRequest, ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareFetchRequest,
};
use tokio::time::Instant;

use super::PartitionId;
use super::ack::{AckRange, AckType, explain_refusal, extend_runs, is_not_leader};
use super::acquired::{AcquiredRecords, Renewal};
use super::batch::{VerifiedFetch, check};
use super::losses::Losses;
use super::memory::{FetchAllowance, MemoryBudget};
use super::pace::QuotaPace;
use super::record::acquired;
use super::stable_log::TransactionOutcomes;
use super::transactions::{Assigned, TransactionCheck};
use crate::TopicPartition;

/// The first version that renews locks (KIP-1222) and keeps to a record limit (KIP-1206).
const FIRST_WITH_RENEWAL: i16 = 2;
const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;

/// What a session wants done.
#[derive(Debug)]
pub(super) enum SessionRequest {
    /// Opens a new connection.
    Connect(Broker),
    Fetch(ShareFetchRequest, i16),
    Acknowledge(ShareAcknowledgeRequest, i16),
    /// An ordinary Fetch, which shows how the transactions of acquired records have ended.
    CheckTransactions(FetchRequest),
    /// Closes the connection, since the session is over.
    Disconnect,
}

#[derive(Debug)]
pub(super) enum SessionReply {
    /// With the version to speak.
    Connected(i16),
    Fetched(VerifiedFetch),
    Acknowledged(ShareAcknowledgeResponse),
    CheckedTransactions(TransactionOutcomes),
}

#[derive(Debug)]
struct SentRequest {
    sent: Instant,
    acks: Vec<AckRange>,
    oldest_ack: Option<Instant>,
    /// How long a broker that has no records holds the request.
    max_wait: Duration,
    /// What the response counts as against the memory budget until it arrives.
    reserved_bytes: usize,
}

#[derive(Debug)]
pub(super) struct ShareSession {
    broker: Broker,
    /// The assigned partitions that this broker leads.
    assigned: Assigned,
    records: AcquiredRecords,
    /// The partitions that had an error in the last fetch.
    failing: BTreeMap<PartitionId, OngoingError>,
    fetched_at: Option<Instant>,
    /// `None` without a connection.
    version: Option<i16>,
    epoch: i32,
    /// The partitions that the broker has in the session.
    registered: BTreeMap<PartitionId, TopicPartition>,
    in_flight: Option<SentRequest>,
    /// Set after acknowledgements, so that a steady flow of them does not keep fetches out.
    fetch_is_next: bool,
    /// Delays fetches after a failed request, and after a fetch that brought only errors.
    retry: RetryState,
    pace: QuotaPace,
    transactions: TransactionCheck,
}

impl ShareSession {
    pub fn new(
        broker: Broker,
        records: AcquiredRecords,
        transactions: TransactionCheck,
        seed: u64,
    ) -> Self {
        Self {
            broker,
            assigned: BTreeMap::new(),
            records,
            failing: BTreeMap::new(),
            fetched_at: None,
            version: None,
            epoch: OPENING_EPOCH,
            registered: BTreeMap::new(),
            in_flight: None,
            fetch_is_next: false,
            retry: RetryState::new(seed),
            pace: QuotaPace::default(),
            transactions,
        }
    }

    pub fn records(&self) -> &AcquiredRecords {
        &self.records
    }

    pub fn records_mut(&mut self) -> &mut AcquiredRecords {
        &mut self.records
    }

    /// The memory that is set aside for the response to the request in flight.
    pub fn reserved_bytes(&self) -> usize {
        self.in_flight.as_ref().map_or(0, |it| it.reserved_bytes)
    }

    pub fn assign(&mut self, broker: Broker, partitions: Assigned) {
        (self.broker, self.assigned) = (broker, partitions);
    }

    /// Stops fetching. The session closes once its records are acknowledged.
    pub fn unassign(&mut self) {
        self.assigned.clear();
    }

    /// When a fetch last succeeded for some partition.
    pub fn fetched_at(&self) -> Option<Instant> {
        self.fetched_at
    }

    /// The errors that keep assigned partitions from being fetched.
    pub fn errors(&self) -> impl Iterator<Item = &OngoingError> {
        let errors = self.failing.values().chain(self.retry.ongoing());
        (errors.filter(|_| !self.assigned.is_empty())).chain(self.transactions.error(&self.records))
    }

    /// The problem of a session that fetches less than it could, because of a quota.
    pub fn throttle(&self, now: Instant) -> Option<Finding> {
        let since = self.pace.limited_since(now)?;
        let message =
            "it has withheld a reply because of a quota, so this member fetches more slowly";
        Some(Finding {
            kind: ProblemKind::Throttled,
            cause: self.locate(Error::new(ErrorKind::Stalled, message)),
            since,
        })
    }

    /// Whether nothing is left of the session, here or on the broker.
    pub fn is_over(&self) -> bool {
        let is_closed = self.in_flight.is_none() && self.epoch == OPENING_EPOCH;
        is_closed && self.assigned.is_empty() && self.records.iter().len() == 0
    }

    /// Whether the broker has yet to answer an acknowledgement that was given by `time`.
    pub fn owes_answer_from(&self, time: Instant) -> bool {
        let sent = self.in_flight.as_ref().and_then(|f| f.oldest_ack);
        (sent.into_iter().chain(self.oldest_ack())).any(|given| given <= time)
    }

    /// When the earliest unsent acknowledgement was given.
    fn oldest_ack(&self) -> Option<Instant> {
        let settled = self.records.iter().filter(|(_, it)| it.is_settled());
        settled.map(|(_, it)| it.since).min()
    }

    /// Every renewable lock, once any of them has run for a third of its duration.
    fn renewals(&self, now: Instant) -> Vec<AckRange> {
        let (policy, mut acks) = (self.records.policy(), Vec::new());
        let renewable = (self.records.iter()).filter(|(_, it)| it.is_renewable(policy, now));
        if (renewable.clone()).any(|(_, it)| it.lock.has_run_for(policy.lock_duration / 3, now)) {
            renewable.for_each(|(id, _)| extend_runs(&mut acks, id, id.1, AckType::Renew));
        }
        acks
    }

    /// The next request. `fetch` has the limits of a fetch, if the member wants records.
    /// `allowance` is `None` while the memory budget has no room for another response.
    pub fn poll_request(
        &mut self,
        fetch: Option<&ShareFetchRequest>,
        allowance: Option<FetchAllowance>,
        losses: &mut Losses,
        now: Instant,
    ) -> Option<SessionRequest> {
        losses.collect_discards(&mut self.records, now);
        if self.in_flight.is_some() {
            return None;
        }
        let (lost, undelivered) = self.records.expire(now);
        losses.locks_gone(&lost, undelivered, now);

        let fetchable = self.fetchable(now);
        let allowance = allowance.filter(|_| self.retry.is_due(now) && self.pace.is_due(now));
        let fetch = fetch.filter(|_| !fetchable.is_empty());
        let is_check_due = self.transactions.is_due(&self.records, &self.assigned, now);
        let download = allowance.filter(|_| is_check_due || fetch.is_some());
        let mut in_flight = SentRequest {
            sent: now,
            acks: Vec::new(),
            oldest_ack: None,
            max_wait: Duration::ZERO,
            reserved_bytes: 0,
        };
        let Some(version) = self.version else {
            self.in_flight = download.and(Some(in_flight));
            return download.map(|_| SessionRequest::Connect(self.broker.clone()));
        };
        // Renewals travel alone, so that a broker which refuses them fails nothing else.
        if version >= FIRST_WITH_RENEWAL {
            in_flight.acks = self.renewals(now);
        }
        if in_flight.acks.is_empty() && (download.is_none() || !self.fetch_is_next) {
            in_flight.oldest_ack = self.oldest_ack();
            in_flight.acks = self.records.take_acks();
        }
        let call = if !in_flight.acks.is_empty() {
            SessionRequest::Acknowledge(self.acknowledgement(&in_flight.acks), version)
        } else if let Some(allowance) = download {
            in_flight.reserved_bytes = allowance.reserved_bytes;
            let max_bytes = allowance.max_bytes.min(self.pace.max_bytes(now));
            match fetch.filter(|_| !is_check_due) {
                Some(limits) => {
                    let request = self.fetch(limits, max_bytes, &fetchable, now);
                    in_flight.max_wait = millis(request.max_wait_ms);
                    SessionRequest::Fetch(request, version)
                }
                None => SessionRequest::CheckTransactions(self.transactions.request(
                    &self.records,
                    &self.assigned,
                    max_bytes,
                )),
            }
        } else if self.assigned.is_empty()
            && self.records.iter().len() == 0
            && self.epoch != OPENING_EPOCH
        {
            self.epoch = CLOSING_EPOCH;
            SessionRequest::Acknowledge(self.acknowledgement(&[]), version)
        } else {
            return None;
        };
        self.fetch_is_next = in_flight.oldest_ack.is_some();
        self.in_flight = Some(in_flight);
        Some(call)
    }

    /// The assigned partitions in which a fetch would not waste deliveries.
    fn fetchable(&self, now: Instant) -> BTreeSet<PartitionId> {
        let mut paused = self.records.paused(now);
        paused.extend(self.transactions.blocked(&self.assigned));
        let assigned = self.assigned.keys().copied();
        assigned.filter(|id| !paused.contains(id)).collect()
    }

    fn fetch(
        &mut self,
        limits: &ShareFetchRequest,
        max_bytes: i32,
        fetchable: &BTreeSet<PartitionId>,
        now: Instant,
    ) -> ShareFetchRequest {
        // Aborted records may exceed the member's record limit. Their partition is then fetched
        // alone, or the broker could fill the higher limit with the records of another.
        let aborted = (self.transactions.take_aborted_run(now))
            .filter(|run| run.count > limits.max_records && fetchable.contains(&run.partition));
        let max_records = aborted.map_or(limits.max_records, |run| run.count);
        let before = std::mem::replace(&mut self.registered, self.assigned.clone());
        self.registered.retain(|id, _| match aborted {
            Some(run) => *id == run.partition,
            None => fetchable.contains(id),
        });
        let gone = before
            .into_keys()
            .filter(|id| !self.registered.contains_key(id));
        let forgotten = (by_topic(gone).into_iter()).map(|(topic_id, partitions)| ForgottenTopic {
            topic_id,
            partitions,
        });
        // Acknowledgements and renewals cannot be sent during a long poll, so it must end in time.
        let longest_wait = (self.records.policy().lock_duration / 4).as_millis() as i32;
        let partitions = self.registered.keys().map(|&id| (id, Vec::new()));
        ShareFetchRequest {
            share_session_epoch: self.epoch,
            max_wait_ms: limits.max_wait_ms.min(longest_wait),
            max_bytes,
            max_records,
            batch_size: max_records,
            topics: topics(partitions),
            forgotten_topics_data: forgotten.collect(),
            ..limits.clone()
        }
    }

    fn acknowledgement(&self, acks: &[AckRange]) -> ShareAcknowledgeRequest {
        let batch = |ack: &AckRange| AcknowledgementBatch {
            first_offset: ack.first,
            last_offset: ack.last,
            acknowledge_types: vec![ack.ack_type as i8],
        };
        let by_partition = acks.chunk_by(|a, b| a.partition == b.partition);
        ShareAcknowledgeRequest {
            share_session_epoch: self.epoch,
            is_renew_ack: acks.iter().any(|ack| ack.ack_type == AckType::Renew),
            topics: topics(
                by_partition.map(|run| (run[0].partition, run.iter().map(batch).collect())),
            ),
            ..Default::default()
        }
    }

    /// Returns whether the view of the cluster may be out of date. An error is fatal.
    pub fn handle_reply(
        &mut self,
        reply: Result<SessionReply, RequestError>,
        memory: &MemoryBudget,
        losses: &mut Losses,
        now: Instant,
    ) -> Result<bool> {
        let Some(SentRequest {
            sent,
            acks,
            max_wait,
            ..
        }) = self.in_flight.take()
        else {
            return Ok(false);
        };
        let (code, message, lock_duration_ms) = match &reply {
            Ok(SessionReply::Fetched(VerifiedFetch { reply: r, .. })) => (
                r.error_code,
                &r.error_message,
                r.acquisition_lock_timeout_ms,
            ),
            Ok(SessionReply::Acknowledged(r)) => (
                r.error_code,
                &r.error_message,
                r.acquisition_lock_timeout_ms,
            ),
            _ => (ErrorCode::NONE, &None, 0),
        };
        if let Ok(millis @ 1..) = u64::try_from(lock_duration_ms) {
            self.records.policy_mut().lock_duration = Duration::from_millis(millis);
        }
        let refused = check(code, message).map_err(|error| self.locate(error).into());
        let stale = match refused.and(reply) {
            Err(failure) => return self.fail(failure, &acks, losses, now).map(|()| true),
            Ok(SessionReply::Connected(version)) => {
                self.version = Some(version);
                return Ok(false);
            }
            Ok(SessionReply::CheckedTransactions(outcomes)) => {
                self.checked(&outcomes, now);
                return Ok(false);
            }
            Ok(SessionReply::Fetched(reply)) => {
                let paced = self.keep_pace(&reply, now < sent + max_wait, now);
                paced.and_then(|()| self.fetched(reply, memory, sent, now))
            }
            Ok(SessionReply::Acknowledged(reply)) => {
                Ok(self.acknowledged(&reply, &acks, losses, sent, now))
            }
        };
        // After the closing epoch comes the opening one, and after the highest comes 1.
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        stale
    }

    /// Fails if going on would use up the deliveries of one record after another.
    fn keep_pace(&mut self, fetch: &VerifiedFetch, came_early: bool, now: Instant) -> Result<()> {
        let throttle = millis(fetch.reply.throttle_time_ms);
        if throttle.is_zero() || !fetch.reply.responses.is_empty() {
            self.pace.handle_reply(fetch.bytes, now);
            return Ok(());
        }
        let lock_duration = self.records.policy().lock_duration;
        (self.pace).handle_withheld(throttle, came_early, lock_duration, now);
        if !self.pace.is_shut_out() {
            return Ok(());
        }
        let message = "it keeps withholding even a single batch because of a quota, and each fetch \
                       uses up a delivery of records that never arrive";
        let error = Error::new(ErrorKind::Config, message).advice(
            "Raise consumer_byte_rate until ten seconds of it hold the largest batch, besides what \
             other clients with the same quota fetch",
        );
        Err(self.locate(error).fatal())
    }

    fn checked(&mut self, outcomes: &TransactionOutcomes, now: Instant) {
        // This Fetch draws on the same quota. It acquires nothing, so a withheld one does no harm.
        let throttle = millis(outcomes.throttle_time_ms);
        if outcomes.bytes > 0 {
            self.pace.handle_reply(outcomes.bytes, now);
        } else if !throttle.is_zero() {
            let lock_duration = self.records.policy().lock_duration;
            (self.pace).handle_withheld(throttle, false, lock_duration, now);
        }
        let locate = |error: Error| error.context(&self.broker).with_broker(self.broker.id);
        (self.transactions).handle_reply(outcomes, &mut self.records, locate, now);
        // No ShareFetch follows that could end the error of an earlier request.
        if self.fetchable(now).is_empty() {
            self.retry.succeed();
        }
    }

    fn fetched(
        &mut self,
        mut fetch: VerifiedFetch,
        memory: &MemoryBudget,
        sent: Instant,
        now: Instant,
    ) -> Result<bool> {
        let memory = memory.reserve(fetch.bytes, None);
        self.transactions.expedite();
        let checks = self.transactions.is_enabled();
        let mut failed_before = std::mem::take(&mut self.failing);
        for topic in fetch.reply.responses {
            for reply in topic.partitions {
                let partition = (topic.topic_id, reply.partition_index);
                let Some(name) = self.registered.get(&partition) else {
                    continue;
                };
                match check(reply.error_code, &reply.error_message) {
                    Ok(()) => {
                        let (ranges, known) = (reply.acquired_records, self.records.iter().len());
                        let batches = fetch.batches.remove(&partition).unwrap_or_default();
                        for (offset, record) in
                            acquired(name, ranges, batches, &memory, sent, known, checks)?
                        {
                            self.records.insert((partition, offset), record);
                        }
                    }
                    Err(error) => {
                        let error = self.locate(error).context(name);
                        let error = error.with_partition(name.topic(), name.partition());
                        let ongoing =
                            OngoingError::after(failed_before.remove(&partition), error, now);
                        self.failing.insert(partition, ongoing);
                    }
                }
            }
        }
        if self.failing.len() < self.registered.len() {
            self.fetched_at = Some(now);
        }
        // A broker answers at once when a partition has an error, so the client has to wait instead.
        match self.failing.values().next().filter(|_| fetch.bytes == 0) {
            Some(first) => self.retry.fail(first.error.clone(), now),
            None => self.retry.succeed(),
        }
        Ok(!self.failing.is_empty())
    }

    fn acknowledged(
        &mut self,
        reply: &ShareAcknowledgeResponse,
        acks: &[AckRange],
        losses: &mut Losses,
        sent: Instant,
        now: Instant,
    ) -> bool {
        let mut results = BTreeMap::new();
        for topic in &reply.responses {
            let partitions = topic.partitions.iter();
            results.extend(partitions.map(|it| ((topic.topic_id, it.partition_index), it)));
        }
        let mut any_failed = false;
        for run in acks.chunk_by(|a, b| a.partition == b.partition) {
            let result = match results.get(&run[0].partition) {
                Some(result) => check(result.error_code, &result.error_message),
                None => Err(left_out().with_outcome(Outcome::Unknown)),
            };
            let renewal = match &result {
                Ok(()) => Renewal::Granted(sent),
                Err(error) if is_not_leader(error) => Renewal::NotLeader,
                Err(_) => Renewal::Refused,
            };
            for ack in run.iter().filter(|ack| ack.ack_type == AckType::Renew) {
                self.records.renewed(ack, renewal);
            }
            match result {
                Ok(()) => losses.confirmed(run),
                Err(error) => {
                    losses.failed(run, &self.locate(explain_refusal(error)), now);
                    any_failed = true;
                }
            }
        }
        any_failed
    }

    fn fail(
        &mut self,
        RequestError { error, written }: RequestError,
        acks: &[AckRange],
        losses: &mut Losses,
        now: Instant,
    ) -> Result<()> {
        let outcome = if written {
            Outcome::Unknown
        } else {
            Outcome::NotStored
        };
        losses.failed(acks, &error.clone().with_outcome(outcome), now);
        self.records.lose_all_locks();
        self.registered.clear();
        (self.version, self.epoch) = (None, OPENING_EPOCH);

        if error.is_fatal() {
            return Err(error);
        }
        self.retry.fail(error, now);
        Ok(())
    }

    /// Counts every acknowledgement that has no answer as lost.
    pub fn abandon(&mut self, cause: &Error, losses: &mut Losses, now: Instant) {
        if let Some(SentRequest { acks, .. }) = self.in_flight.take() {
            losses.failed(&acks, &cause.clone().with_outcome(Outcome::Unknown), now);
        }
        self.records.hand_back(true);
        losses.collect_discards(&mut self.records, now);
        losses.failed(&self.records.take_acks(), cause, now);
    }

    fn locate(&self, error: Error) -> Error {
        error.context(&self.broker).with_broker(self.broker.id)
    }
}

fn millis(count: i32) -> Duration {
    Duration::from_millis(count.try_into().unwrap_or(0))
}

fn topics(
    partitions: impl Iterator<Item = (PartitionId, Vec<AcknowledgementBatch>)>,
) -> Vec<RequestTopic> {
    let partitions = partitions.map(|((topic_id, partition_index), acknowledgement_batches)| {
        let partition = RequestPartition {
            partition_index,
            acknowledgement_batches,
        };
        (topic_id, partition)
    });
    let topic = |(topic_id, partitions)| RequestTopic {
        topic_id,
        partitions,
    };
    by_topic(partitions).into_iter().map(topic).collect()
}
