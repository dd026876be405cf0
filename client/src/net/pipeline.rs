//! The requests in flight on one connection.
//!
//! Frames are written whole and in order, and answered in the same order. Only the request at the
//! head of the line is on the clock, so waiting behind a slow one is never a timeout.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use steady_kafka_protocol::fetch_stream::{FetchEvent, FetchStream};
use steady_kafka_protocol::messages::FetchRequest;
use steady_kafka_protocol::{ApiKey, DecodeError, Request};
use tokio::time::Instant;

use super::Link;
use super::deadline::{Deadline, FLOOR_RATE};
use super::link::TRANSFER_TARGET;
use super::reply::{FetchSender, Recipient, Throttle};
use crate::error::{Error, ErrorKind, Result};

/// The largest reply, and so the largest batch.
const MAX_FRAME: usize = 256 << 20;
/// The length and the correlation id.
const PREFIX: usize = 8;
/// How often the rate of a long reply is measured.
const RATE_WINDOW: Duration = Duration::from_secs(1);

/// A request on its way to a connection.
pub(super) struct Outgoing {
    pub(super) key: ApiKey,
    /// `None` for a bare SASL token, whose reply has only a length before it.
    pub(super) correlation_id: Option<i32>,
    pub(super) chunks: Vec<Bytes>,
    /// How long the broker may rightly keep the request before it answers.
    pub(super) wait: Duration,
    pub(super) recipient: Recipient,
    pub(super) span: tracing::Span,
}

struct InFlight {
    key: ApiKey,
    correlation_id: Option<i32>,
    size: usize,
    /// The count of bytes written at which this request is complete.
    ends_at: u64,
    wait: Duration,
    recipient: Recipient,
    /// Closes when the reply is complete, or the connection ends.
    _span: tracing::Span,
}

/// The request at the head of the line.
struct Turn {
    began: Instant,
    was_queued: bool,
    deadline: Deadline,
    reply: Option<Arriving>,
}

struct Arriving {
    began: Instant,
    size: usize,
    /// `None` if the reply is wanted in one piece.
    stream: Option<FetchStream>,
    window_began: Instant,
    window_bytes: usize,
}

pub(super) struct Pipeline {
    link: Link,
    timeout: Duration,
    unwritten: VecDeque<Bytes>,
    queued: u64,
    written: u64,
    in_flight: VecDeque<InFlight>,
    turn: Option<Turn>,
    throttle: Throttle,
    paused_until: Option<Instant>,
    /// Replies and batches delivered.
    pub(super) yielded: u64,
}

impl Pipeline {
    pub(super) fn new(link: Link, timeout: Duration) -> Self {
        Self {
            link,
            timeout,
            unwritten: VecDeque::new(),
            queued: 0,
            written: 0,
            in_flight: VecDeque::new(),
            turn: None,
            throttle: Throttle::default(),
            paused_until: None,
            yielded: 0,
        }
    }

    pub(super) fn push(&mut self, request: Outgoing, now: Instant) {
        let Outgoing {
            key,
            correlation_id,
            chunks,
            wait,
            recipient,
            span,
        } = request;
        let size = chunks.iter().map(Bytes::len).sum();
        self.queued += size as u64;
        self.unwritten
            .extend(chunks.into_iter().filter(|chunk| !chunk.is_empty()));
        let ends_at = self.queued;
        self.in_flight.push_back(InFlight {
            key,
            correlation_id,
            size,
            ends_at,
            wait,
            recipient,
            _span: span,
        });
        if self.turn.is_none() {
            self.next_turn(now, false);
        }
    }

    fn next_turn(&mut self, now: Instant, was_queued: bool) {
        self.turn = self.in_flight.front().map(|head| {
            let travel = self.link.upload_allowance(head.size, self.timeout);
            let patience = self.timeout + head.wait + travel + self.throttle.time;
            Turn {
                began: now,
                was_queued,
                deadline: Deadline::start(now, patience),
                reply: None,
            }
        });
    }

    /// How long the broker may take to get through the requests in flight, if there are any.
    pub(super) fn backlog(&self) -> Option<Duration> {
        self.in_flight.front()?;
        let waits: Duration = self.in_flight.iter().map(|request| request.wait).sum();
        let bytes = self.in_flight.iter().map(|request| request.size).sum();
        Some(waits + self.throttle.time + self.link.upload_allowance(bytes, self.timeout))
    }

    /// What to write now. Nothing while the broker throttles, since it would not read it.
    pub(super) fn unwritten(&self) -> impl Iterator<Item = &Bytes> {
        self.unwritten
            .iter()
            .take_while(|_| self.paused_until.is_none())
    }

    pub(super) fn handle_written(&mut self, mut bytes: usize, now: Instant) {
        // Later requests that slip into a buffer say nothing about a broker that owes a reply.
        if let (Some(head), Some(turn)) = (self.in_flight.front(), &mut self.turn)
            && self.written < head.ends_at
        {
            turn.deadline.progress(bytes, now);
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
        match self.turn.as_ref().and_then(|turn| turn.reply.as_ref()) {
            None => (PREFIX, PREFIX),
            Some(Arriving {
                stream: Some(stream),
                ..
            }) => (stream.needed(), stream.remaining()),
            Some(Arriving { size, .. }) => (*size, *size),
        }
    }

    /// Takes what it can from `buffer`, whose last `bytes` are new.
    pub(super) fn handle_read(
        &mut self,
        buffer: &mut BytesMut,
        bytes: usize,
        now: Instant,
    ) -> Result<()> {
        if let Some(turn) = &mut self.turn {
            turn.deadline.progress(bytes, now);
            if let Some(reply) = &mut turn.reply {
                reply.measure(bytes, now, &self.link);
            }
        }
        while self.begin_reply(buffer, now)? && self.finish_reply(buffer, now)? {
            self.yielded += 1;
            let pause = Some(self.throttle).filter(|t| t.client_waits && !t.time.is_zero());
            self.paused_until = self
                .paused_until
                .max(pause.map(|throttle| now + throttle.time));
            self.next_turn(now, true);
        }
        Ok(())
    }

    /// Whether the head's reply has begun.
    fn begin_reply(&mut self, buffer: &mut BytesMut, now: Instant) -> Result<bool> {
        let (Some(head), Some(turn)) = (self.in_flight.front(), &mut self.turn) else {
            return if buffer.is_empty() {
                Ok(false)
            } else {
                Err(not_kafka(buffer))
            };
        };
        if turn.reply.is_some() {
            return Ok(true);
        }
        let mut prefix = &buffer[..];
        let Ok(length) = prefix.try_get_u32() else {
            return Ok(false);
        };
        let id_size = head.correlation_id.map_or(0, |id| size_of_val(&id));
        let size = (length as usize)
            .checked_sub(id_size)
            .filter(|&size| size <= MAX_FRAME);
        let size = size.ok_or_else(|| not_kafka(buffer))?;
        let Ok(correlation_id) = head
            .correlation_id
            .map(|_| prefix.try_get_i32())
            .transpose()
        else {
            return Ok(false);
        };
        if correlation_id != head.correlation_id || self.written < head.ends_at {
            return Err(not_kafka(buffer));
        }
        buffer.advance(size_of_val(&length) + id_size);
        if head.wait.is_zero() && self.throttle.time.is_zero() {
            self.link
                .request_answered(head.size, now - turn.began, turn.was_queued);
        }
        let stream = match head.recipient {
            Recipient::Streamed {
                version, previews, ..
            } => Some(FetchStream::new(version, size).with_previews(previews)),
            Recipient::Whole(_) => None,
        };
        turn.deadline = Deadline::start(now, self.timeout);
        turn.reply = Some(Arriving {
            began: now,
            size,
            stream,
            window_began: now,
            window_bytes: 0,
        });
        Ok(true)
    }

    /// Whether the head's reply is complete, and its request gone from the line.
    fn finish_reply(&mut self, buffer: &mut BytesMut, now: Instant) -> Result<bool> {
        let reply = self.turn.as_mut().and_then(|turn| turn.reply.as_mut());
        let (Some(head), Some(reply)) = (self.in_flight.front(), reply) else {
            return Ok(false);
        };
        let key = head.key;
        let malformed = |error: DecodeError| {
            Error::new(
                ErrorKind::Protocol,
                format!("its {key} reply is malformed: {error}"),
            )
        };
        let mut frame = Bytes::new();
        match (&mut reply.stream, &head.recipient) {
            (
                Some(stream),
                Recipient::Streamed {
                    version, events, ..
                },
            ) => {
                let batches = forward(stream, buffer, events, *version, &mut self.throttle);
                let batches = batches.map_err(malformed)?;
                self.yielded += batches;
                if batches > 0 && outgrew(&self.link, stream.remaining(), now - reply.began) {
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
        if reply.window_began == reply.began {
            self.link.reply_arrived(reply.size, now - reply.began);
        }
        if let Some(InFlight {
            recipient: Recipient::Whole(deliver),
            ..
        }) = self.in_flight.pop_front()
        {
            self.throttle = deliver(Ok(frame)).map_err(malformed)?;
        }
        Ok(true)
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        let deadline = self.turn.as_ref().map(|turn| turn.deadline.at());
        deadline.into_iter().chain(self.paused_until).min()
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) -> Result<()> {
        self.paused_until.take_if(|until| *until <= now);
        let (Some(head), Some(turn)) = (self.in_flight.front(), &self.turn) else {
            return Ok(());
        };
        if now < turn.deadline.at() {
            return Ok(());
        }
        let (key, waited) = (head.key, now - turn.began);
        let message = if turn.reply.is_some() {
            format!("its {key} reply stopped, or fell below {FLOOR_RATE} bytes a second")
        } else {
            self.link.request_timed_out(head.size, waited);
            format!("it did not answer {key} in {:.1} s", waited.as_secs_f64())
        };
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

impl Arriving {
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
    version: i16,
    throttle: &mut Throttle,
) -> Result<u64, DecodeError> {
    let (mut events, mut batches) = (Vec::new(), 0);
    let outcome = loop {
        match stream.next(buffer) {
            Ok(Some(event)) => {
                if let FetchEvent::Head { throttle_ms, .. } = event {
                    *throttle = Throttle::new(throttle_ms, FetchRequest::client_throttles(version));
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
fn outgrew(link: &Link, remaining: usize, elapsed: Duration) -> bool {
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
