//! The requests in flight on one connection.
//!
//! Frames are written whole and in order, and answered in the same order. Only the oldest request,
//! the head, has a deadline, so waiting behind a slow request is never a timeout. Time that a quota
//! imposes, or in which this process did not run, counts towards no deadline and no measurement.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use steady_kafka_protocol::fetch_stream::{FetchEvent, FetchStream};
use steady_kafka_protocol::messages::{FetchRequest, ProduceRequest};
use steady_kafka_protocol::{ApiKey, BrokerId, DecodeError, Request};
use tokio::time::Instant;

use super::Link;
use super::deadline::{Deadline, FLOOR_RATE};
use super::link::TRANSFER_TARGET;
use super::reply::{FetchSender, Recipient};
use super::throttle::{ThrottleTime, ThrottleTracker};
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::health::Timings;

/// The largest reply, and so the largest batch.
const MAX_FRAME: usize = 256 << 20;
/// The length and the correlation id.
const PREFIX: usize = 8;
/// How often the rate of a long reply is measured.
const RATE_WINDOW: Duration = Duration::from_secs(1);

/// A request on its way to a connection.
pub(super) struct Outgoing {
    pub(super) key: ApiKey,
    pub(super) version: i16,
    /// `None` for a bare SASL token, whose reply has only a length before it.
    pub(super) correlation_id: Option<i32>,
    pub(super) chunks: Vec<Bytes>,
    /// How long the broker may hold the request before it answers.
    pub(super) wait: Duration,
    pub(super) recipient: Recipient,
    pub(super) span: tracing::Span,
}

struct InFlight {
    key: ApiKey,
    version: i16,
    correlation_id: Option<i32>,
    size: usize,
    /// The count of bytes written at which this request is complete.
    ends_at: u64,
    queued_at: Instant,
    wait: Duration,
    recipient: Recipient,
    /// Closes when the reply is complete, or the connection ends.
    _span: tracing::Span,
}

/// The progress of the oldest request in flight.
struct Head {
    began: Instant,
    was_queued: bool,
    /// Whether a quota or a pause of this process delayed it, so that its latency measures nothing.
    was_delayed: bool,
    /// Whether this process paused. The reply then piled up in the kernel, and seems to arrive at once.
    was_paused: bool,
    deadline: Deadline,
    reply: Option<PartialReply>,
}

/// A reply that has begun to arrive.
struct PartialReply {
    began: Instant,
    size: usize,
    /// `None` if the reply is wanted in one piece.
    stream: Option<FetchStream>,
    window_began: Instant,
    window_bytes: usize,
}

pub(super) struct Pipeline {
    link: Link,
    throttles: ThrottleTracker,
    timeout: Duration,
    unwritten: VecDeque<Bytes>,
    queued: u64,
    written: u64,
    in_flight: VecDeque<InFlight>,
    head: Option<Head>,
    /// Until then the broker reads nothing from this connection (KIP-219).
    muted_until: Option<Instant>,
    /// Replies and batches delivered.
    delivered: u64,
    /// Where replies are recorded, and under which broker. The handshake's are not.
    pub(super) timings: Option<(Timings, BrokerId)>,
}

impl Pipeline {
    pub(super) fn new(link: Link, throttles: ThrottleTracker, timeout: Duration) -> Self {
        Self {
            link,
            throttles,
            timeout,
            unwritten: VecDeque::new(),
            queued: 0,
            written: 0,
            in_flight: VecDeque::new(),
            head: None,
            muted_until: None,
            delivered: 0,
            timings: None,
        }
    }

    /// The connection now counts as one to the broker with this link.
    pub(super) fn reuse(&mut self, link: Link, throttles: ThrottleTracker) {
        (self.link, self.throttles) = (link, throttles);
    }

    /// Queues bytes without expecting a reply, and returns how many they are.
    pub(super) fn write(&mut self, chunks: Vec<Bytes>) -> usize {
        let size = chunks.iter().map(Bytes::len).sum();
        self.queued += size as u64;
        let chunks = chunks.into_iter();
        self.unwritten.extend(chunks.filter(|c| !c.is_empty()));
        size
    }

    pub(super) fn push(&mut self, request: Outgoing, now: Instant) {
        let size = self.write(request.chunks);
        self.in_flight.push_back(InFlight {
            key: request.key,
            version: request.version,
            correlation_id: request.correlation_id,
            size,
            ends_at: self.queued,
            queued_at: now,
            wait: request.wait,
            recipient: request.recipient,
            _span: request.span,
        });
        if self.head.is_none() {
            self.start_head(now, false);
        }
    }

    /// Starts the deadline of the oldest request, if there is one, and obeys the latest throttle.
    fn start_head(&mut self, now: Instant, was_queued: bool) {
        let throttle = self.throttles.current(now).filter(|t| t.until() > now);
        let muted_until = throttle.as_ref().and_then(|t| t.muted_until());
        self.muted_until = self.muted_until.max(muted_until);
        self.head = self.in_flight.front().map(|request| {
            let upload = self.link.uplink().allowance(request.size, self.timeout);
            let delay = request.wait + upload + self.throttles.expected_delay(now);
            Head {
                began: now,
                was_queued,
                was_delayed: throttle.is_some(),
                was_paused: false,
                deadline: Deadline::start(now, self.timeout + delay),
                reply: None,
            }
        });
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(super) fn delivered(&self) -> u64 {
        self.delivered
    }

    /// The earliest time at which the broker will read a request.
    pub(super) fn next_read(&self, now: Instant) -> Instant {
        now + self.throttles.expected_delay(now)
    }

    /// How long the broker may take to get through the requests in flight, if there are any.
    pub(super) fn backlog(&self) -> Option<Duration> {
        self.in_flight.front()?;
        let waits: Duration = self.in_flight.iter().map(|request| request.wait).sum();
        let bytes = self.in_flight.iter().map(|request| request.size).sum();
        Some(waits + self.link.uplink().allowance(bytes, self.timeout))
    }

    /// What to write now. Nothing while the broker throttles, since it would not read it.
    pub(super) fn unwritten(&self) -> impl Iterator<Item = &Bytes> {
        self.unwritten
            .iter()
            .take_while(|_| self.muted_until.is_none())
    }

    pub(super) fn handle_written(&mut self, mut bytes: usize, now: Instant) {
        // Later requests that slip into a buffer say nothing about a broker that owes a reply.
        if let (Some(request), Some(head)) = (self.in_flight.front(), &mut self.head)
            && self.written < request.ends_at
        {
            head.deadline.progress(bytes, now);
        }
        self.written += bytes as u64;
        while let Some(chunk) = self.unwritten.pop_front_if(|chunk| chunk.len() <= bytes) {
            bytes -= chunk.len();
        }
        if let Some(chunk) = self.unwritten.front_mut() {
            chunk.advance(bytes);
        }
    }

    /// How many bytes must lie in one piece for parsing to go on, and how many the reply has left.
    pub(super) fn needs(&self) -> (usize, usize) {
        match self.head.as_ref().and_then(|head| head.reply.as_ref()) {
            None => (PREFIX, PREFIX),
            Some(PartialReply {
                stream: Some(stream),
                ..
            }) => (stream.needed(), stream.remaining()),
            Some(PartialReply { size, .. }) => (*size, *size),
        }
    }

    /// Takes what it can from `buffer`, whose last `bytes` are new.
    pub(super) fn handle_read(
        &mut self,
        buffer: &mut BytesMut,
        bytes: usize,
        now: Instant,
    ) -> Result<()> {
        if let Some(head) = &mut self.head {
            head.deadline.progress(bytes, now);
            if let Some(reply) = head.reply.as_mut().filter(|_| !head.was_paused) {
                reply.measure(bytes, now, &self.link);
            }
        }
        while self.begin_reply(buffer, now)? && self.finish_reply(buffer, now)? {
            self.delivered += 1;
            // The broker has read this request, so an earlier throttle is over. After a pause of
            // this process, that throttle may have been read only just now.
            self.muted_until = None;
            self.start_head(now, true);
        }
        Ok(())
    }

    /// Whether the head's reply has begun.
    fn begin_reply(&mut self, buffer: &mut BytesMut, now: Instant) -> Result<bool> {
        let (Some(request), Some(head)) = (self.in_flight.front(), &mut self.head) else {
            return if buffer.is_empty() {
                Ok(false)
            } else {
                Err(not_kafka(buffer))
            };
        };
        if head.reply.is_some() {
            return Ok(true);
        }
        let mut prefix = &buffer[..];
        let Ok(length) = prefix.try_get_u32() else {
            return Ok(false);
        };
        let id_size = request.correlation_id.map_or(0, |id| size_of_val(&id));
        let size = (length as usize)
            .checked_sub(id_size)
            .filter(|&size| size <= MAX_FRAME);
        let size = size.ok_or_else(|| not_kafka(buffer))?;
        let Ok(correlation_id) = request
            .correlation_id
            .map(|_| prefix.try_get_i32())
            .transpose()
        else {
            return Ok(false);
        };
        if correlation_id != request.correlation_id || self.written < request.ends_at {
            return Err(not_kafka(buffer));
        }
        buffer.advance(size_of_val(&length) + id_size);
        let stream = match request.recipient {
            Recipient::Streamed { previews, .. } => {
                Some(FetchStream::new(request.version, size).with_previews(previews))
            }
            Recipient::Whole(_) => None,
        };
        head.deadline = Deadline::start(now, self.timeout);
        head.reply = Some(PartialReply {
            began: now,
            size,
            stream,
            window_began: now,
            window_bytes: 0,
        });
        Ok(true)
    }

    /// Whether the head's reply is complete, and its request no longer in flight.
    fn finish_reply(&mut self, buffer: &mut BytesMut, now: Instant) -> Result<bool> {
        let (Some(request), Some(head)) = (self.in_flight.front(), &mut self.head) else {
            return Ok(false);
        };
        let Some(reply) = &mut head.reply else {
            return Ok(false);
        };
        let (key, size, wait) = (request.key, request.size, request.wait);
        let malformed = |error: DecodeError| {
            let message = format!("its {key} reply is malformed: {error}");
            Error::new(ErrorKind::Protocol, message).with_source(error)
        };
        let record_throttle = |throttle: ThrottleTime| {
            self.throttles.handle_reply(key, throttle, now);
            if let Some((timings, _)) = &self.timings {
                timings.record_throttle(key, throttle.time());
            }
        };
        let mut frame = Bytes::new();
        match (&mut reply.stream, &request.recipient) {
            (Some(stream), Recipient::Streamed { events, .. }) => {
                let client_waits = FetchRequest::client_throttles(request.version);
                let record_throttle =
                    |millis| record_throttle(ThrottleTime::new(millis, client_waits));
                let batches =
                    forward(stream, buffer, events, record_throttle).map_err(malformed)?;
                self.delivered += batches;
                if batches > 0 && is_too_large(&self.link, stream.remaining(), now - reply.began) {
                    let message = "the link slowed, so the rest of a large reply was given up";
                    return Err(Error::new(ErrorKind::Closed, message));
                }
                if !stream.is_done() {
                    return Ok(false);
                }
            }
            _ if buffer.len() < reply.size => return Ok(false),
            _ => frame = buffer.split_to(reply.size).freeze(),
        }
        if reply.window_began == reply.began && !head.was_paused {
            self.link.reply_arrived(reply.size, now - reply.began);
        }
        if let Some((timings, broker)) = &self.timings {
            timings.record_reply(*broker, key, now - request.queued_at);
        }
        if let Some(Recipient::Whole(deliver)) = self.in_flight.pop_front().map(|r| r.recipient) {
            let mut measure = |throttle: ThrottleTime| {
                record_throttle(throttle);
                if wait.is_zero() && !head.was_delayed && !throttle.delayed_the_reply() {
                    let took = reply.began - head.began;
                    match key {
                        ApiKey::PRODUCE => self.link.produce_answered(size, took, head.was_queued),
                        _ => self.link.request_answered(size, took, head.was_queued),
                    }
                }
            };
            deliver(Ok(frame), &mut measure).map_err(malformed)??;
        }
        Ok(true)
    }

    /// This process did not run for `pause`, so that time is not held against the broker.
    pub(super) fn handle_pause(&mut self, pause: Duration) {
        let Some(head) = &mut self.head else { return };
        (head.was_delayed, head.was_paused) = (true, true);
        head.began += pause;
        head.deadline.postpone(pause);
        if let Some(reply) = &mut head.reply {
            reply.began += pause;
        }
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        let deadline = self.head.as_ref().map(|head| head.deadline.at());
        deadline.into_iter().chain(self.muted_until).min()
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) -> Result<()> {
        if let Some(until) = self.muted_until.take_if(|until| *until <= now)
            && let Some(throttle) = self.throttles.current(until)
            && throttle.outlasts_the_wait()
        {
            return Err(throttle.reason());
        }
        let (Some(request), Some(head)) = (self.in_flight.front(), &self.head) else {
            return Ok(());
        };
        if now < head.deadline.at() {
            return Ok(());
        }
        let (key, waited) = (request.key, now - head.began);
        if head.reply.is_some() {
            let message =
                format!("its {key} reply stopped, or fell below {FLOOR_RATE} bytes a second");
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        if !head.was_delayed {
            self.link.request_timed_out(request.size, waited);
        }
        let mut message = format!("it did not answer {key} in {:.1} s", waited.as_secs_f64());
        if request.may_be_delayed_by_quota() {
            self.throttles.handle_overdue_reply(waited, now);
            message += " (before Kafka 2.0, a quota can also delay a reply that long)";
        }
        Err(Error::new(ErrorKind::Timeout, message))
    }

    /// Tells every request in flight that the connection is gone.
    pub(super) fn fail(&mut self, error: &Error) {
        for request in self.in_flight.drain(..) {
            request
                .recipient
                .fail(error.clone(), request.ends_at <= self.written);
        }
    }
}

impl InFlight {
    /// Before KIP-219, a byte-rate quota delays the reply itself, for a time that has no limit.
    fn may_be_delayed_by_quota(&self) -> bool {
        match self.key {
            ApiKey::PRODUCE => !ProduceRequest::client_throttles(self.version),
            ApiKey::FETCH => !FetchRequest::client_throttles(self.version),
            _ => false,
        }
    }
}

impl PartialReply {
    fn measure(&mut self, bytes: usize, now: Instant, link: &Link) {
        self.window_bytes += bytes;
        if now >= self.window_began + RATE_WINDOW {
            link.downloaded(self.window_bytes, now - self.window_began);
            (self.window_began, self.window_bytes) = (now, 0);
        }
    }
}

/// Passes on every Fetch event that is complete, and counts the batches among them.
fn forward(
    stream: &mut FetchStream,
    buffer: &mut BytesMut,
    sender: &FetchSender,
    record_throttle: impl Fn(i32),
) -> Result<u64, DecodeError> {
    let (mut events, mut batches) = (Vec::new(), 0);
    let outcome = loop {
        match stream.next(buffer) {
            Ok(Some(event)) => {
                if let FetchEvent::Head { throttle_ms, .. } = event {
                    record_throttle(throttle_ms);
                }
                batches += u64::from(matches!(event, FetchEvent::Batch(_)));
                events.push(event);
            }
            end => break end.map(|_| batches),
        }
    };
    if !events.is_empty() {
        let _ = sender.send(Ok(events));
    }
    outcome
}

/// Whether a Fetch reply was sized for a much faster link than there is now. Reading on would
/// starve the partitions at its end, so it is cut between two batches, where nothing is wasted.
fn is_too_large(link: &Link, remaining: usize, elapsed: Duration) -> bool {
    elapsed > TRANSFER_TARGET && remaining > 3 * link.download_size()
}

fn not_kafka(bytes: &[u8]) -> Error {
    let message = match bytes {
        [0x15 | 0x16, 0x03, ..] => {
            "it speaks TLS. Set security.protocol to SSL or SASL_SSL, or use a plaintext port"
                .into()
        }
        [b'H', b'T', b'T', b'P', ..] => "it speaks HTTP, not Kafka. Check the port".into(),
        _ => format!(
            "its reply is not Kafka's, or is over {} MiB: it begins \"{}\". Check the host and port",
            MAX_FRAME >> 20,
            bytes[..bytes.len().min(16)].escape_ascii()
        ),
    };
    Error::new(ErrorKind::Protocol, message)
}

#[cfg(test)]
mod tests;
