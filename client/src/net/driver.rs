//! The task that owns one socket, and moves bytes and time for its [`Pipeline`].

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, Bytes};
use futures::future::BoxFuture;
use steady_kafka_protocol::ApiKey;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep};

use super::Link;
use super::pipeline::{Outgoing, Pipeline};
use super::reauth::{ReauthAction, Reauthenticator};
use super::segments::Segments;
use super::status::ConnectionStatus;
use super::throttle::ThrottleTracker;
use crate::environment::Stream;
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::health::Timings;
use crate::pause::PauseDetector;

const MAX_SLICES: usize = 64;
/// After reading this much the task yields, so that the consumer finds the bytes in the CPU cache.
const READ_BEFORE_YIELD: usize = 256 << 10;

/// A re-authentication under way. Its result is the time of the next one.
pub(super) type Renewal = BoxFuture<'static, Result<Option<Instant>>>;
/// Begins a renewal, unless the connection has no handle left.
type Renew = Box<dyn Fn() -> Option<Renewal> + Send>;

pub(super) enum Command {
    Send(Outgoing),
    /// Bytes that get no reply.
    Write(Vec<Bytes>),
    KeepLoggedIn(Instant, Renew),
    RecordIn(Timings),
    /// Where measurements and throttles are noted from now on.
    Reuse(Link, ThrottleTracker),
    Close(Error),
}

pub(super) struct ConnectionDriver {
    stream: Box<dyn Stream>,
    requests: mpsc::UnboundedReceiver<Command>,
    reauth: Reauthenticator<Outgoing>,
    renew: Option<Renew>,
    renewal: Option<Renewal>,
    pipeline: Pipeline,
    segments: Segments,
    timer: Pin<Box<Sleep>>,
    pauses: PauseDetector,
    status: Arc<ConnectionStatus>,
}

impl ConnectionDriver {
    pub(super) fn new(
        stream: Box<dyn Stream>,
        requests: mpsc::UnboundedReceiver<Command>,
        pipeline: Pipeline,
        status: Arc<ConnectionStatus>,
    ) -> Self {
        let timer = Box::pin(tokio::time::sleep_until(Instant::now()));
        Self {
            stream,
            requests,
            reauth: Reauthenticator::new(),
            renew: None,
            renewal: None,
            pipeline,
            segments: Segments::default(),
            timer,
            pauses: PauseDetector::new(Instant::now()),
            status,
        }
    }

    /// Runs until the connection fails or its last handle is dropped.
    pub(super) async fn run(mut self) {
        let error = loop {
            match poll_fn(|cx| self.poll(cx)).await {
                Ok(()) => tokio::task::yield_now().await,
                Err(error) => break self.status.end_with(error),
            }
        };
        tracing::debug!(target: "steady_kafka::net", event = "disconnected", "{error}");
        self.pipeline.fail(&error);
        self.requests.close();
        while let Ok(command) = self.requests.try_recv() {
            if let Command::Send(request) = command {
                self.reauth.push(request);
            }
        }
        for request in self.reauth.drain() {
            request.recipient.fail(error.clone(), false);
        }
    }

    /// The time. Every reading goes through here, so the pipeline hears of a pause before it sees
    /// a time that lies after the pause.
    fn now(&mut self) -> Instant {
        let now = Instant::now();
        let pause = self.pauses.observe(now);
        if !pause.is_zero() {
            self.pipeline.handle_pause(pause);
        }
        now
    }

    fn send(&mut self, request: Outgoing) {
        let now = self.now();
        self.pipeline.push(request, now);
    }

    /// Ready when the connection has failed, or should give other tasks a turn.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut read = 0;
        while read < READ_BEFORE_YIELD {
            self.accept_requests(cx)?;
            self.poll_reauth(cx)?;
            if let Poll::Ready(Err(error)) = self.poll_write(cx) {
                return Poll::Ready(Err(broken(error)));
            }
            // The deadline is checked last, so that a reply which has arrived is read first.
            match self.poll_read(cx)? {
                Poll::Ready(bytes) => read += bytes,
                Poll::Pending => ready!(self.poll_timer(cx))?,
            }
        }
        Poll::Ready(Ok(()))
    }

    fn accept_requests(&mut self, cx: &mut Context<'_>) -> Result<()> {
        while let Poll::Ready(command) = self.requests.poll_recv(cx) {
            match command.ok_or_else(unused)? {
                Command::Send(request) => match request.key {
                    ApiKey::SASL_HANDSHAKE | ApiKey::SASL_AUTHENTICATE => self.send(request),
                    _ => self.reauth.push(request),
                },
                Command::Write(chunks) => _ = self.pipeline.write(chunks),
                Command::KeepLoggedIn(renew_at, renew) => {
                    self.reauth.handle_login(Some(renew_at), Instant::now());
                    self.renew = Some(renew);
                }
                Command::RecordIn(timings) => {
                    self.pipeline.timings = Some((timings, self.status.broker().id));
                }
                Command::Reuse(link, throttles) => self.pipeline.reuse(link, throttles),
                Command::Close(reason) => return Err(reason),
            }
        }
        Ok(())
    }

    /// Passes on the requests that the login allows, and renews it when they wait for that.
    fn poll_reauth(&mut self, cx: &mut Context<'_>) -> Result<()> {
        loop {
            if let Some(Poll::Ready(outcome)) = self.renewal.as_mut().map(|r| r.as_mut().poll(cx)) {
                self.renewal = None;
                self.reauth
                    .handle_login(outcome.map_err(not_renewed)?, Instant::now());
                tracing::debug!(target: "steady_kafka::net", event = "login_renewed", "renewed a login");
            }
            let next_read = || self.pipeline.next_read(Instant::now());
            match self.reauth.poll(|| self.pipeline.backlog(), next_read) {
                Some(ReauthAction::Send(request)) => self.send(request),
                Some(ReauthAction::Renew) => {
                    let renewal = self.renew.as_ref().and_then(|renew| renew());
                    self.renewal = Some(renewal.ok_or_else(unused)?);
                }
                None => return Ok(()),
            }
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            let mut slices = [IoSlice::new(&[]); MAX_SLICES];
            let filled = slices.iter_mut().zip(self.pipeline.unwritten());
            let count = filled
                .map(|(slice, chunk)| *slice = IoSlice::new(chunk))
                .count();
            let stream = Pin::new(&mut self.stream);
            if count == 0 {
                return stream.poll_flush(cx);
            }
            match ready!(stream.poll_write_vectored(cx, &slices[..count]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                bytes => {
                    let now = self.now();
                    self.pipeline.handle_written(bytes, now);
                }
            }
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<usize>> {
        let (needed, remaining) = self.pipeline.needs();
        let limit = self.segments.prepare(needed, remaining);
        let mut room = (&mut self.segments.buffer).limit(limit);
        let bytes = ready!(pin!(self.stream.read_buf(&mut room)).poll(cx)).map_err(broken)?;
        if bytes == 0 {
            return Poll::Ready(Err(broken(io::ErrorKind::UnexpectedEof.into())));
        }
        let now = self.now();
        let parsed = self
            .pipeline
            .handle_read(&mut self.segments.buffer, bytes, now);
        self.status
            .handle_read(bytes, self.pipeline.delivered(), now);
        Poll::Ready(parsed.map(|()| bytes))
    }

    fn next_timeout(&self) -> Option<Instant> {
        let due = (self.pipeline.next_timeout()).or_else(|| self.reauth.next_timeout());
        let due = due.into_iter().chain(self.segments.next_timeout()).min()?;
        Some(match self.pipeline.is_idle() {
            true => due,
            false => due.min(self.pauses.next_check()),
        })
    }

    fn poll_timer(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Some(due) = self.next_timeout() else {
            return Poll::Pending;
        };
        // A deadline moves with every read. The timer only has to fire no later than it.
        if self.timer.is_elapsed() || due < self.timer.deadline() {
            let now = self.now();
            self.pipeline.handle_timeout(now)?;
            self.segments.handle_timeout(now);
            let next = self.next_timeout().unwrap_or(due);
            self.timer.as_mut().reset(next);
            return Poll::Ready(Ok(()));
        }
        self.timer.as_mut().poll(cx).map(Ok)
    }
}

fn broken(error: io::Error) -> Error {
    let message = match error.kind() {
        io::ErrorKind::UnexpectedEof => "it closed the connection".into(),
        _ => format!("the connection broke: {error}"),
    };
    let described =
        crate::tls::rejection(&error).unwrap_or_else(|| Error::new(ErrorKind::Network, message));
    described.with_source(error)
}

fn unused() -> Error {
    Error::new(ErrorKind::Closed, "the connection is no longer needed")
}

/// This only ends the connection. Credentials may have rotated to another user, which a broker
/// accepts on a new connection alone, so the next dial decides whether they are wrong.
fn not_renewed(cause: Error) -> Error {
    let message = format!("the login could not be renewed: {cause}");
    Error::new(ErrorKind::Network, message).with_source_of(&cause)
}
