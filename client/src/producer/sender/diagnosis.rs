//! Why records do not move, in words. Nothing here decides what happens to a record.

use tokio::time::Instant;

use super::router::Router;
use crate::error::{Annotate, Error, ErrorKind};
use crate::health::{Finding, ProblemKind};
use crate::net::Broker;
use crate::producer::PartitionKey;
use crate::producer::timeouts::GRACE;
use crate::producer::window::{Delay, SendWindow};

/// A look at the sender at one moment, which can change nothing.
pub(crate) struct Diagnosis<'a> {
    router: &'a Router,
    window: &'a SendWindow,
    /// Why there is no producer id, or why the transaction's coordinator fails.
    other_cause: Option<(&'a Error, ProblemKind)>,
    now: Instant,
}

impl<'a> Diagnosis<'a> {
    pub(super) fn new(
        router: &'a Router,
        window: &'a SendWindow,
        other_cause: Option<(&'a Error, ProblemKind)>,
        now: Instant,
    ) -> Self {
        Self {
            router,
            window,
            other_cause,
            now,
        }
    }

    /// Everything that keeps records from moving, some of which may only just have begun.
    pub(crate) fn findings(&self) -> Vec<Finding> {
        let brokers = self.router.brokers().iter().filter_map(|(id, queue)| {
            match self.window.broker(*id)?.delay(self.now)? {
                // This is left to the partitions, which may know a better cause.
                Delay::Silence => None,
                delay => Some(of_delay(queue.broker(), delay, self.now)),
            }
        });
        let partitions = self.router.active().iter().filter_map(|&key| {
            let partition = self.router.partition(key);
            let finding = match self.router.stalled_since(key) {
                None => return partition.missed_deadlines().or(partition.idle_finding()),
                Some(since) if self.now < since + GRACE => return partition.missed_deadlines(),
                Some(since) => self.of_stall(key, since),
            };
            // A new leader is not to blame for the time that the old one took.
            let queue = (partition.broker()).and_then(|id| self.router.brokers().get(&id));
            if finding.kind == ProblemKind::BrokerUnreachable
                && queue.is_some_and(|it| it.was_just_dialled(self.now))
            {
                return None;
            }
            // Waiting for a turn is no problem while the broker has a request to answer, or when
            // the turn is about to come, as for batches just recalled from a former leader.
            let is_idle = partition.broker().is_none_or(|id| self.window.is_idle(id));
            let is_forgotten = is_idle && !partition.is_listed();
            (finding.kind != ProblemKind::NotAdvancing || is_forgotten).then_some(finding)
        });
        brokers.chain(partitions).collect()
    }

    /// Why a record of the partition has just passed its own deadline.
    pub(super) fn of_missed_deadline(&self, key: PartitionKey) -> Finding {
        let (topic, index) = (self.router.topic(key).name(), key.partition);
        let what =
            format!("a record's deadline passed before {topic} partition {index} had confirmed it");
        let mut finding = self.of_stall(key, self.now);
        finding.cause = match finding.kind {
            ProblemKind::NotAdvancing => finding.cause.reworded(what),
            _ => finding.cause.context(what),
        };
        Finding {
            since: self.now,
            ..finding
        }
    }

    /// The most specific reason why a partition has stored nothing `since` then.
    pub(super) fn of_stall(&self, key: PartitionKey, since: Instant) -> Finding {
        let found = |kind, cause| Finding { kind, cause, since };
        let known = |error: &Error, kind| found(ProblemKind::of_or(error, kind), error.clone());
        if let Some(error) = self.router.no_leader(key) {
            return found(ProblemKind::of(&error), error);
        }
        let partition = self.router.partition(key);
        let refused = partition
            .broker_error()
            .zip(Some(ProblemKind::PartitionFailing));
        let queue = partition
            .broker()
            .and_then(|id| self.router.brokers().get(&id));
        let delay = partition
            .broker()
            .and_then(|id| self.window.broker(id)?.delay(self.now));
        match (queue, delay, refused.or(self.other_cause)) {
            (_, Some(Delay::Quota(finding)), None) => finding.clone(),
            (Some(queue), ..) if let Some(error) = queue.failure() => {
                known(error, ProblemKind::BrokerUnreachable)
            }
            (.., Some((error, kind))) => known(error, kind),
            (Some(queue), Some(delay), _) => of_delay(queue.broker(), delay, since),
            (Some(queue), ..) if queue.is_setting_up() => {
                let mut finding = of_delay(queue.broker(), Delay::Silence, since);
                if queue.features().is_none() && queue.last_stored().is_none() {
                    finding.cause =
                        (finding.cause).advice("The address is from its advertised.listeners");
                }
                finding
            }
            _ => {
                let (topic, index) = (self.router.topic(key).name(), key.partition);
                let message = format!("{topic} partition {index} is still waiting for its turn");
                let error = Error::new(ErrorKind::Timeout, message).with_partition(topic, index);
                found(ProblemKind::NotAdvancing, error)
            }
        }
    }
}

/// The problem of a broker that is late. Silence counts from `since`.
fn of_delay(broker: &Broker, delay: Delay<'_>, since: Instant) -> Finding {
    let (kind, since, message) = match delay {
        Delay::Quota(finding) => return finding.clone(),
        Delay::Latency(since, took) => {
            let message = format!(
                "{broker} is reachable, but its acknowledgements are slow: a Produce request takes {:.0} s, however small it is. Check its disk and the in-sync replicas of its partitions",
                took.as_secs_f64()
            );
            (ProblemKind::SlowAcknowledgements, since, message)
        }
        Delay::Unexplained(late_since) => {
            let message = format!(
                "{broker} is alive, but has not acknowledged a Produce request yet. The link to it, the broker itself or (before Kafka 2.0) a quota may be why"
            );
            (ProblemKind::SlowAcknowledgements, late_since, message)
        }
        Delay::Silence => {
            let message =
                format!("{broker} does not answer. Check the broker, and the network to it");
            (ProblemKind::BrokerUnreachable, since, message)
        }
    };
    let cause = Error::new(ErrorKind::Timeout, message).with_broker(broker.id);
    Finding { kind, cause, since }
}
