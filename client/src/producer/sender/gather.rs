//! Filling one request from the partitions that wait on a line, on the terms of its broker.

use steady_kafka_protocol::BrokerId;
use steady_kafka_protocol::compression::Codec;
use tokio::time::Instant;

use super::Sender;
use crate::error::{Annotate, Error, ErrorKind};
use crate::net::Connection;
use crate::producer::Key;
use crate::producer::batch::Features;
use crate::producer::guarantees::Dialect;
use crate::producer::partition::Terms;
use crate::producer::request::{Part, Request};

/// A request takes no further batch past this many bytes of records. Larger ones would save
/// nothing, and a link that slows is stuck with those that are in flight.
const REQUEST_MAX: usize = 1 << 20;
/// A batch's header and its place in the request.
const BATCH_OVERHEAD: usize = 72;

impl Sender {
    /// `first`, and the requests that are due behind it on a fast link, up to `most` in all.
    pub(in crate::producer) fn with_followers(
        &mut self,
        first: Request,
        most: usize,
        now: Instant,
    ) -> Vec<Request> {
        let broker = first.connection.broker().id;
        // The line does not count these requests until they are sent.
        let most = most.min(first.connection.link().upload_size() / (4 * REQUEST_MAX));
        let mut requests = vec![first];
        while requests.len() < most
            && (self.lines.get(&broker).and_then(|line| line.due)).is_some_and(|due| due <= now)
            && let Some(next) = self.gather(broker, now)
        {
            requests.push(next);
        }
        requests
    }

    pub(super) fn gather(&mut self, broker: BrokerId, now: Instant) -> Option<Request> {
        let line = self.lines.get_mut(&broker)?;
        let (connection, dialect) = line.connection()?.clone();
        let mut waiting = std::mem::take(&mut line.waiting);
        (line.due, line.awaited) = (None, false);
        let number = self.next_request;
        self.next_request += 1;

        let upload_size = connection.link().upload_size();
        let (mut parts, mut visited, mut size, mut wire_size) = (Vec::new(), Vec::new(), 0, 0);
        while let Some(&key) = waiting.front() {
            if let Some(next_size) = self.ripe_batch(key, now) {
                let Some(terms) = self.terms(key, &connection, dialect, upload_size) else {
                    break;
                };
                let (topic, next_size) = (&self.topics[key.topic], next_size.min(terms.batch_max));
                size += next_size;
                wire_size += (next_size as f64 / topic.ratio) as usize + BATCH_OVERHEAD;
                if !parts.is_empty() && (size > REQUEST_MAX || wire_size > upload_size) {
                    break;
                }
                if let Some(track) = self.tracks.get_mut(&key) {
                    let attempt = track.partition.take(&terms, number, now, &mut self.settled);
                    parts
                        .extend(attempt.map(|attempt| Part::new(key, topic.name.clone(), attempt)));
                    track.sent_to = broker;
                }
                self.publish(key, now);
            }
            visited.extend(waiting.pop_front());
        }

        let line = self.lines.get_mut(&broker)?;
        line.due = (!waiting.is_empty()).then_some(now);
        line.waiting = waiting;
        for key in visited {
            self.tracks
                .entry(key)
                .and_modify(|track| track.waiting = false);
            self.schedule(key, now);
        }
        parts.sort_unstable_by_key(|part| part.key);
        let request = Request {
            number,
            connection,
            dialect: self.in_transaction_version(dialect),
            transactional_id: self.shared.transactions.as_ref().map(|t| t.id.clone()),
            parts,
            failure: None,
        };
        Some(request).filter(|request| !request.parts.is_empty())
    }

    /// The size of the batch that a partition has for a request that is leaving now. An open batch
    /// goes along once it has had half its linger, which saves it a request of its own.
    fn ripe_batch(&mut self, key: Key, now: Instant) -> Option<usize> {
        if !self.is_admitted(key, now) {
            return None;
        }
        let track = self.tracks.get(&key).filter(|track| track.may_send())?;
        if !track.is_awaited(now) && track.due(self.linger.half(), self.hurried_at, now)? > now {
            return None;
        }
        if track.partition.next_size().is_none() {
            self.collect(key, true, now);
        }
        self.tracks.get(&key)?.partition.next_size()
    }

    /// What a partition may send on `connection`, or `None` while the producer id is awaited.
    fn terms(
        &mut self,
        key: Key,
        connection: &Connection,
        dialect: Dialect,
        upload_size: usize,
    ) -> Option<Terms> {
        let topic = &self.topics[key.topic];
        let (name, mut can) = (&topic.name, dialect.guarantees);
        if topic.old_format.is_some() {
            can = can.in_old_format();
        }
        let too_old = |what: &str, kafka: &str| {
            let message = match topic.old_format {
                Some(_) => format!(
                    "topic {name:?} is kept in an old format, without {what}. Raise its message.format.version to {kafka} or later"
                ),
                None => format!(
                    "{} is too old for {what}. Upgrade it to Kafka {kafka} or later",
                    connection.broker()
                ),
            };
            Error::new(ErrorKind::Unsupported, message).with_broker(connection.broker().id)
        };
        let lacked = Features {
            headers: !can.headers,
            timestamp: !can.timestamps,
        };
        let what = if can.timestamps {
            "headers"
        } else {
            "headers and timestamps"
        };
        let mut terms = Terms {
            origin: None,
            depth: dialect.depth,
            batch_max: topic
                .batch_max
                .min((upload_size as f64 * topic.ratio) as usize),
            is_measured: connection.link().is_upload_measured(),
            lacks: lacked.headers.then(|| (lacked, too_old(what, "0.11"))),
            refusal: (self.shared.codec == Codec::Zstd && !can.zstd)
                .then(|| too_old("zstd", "2.1")),
        };

        if self.shared.transactions.is_some() {
            if !can.idempotence {
                terms.refusal = Some(too_old("transactions", "0.11"));
            }
            return self.transactional_terms(key, terms);
        }
        let obstacle = match self.identity.get() {
            _ if !can.idempotence => too_old("idempotence", "0.11"),
            Some(Err(refusal)) => refusal.clone(),
            Some(Ok(origin)) if self.tracks.get(&key)?.partition.has_exhausted(origin.id) => {
                self.identity.retire(origin.id);
                return None;
            }
            Some(Ok(origin)) => {
                return Some(Terms {
                    origin: Some(origin),
                    ..terms
                });
            }
            None => return None,
        };
        if self.shared.settings.require_idempotence {
            terms.refusal = Some(obstacle.context("idempotence is required"));
        } else if terms.refusal.is_none()
            && !std::mem::replace(&mut self.warned_of_duplicates, true)
        {
            let timestamps = topic
                .old_format
                .as_ref()
                .map(|_| " Below 0.10, timestamps are dropped too.");
            tracing::warn!(
                target: "steady_kafka::producer",
                event = "idempotence_unavailable",
                broker = connection.broker().id.0,
                topic = &**name,
                "producing without idempotence, so a retry may store a record twice: {obstacle}.{}",
                timestamps.unwrap_or_default(),
            );
        }
        Some(terms)
    }
}
