//! Requests in flight, and what their replies teach about partitions, topics and brokers.
//!
//! Every batch of a request gets one verdict, whatever the reply lists or leaves out.

use std::collections::BTreeMap;
use std::time::Duration;

use steady_kafka_protocol::messages::produce::ResponsePartition;
use steady_kafka_protocol::{BrokerId, ErrorCode, RetryClass};
use tokio::time::Instant;

use super::{Refusal, Sender};
use crate::error::{Annotate, Error, ErrorKind};
use crate::producer::Key;
use crate::producer::line::Flight;
use crate::producer::request::{Reply, Request};
use crate::producer::verdict::Verdict;
use crate::task::lock;

/// A smaller batch says little about how well a topic's records compress.
const TELLING_SIZE: usize = 2 << 10;

impl Sender {
    pub(in crate::producer) fn request_timeout(&self) -> Duration {
        self.shared.cluster.settings().client.request_timeout
    }

    pub(in crate::producer) fn handle_sent(&mut self, request: &Request, now: Instant) {
        let mut flight = Flight {
            number: request.number,
            batches: Vec::new(),
            wire_bytes: 0,
        };
        for part in &request.parts {
            let size = part.attempt.payload.size();
            if size >= TELLING_SIZE && request.failure.is_none() {
                self.topics[part.key.topic].ratio = size as f64 / part.wire_size() as f64;
            }
            flight.batches.push((part.key, size));
            flight.wire_bytes += part.wire_size();
        }
        let mut status = lock(&self.shared.status);
        status.traffic.requests += 1;
        status.traffic.batches += request.parts.len() as u64;
        status.traffic.retries +=
            request.parts.iter().filter(|p| p.attempt.is_retry).count() as u64;
        status.traffic.bytes += flight.wire_bytes as u64;
        let timeout = self.request_timeout();
        if let Some(line) = self.lines.get_mut(&request.connection.broker().id) {
            line.handle_sent(flight, timeout, now);
        }
    }

    /// Takes the reply to the oldest request in flight to `broker`.
    pub(in crate::producer) fn handle_reply(
        &mut self,
        broker: BrokerId,
        reply: Reply,
        now: Instant,
    ) {
        let timeout = self.request_timeout();
        let Some(line) = self.lines.get_mut(&broker) else {
            return;
        };
        // The connection has told the link of a timeout already.
        if reply
            .as_ref()
            .is_err_and(|failure| failure.error.kind() != ErrorKind::Timeout)
        {
            line.handle_cut(now);
        }
        let Some(flight) = line.handle_reply(timeout, now) else {
            return;
        };
        line.failure = reply.as_ref().err().map(|failure| failure.error.clone());
        let reply = match reply {
            Ok(reply) => reply,
            Err(failure) => {
                self.shared.cluster.refresh();
                for (key, _) in flight.batches {
                    self.judge(key, flight.number, Verdict::unanswered(&failure), now);
                }
                return;
            }
        };
        let mut answers = BTreeMap::new();
        for topic in &reply.responses {
            for answer in &topic.partition_responses {
                // Two answers for one batch are no better than none.
                let known = answers.entry((topic.name.as_str(), answer.index));
                known
                    .and_modify(|known| *known = None)
                    .or_insert(Some(answer));
            }
        }
        for (key, size) in flight.batches {
            let name = self.topics[key.topic].name.clone();
            let answer = answers.get(&(&*name, key.partition)).copied().flatten();
            let verdict = self.read_answer(broker, key, size, answer, now);
            self.judge(key, flight.number, verdict, now);
        }
    }

    fn read_answer(
        &mut self,
        broker: BrokerId,
        key: Key,
        size: usize,
        answer: Option<&ResponsePartition>,
        now: Instant,
    ) -> Verdict {
        let topic = &mut self.topics[key.topic];
        let locate = |error: Error| {
            let (name, index) = (&topic.name, key.partition);
            let place = format_args!("broker {broker} on {name} partition {index}");
            error
                .context(place)
                .with_broker(broker)
                .with_partition(name, index)
        };
        let mut verdict = match answer {
            Some(answer) => Verdict::answered(answer, locate),
            None => {
                let error = Error::new(
                    ErrorKind::Protocol,
                    "its reply has no one answer for the batch",
                );
                Verdict::Retry {
                    error: locate(error),
                    may_have_landed: true,
                }
            }
        };
        let Some(track) = self.tracks.get_mut(&key) else {
            return verdict;
        };
        let Some(error) = verdict.error().cloned() else {
            track.refusal = None;
            self.lines
                .entry(broker)
                .and_modify(|line| line.last_stored = Some(now));
            return verdict;
        };
        if track.partition.is_probing() && matches!(verdict, Verdict::OutOfSequence(_)) {
            // One of the two answers that a probe expects.
            return verdict;
        }
        tracing::debug!(target: "steady_kafka::producer", event = "batch_refused", "{error}");
        let code = answer.map_or(ErrorCode::NONE, |answer| answer.error_code);
        match code {
            ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE => {
                topic.batch_max = topic.batch_max.min(size / 2);
            }
            ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT if track.partition.is_numbered() => {
                topic.old_format = Some(error.clone());
                lock(&self.shared.status)
                    .old_format
                    .insert(topic.name.clone());
                verdict = Verdict::Retry {
                    error: error.clone(),
                    may_have_landed: false,
                };
            }
            _ if code.retry_class() == RetryClass::RefreshMetadata => self.shared.cluster.refresh(),
            _ => {}
        }
        match &mut track.refusal {
            // The batches behind a refused one are out of sequence, which is not the cause.
            Some(known) if matches!(verdict, Verdict::OutOfSequence(_)) => known.last = now,
            Some(known) => (known.error, known.last) = (error, now),
            None => {
                if code == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER && track.partition.is_sound() {
                    tracing::warn!(
                        target: "steady_kafka::producer",
                        event = "sequence_lost",
                        broker = broker.0,
                        topic = &*topic.name,
                        partition = key.partition,
                        "broker {broker} no longer has the last records stored in {} partition {}: they were deleted, or lost in an unclean election",
                        topic.name,
                        key.partition,
                    );
                }
                track.refusal = Some(Refusal {
                    error,
                    first: now,
                    last: now,
                });
            }
        }
        verdict
    }

    fn judge(&mut self, key: Key, request: u64, verdict: Verdict, now: Instant) {
        if let Some(track) = self.tracks.get_mut(&key) {
            track
                .partition
                .handle_verdict(request, verdict, now, &mut self.settled);
        }
        self.publish(key, now);
        self.schedule(key, now);
    }
}
