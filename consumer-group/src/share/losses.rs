//! The acknowledgements that did not get through, and the records that the broker has discarded.

use std::collections::BTreeMap;
use std::sync::Arc;

use steady_kafka_client::internal::{Annotate, Finding, OngoingError};
use steady_kafka_client::{Error, ErrorKind, Outcome, ProblemKind, Result};
use steady_kafka_protocol::TopicId;
use tokio::time::Instant;

use super::ack::AckRange;
use super::acquired::AcquiredRecords;
use super::{PROBLEM_MEMORY, PartitionId, RecordId};
use crate::TopicPartition;

/// Finished records that will be delivered again, and unfinished ones that never will be. Each is
/// returned by one call of [`report`](Self::report).
#[derive(Debug, Default)]
pub(super) struct Losses {
    /// The names of every topic that was ever assigned.
    names: BTreeMap<TopicId, Arc<str>>,
    /// The first failure that nobody has been told of, and how many records they all concern.
    unreported: Option<(Error, i64)>,
    /// Losses with no success since, and when the last was.
    ongoing: Option<(OngoingError, Instant)>,
    /// The first discarded record that no caller has been told of, and how many there are.
    unreported_discards: Option<(Error, u64)>,
    /// The latest discards, and when the last was. No success makes up for them.
    discards: Option<(OngoingError, Instant)>,
}

impl Losses {
    pub fn learn_names(&mut self, names: BTreeMap<TopicId, Arc<str>>) {
        self.names.extend(names);
    }

    pub fn name(&self, (id, index): PartitionId) -> TopicPartition {
        let name = self.names.get(&id).cloned();
        TopicPartition::new(name.unwrap_or_else(|| id.to_string().into()), index)
    }

    /// An error about one record. `what` follows the record's name.
    pub fn about(&self, (partition, offset): RecordId, kind: ErrorKind, what: &str) -> Error {
        let at = self.name(partition);
        Error::new(kind, format!("{at} offset {offset} {what}"))
            .with_partition(at.topic(), at.partition())
    }

    /// Logs each record that `records` has handed back on what may be its last delivery.
    pub fn collect_discards(&mut self, records: &mut AcquiredRecords, now: Instant) {
        let limit = records.policy().delivery_limit;
        for (id @ (partition, offset), delivery_count) in records.take_discarded() {
            if !limit.is_reached(delivery_count) {
                tracing::warn!(
                    "{} offset {offset} is handed back after {delivery_count} deliveries, and the \
                     group discards it if that is its limit ({limit})",
                    self.name(partition),
                );
                continue;
            }
            let what = format!(
                "has used its last delivery unfinished ({limit}), so the group discards it"
            );
            let error = self.about(id, ErrorKind::Discarded, &what);
            tracing::error!(
                target: "steady_kafka::consumer",
                event = "record_discarded",
                topic = error.topic(),
                partition = error.partition(),
                offset,
                "{error}",
            );
            self.unreported_discards.get_or_insert((error.clone(), 0)).1 += 1;
            let earlier = recent(&self.discards, now).cloned();
            self.discards = Some((OngoingError::after(earlier, error, now), now));
        }
    }

    pub fn confirmed(&mut self, acks: &[AckRange]) {
        if acks.iter().any(|ack| ack.ack_type.is_final()) {
            self.ongoing = None;
        }
    }

    pub fn failed(&mut self, acks: &[AckRange], cause: &Error, now: Instant) {
        let mut lost = acks.iter().filter(|ack| ack.ack_type.is_final()).peekable();
        let Some(first) = lost.peek() else { return };
        let (at, offset) = (self.name(first.partition), first.first);
        let error = (cause.clone().with_partition(at.topic(), at.partition())).context(
            format_args!("the acknowledgement of {at} offset {offset} failed"),
        );
        let (known, count) = self.unreported.get_or_insert((error.clone(), 0));
        *count += lost.map(|ack| ack.last - ack.first + 1).sum::<i64>();
        if cause.outcome() == Outcome::Unknown {
            *known = known.clone().with_outcome(Outcome::Unknown);
        }
        self.note(error, now);
    }

    pub fn locks_gone(&mut self, acks: &[AckRange], undelivered: usize, now: Instant) {
        const ADVICE: &str = "If that recurs, raise the group's share.record.lock.duration.ms";
        let timeout = |message: String| Error::new(ErrorKind::Timeout, message).advice(ADVICE);
        if undelivered > 0 {
            let what = format!("the locks of {undelivered} records ran out before their delivery");
            self.note(timeout(what), now);
        }
        if !acks.is_empty() {
            let why = "its lock had run out, or had ended with the connection to its broker";
            self.failed(acks, &timeout(why.into()), now);
        }
    }

    fn note(&mut self, error: Error, now: Instant) {
        let earlier = self.ongoing.take().map(|(ongoing, _)| ongoing);
        self.ongoing = Some((OngoingError::after(earlier, error, now), now));
    }

    /// The losses that are still a problem.
    pub fn findings(&self, now: Instant) -> impl Iterator<Item = Finding> {
        let failed = recent(&self.ongoing, now).map(|it| it.finding(ProblemKind::CommitFailing));
        let discarded =
            recent(&self.discards, now).map(|it| it.finding(ProblemKind::RecordDiscarded));
        failed.into_iter().chain(discarded)
    }

    /// The discards and failures since this was last called.
    pub fn report(&mut self) -> Result<()> {
        let discards = match self.unreported_discards.take() {
            None => return self.report_failures(),
            Some((first, 1)) => first,
            Some((first, count)) => first.context(format_args!(
                "{count} records are discarded, and the log names each. The first"
            )),
        };
        Err(match self.report_failures() {
            Ok(()) => discards,
            Err(also) => {
                (discards.with_outcome(also.outcome())).advice(format_args!("Also, {also}"))
            }
        })
    }

    /// The acknowledgements that have failed since this was last called.
    pub fn report_failures(&mut self) -> Result<()> {
        match self.unreported.take() {
            None => Ok(()),
            Some((first, 1)) => Err(first.context("a finished record may be delivered again")),
            Some((first, count)) => Err(first.context(format_args!(
                "{count} finished records may be delivered again. The first"
            ))),
        }
    }
}

fn recent(losses: &Option<(OngoingError, Instant)>, now: Instant) -> Option<&OngoingError> {
    let (ongoing, last) = losses.as_ref()?;
    (now < *last + PROBLEM_MEMORY).then_some(ongoing)
}
