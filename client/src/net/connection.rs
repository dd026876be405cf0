//! The handle to one connection.
//!
//! Every request to a broker passes through [`Connection::submit`], which checks it against the
//! connection's version table. Calls queue the request at once, in call order, and the future
//! only waits: dropping it leaves the stream whole.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use steady_kafka_protocol::fetch_stream::FetchEvent;
use steady_kafka_protocol::messages::{FetchRequest, MetadataResponse};
use steady_kafka_protocol::{ApiKey, DecodeError, EncodeError, Request, frame};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::driver::{Command, ConnectionDriver, Renewal};
use super::pipeline::{Outgoing, Pipeline};
use super::reply::{Recipient, RequestError};
use super::status::ConnectionStatus;
use super::throttle::{Throttle, ThrottleTime, ThrottleTracker};
use super::{Broker, Link, Versions};
use crate::config::ClientSettings;
use crate::environment::Stream;
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::health::Timings;

/// One socket to one broker. It closes when the last clone and the last pending reply are dropped.
#[derive(Clone)]
pub struct Connection {
    requests: mpsc::UnboundedSender<Command>,
    endpoint: Arc<Endpoint>,
    versions: Arc<Versions>,
    /// What had been delivered when the handshake ended.
    delivered_before: u64,
    /// The handshake's answer to Metadata, without topics. Only a bootstrap connection keeps it.
    first_metadata: Option<Arc<MetadataResponse>>,
}

/// What the handles of one connection share.
struct Endpoint {
    status: Arc<ConnectionStatus>,
    client_id: String,
    link: Link,
    throttles: ThrottleTracker,
    next_id: AtomicI32,
}

impl Connection {
    /// Starts the task for `stream`. No request is allowed until a version table is set.
    pub(super) fn start(
        stream: Box<dyn Stream>,
        broker: Broker,
        link: Link,
        settings: &ClientSettings,
    ) -> Self {
        let throttles = ThrottleTracker::new(broker.clone(), settings.request_timeout);
        let pipeline = Pipeline::new(link.clone(), throttles.clone(), settings.request_timeout);
        let status = Arc::new(ConnectionStatus::new(broker));
        let (requests, receiver) = mpsc::unbounded_channel();
        let driver = ConnectionDriver::new(stream, receiver, pipeline, status.clone());
        tokio::spawn(crate::task::inherit_gate(driver.run()));
        let endpoint = Endpoint {
            status,
            client_id: settings.client_id.clone(),
            link,
            throttles,
            next_id: AtomicI32::new(1),
        };
        Self {
            requests,
            endpoint: Arc::new(endpoint),
            versions: Arc::default(),
            delivered_before: 0,
            first_metadata: None,
        }
    }

    pub(super) fn with_versions(&self, versions: Versions) -> Self {
        let delivered_before = self.replies();
        Self {
            versions: Arc::new(versions),
            delivered_before,
            ..self.clone()
        }
    }

    pub(super) fn with_first_metadata(self, reply: Option<MetadataResponse>) -> Self {
        let first_metadata = reply.map(Arc::new);
        Self {
            first_metadata,
            ..self
        }
    }

    /// The brokers and the controller, as a bootstrap broker listed them during the handshake.
    pub(crate) fn first_metadata(&self) -> Option<&MetadataResponse> {
        self.first_metadata.as_deref()
    }

    /// Whether there is no other handle, and so nobody who waits for a reply.
    pub(super) fn is_only_handle(&self) -> bool {
        self.requests.strong_count() == 1
    }

    /// When bytes last arrived.
    pub(super) fn read_at(&self) -> Option<Instant> {
        self.endpoint.status.read_at()
    }

    /// Makes a bootstrap connection one to `broker`, in errors, measurements and throttles.
    pub(super) fn reused_for(&self, broker: Broker, link: Link, settings: &ClientSettings) -> Self {
        let throttles = ThrottleTracker::new(broker.clone(), settings.request_timeout);
        self.endpoint.status.set_advertiser(broker);
        let _ = (self.requests).send(Command::Reuse(link.clone(), throttles.clone()));
        let endpoint = Endpoint {
            status: self.endpoint.status.clone(),
            client_id: self.endpoint.client_id.clone(),
            link,
            throttles,
            next_id: AtomicI32::new(self.next_id()),
        };
        Self {
            endpoint: Arc::new(endpoint),
            delivered_before: self.replies(),
            first_metadata: None,
            ..self.clone()
        }
    }

    /// Has the task renew the login, before the first request that comes after `renew_at`.
    pub(super) fn keep_logged_in(
        &self,
        renew_at: Instant,
        log_in: impl Fn(Self) -> Renewal + Send + 'static,
    ) {
        // The task must not keep its own connection open.
        let connection = self.downgrade();
        let renew = move || connection.upgrade().map(&log_in);
        let command = Command::KeepLoggedIn(renew_at, Box::new(renew));
        let _ = self.requests.send(command);
    }

    /// Counts the connection in `timings`, and has the task record its replies there.
    pub(super) fn record_in(&self, timings: Timings) {
        timings.record_connection();
        let _ = self.requests.send(Command::RecordIn(timings));
    }

    pub(super) fn downgrade(&self) -> WeakConnection {
        WeakConnection {
            requests: self.requests.downgrade(),
            endpoint: self.endpoint.clone(),
            versions: self.versions.clone(),
        }
    }

    /// Closes the connection, whoever uses it. The requests in flight fail with `reason`.
    pub(super) fn close(&self, reason: Error) {
        let reason = self.endpoint.status.end_with(reason);
        let _ = self.requests.send(Command::Close(reason));
    }

    /// The broker at the other end.
    pub fn broker(&self) -> &Broker {
        self.endpoint.status.broker()
    }

    /// What the broker understands.
    pub fn versions(&self) -> &Versions {
        &self.versions
    }

    /// The highest version of `R` that both sides have, or an error that names the broker.
    pub fn highest_version<R: Request>(&self) -> Result<i16> {
        let version = self.versions.highest::<R>();
        version.map_err(|error| self.locate(error))
    }

    /// The measured link to the broker.
    pub fn link(&self) -> &Link {
        &self.endpoint.link
    }

    /// The throttle that the broker has imposed, if it is in force or has only just ended.
    pub fn throttle(&self, now: Instant) -> Option<Throttle> {
        self.endpoint.throttles.current(now)
    }

    pub(super) fn throttles(&self) -> &ThrottleTracker {
        &self.endpoint.throttles
    }

    /// Bytes received so far.
    pub fn received(&self) -> u64 {
        self.endpoint.status.received()
    }

    /// Whether the connection has ended.
    pub fn is_closed(&self) -> bool {
        self.endpoint.status.end().is_some() || self.requests.is_closed()
    }

    /// Replies and batches delivered so far.
    pub(super) fn replies(&self) -> u64 {
        self.endpoint.status.delivered()
    }

    /// Whether it delivered a reply or a batch after its handshake.
    pub(super) fn was_useful(&self) -> bool {
        self.replies() > self.delivered_before
    }

    /// Adds the broker to an error.
    pub fn locate(&self, error: Error) -> Error {
        self.endpoint.status.locate(error)
    }

    /// Why a connection that dropped a request has ended.
    pub(super) fn end(&self) -> Error {
        self.endpoint.status.end().cloned().unwrap_or_else(|| {
            self.locate(Error::new(ErrorKind::Network, "the connection has ended"))
        })
    }

    /// Sends `request` in the highest version that both sides have.
    pub async fn call<R: Request>(&self, request: &R) -> Result<R::Response> {
        let version = self.highest_version::<R>()?;
        Ok(self.send(request, version, Duration::ZERO).await?)
    }

    /// Sends `request` in `version`. The broker may hold it for `wait`.
    pub fn send<R: Request>(
        &self,
        request: &R,
        version: i16,
        wait: Duration,
    ) -> impl Future<Output = Result<R::Response, RequestError>> + Send + use<R> {
        let chunks = self.frame(request, version);
        self.exchange(R::KEY, version, wait, chunks, decoder::<R>(version))
    }

    /// Sends a request on whose reply all later ones depend. If `judge` refuses that reply, the
    /// connection ends with its error before another is read.
    pub(super) fn require<R: Request>(
        &self,
        request: &R,
        version: i16,
        judge: fn(R::Response) -> Result<()>,
    ) {
        let judged = move |reply| frame::decode_response::<R>(reply, version).map(judge);
        let (chunks, recipient) = (self.frame(request, version), Recipient::judged(judged));
        if let Err(error) = self.submit(R::KEY, version, Duration::ZERO, chunks, recipient) {
            self.close(error);
        }
    }

    /// Sends an `R` that `encode` writes as chunks, given the correlation id and the client id.
    pub fn send_chunks<R: Request, F: FnOnce(i32, &str) -> Result<Vec<Bytes>, EncodeError>>(
        &self,
        version: i16,
        encode: F,
    ) -> futures::future::BoxFuture<'static, Result<R::Response, RequestError>> {
        let id = self.next_id();
        let chunks = encode(id, &self.endpoint.client_id).map(|chunks| (Some(id), chunks));
        Box::pin(self.exchange(
            R::KEY,
            version,
            Duration::ZERO,
            chunks,
            decoder::<R>(version),
        ))
    }

    /// Sends `request` and returns the reply's bytes, for the probe, whose reply may be in either of two versions.
    pub(super) async fn send_undecoded<R: Request>(
        &self,
        request: &R,
        version: i16,
    ) -> Result<Bytes> {
        let chunks = self.frame(request, version);
        Ok(self
            .exchange(R::KEY, version, Duration::ZERO, chunks, keep)
            .await?)
    }

    /// Sends a SASL token with only its length before it, as follows SaslHandshake v0.
    pub(super) async fn send_bare(&self, token: Bytes) -> Result<Bytes, RequestError> {
        let chunks = Ok((None, with_length(token)));
        self.exchange(ApiKey::SASL_HANDSHAKE, 0, Duration::ZERO, chunks, keep)
            .await
    }

    /// Sends a bare SASL token that gets no reply. If that fails, so does the next request.
    pub(super) fn send_last_bare(&self, token: Bytes) {
        let _ = self.requests.send(Command::Write(with_length(token)));
    }

    /// Sends a Fetch, whose reply is handed over batch by batch.
    pub fn fetch(&self, request: &FetchRequest, version: i16) -> Result<FetchReply> {
        self.stream_fetch(request, version, false)
    }

    /// As [`fetch`](Self::fetch), and the front of each large batch is handed over as it arrives.
    pub(crate) fn fetch_with_previews(
        &self,
        request: &FetchRequest,
        version: i16,
    ) -> Result<FetchReply> {
        self.stream_fetch(request, version, true)
    }

    fn stream_fetch(
        &self,
        request: &FetchRequest,
        version: i16,
        previews: bool,
    ) -> Result<FetchReply> {
        let (sender, events) = mpsc::unbounded_channel();
        // Never zero, so that the time spent reading the log is not taken for the round trip.
        let wait = Duration::from_millis(request.max_wait_ms.max(1) as u64);
        let recipient = Recipient::Streamed {
            previews,
            events: sender,
        };
        self.submit(
            ApiKey::FETCH,
            version,
            wait,
            self.frame(request, version),
            recipient,
        )?;
        Ok(FetchReply {
            events,
            connection: self.clone(),
        })
    }

    fn next_id(&self) -> i32 {
        self.endpoint.next_id.fetch_add(1, Ordering::Relaxed) & i32::MAX
    }

    fn frame<R: Request>(&self, request: &R, version: i16) -> Encoded {
        let (id, mut out) = (self.next_id(), BytesMut::new());
        frame::encode_request(&mut out, request, version, id, &self.endpoint.client_id)?;
        Ok((Some(id), vec![out.freeze()]))
    }

    fn exchange<T, D>(
        &self,
        key: ApiKey,
        version: i16,
        wait: Duration,
        encoded: Encoded,
        decode: D,
    ) -> impl Future<Output = Result<T, RequestError>> + Send + use<T, D>
    where
        T: Send + 'static,
        D: FnOnce(Bytes) -> Result<(T, ThrottleTime), DecodeError> + Send + 'static,
    {
        let (recipient, reply) = Recipient::whole(decode);
        let submitted = self.submit(key, version, wait, encoded, recipient);
        let connection = self.clone();
        async move {
            submitted?;
            match reply.await {
                Ok(result) => result,
                Err(_) => {
                    connection.requests.closed().await;
                    Err(RequestError {
                        error: connection.end(),
                        written: true,
                    })
                }
            }
        }
    }

    fn submit(
        &self,
        key: ApiKey,
        version: i16,
        wait: Duration,
        encoded: Encoded,
        recipient: Recipient,
    ) -> Result<()> {
        self.versions
            .check(key, version)
            .map_err(|error| self.locate(error))?;
        let (correlation_id, chunks) = encoded.map_err(|error| {
            let message = format!("its {key} v{version} cannot express this request: {error}");
            self.locate(Error::new(ErrorKind::Unsupported, message).with_source(error))
        })?;
        let span = tracing::debug_span!(
            target: "steady_kafka::net",
            "request",
            api = %key,
            version,
            broker = self.broker().id.0,
            client_id = self.endpoint.client_id,
            correlation_id,
        );
        let request = Outgoing {
            key,
            version,
            correlation_id,
            chunks,
            wait,
            recipient,
            span,
        };
        self.requests
            .send(Command::Send(request))
            .map_err(|_| self.end())
    }
}

/// A handle that does not keep its connection open.
pub(super) struct WeakConnection {
    requests: mpsc::WeakUnboundedSender<Command>,
    endpoint: Arc<Endpoint>,
    versions: Arc<Versions>,
}

impl WeakConnection {
    pub(super) fn is_closed(&self) -> bool {
        self.endpoint.status.end().is_some()
    }

    pub(super) fn upgrade(&self) -> Option<Connection> {
        Some(Connection {
            requests: self.requests.upgrade()?,
            endpoint: self.endpoint.clone(),
            versions: self.versions.clone(),
            delivered_before: 0,
            first_metadata: None,
        })
    }
}

impl fmt::Debug for WeakConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WeakConnection({})", self.endpoint.status.broker())
    }
}

/// A Fetch reply, as its parts arrive.
#[derive(Debug)]
pub struct FetchReply {
    events: mpsc::UnboundedReceiver<Result<Vec<FetchEvent>, Error>>,
    connection: Connection,
}

impl FetchReply {
    /// The next events. The reply is over after [`FetchEvent::End`] or an error.
    pub fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<Result<Vec<FetchEvent>, Error>> {
        let events = self.events.poll_recv(cx);
        events.map(|events| events.unwrap_or_else(|| Err(self.connection.end())))
    }
}

/// A correlation id and the frame that carries it.
type Encoded = Result<(Option<i32>, Vec<Bytes>), EncodeError>;

fn with_length(token: Bytes) -> Vec<Bytes> {
    let length = (token.len() as u32).to_be_bytes();
    vec![Bytes::copy_from_slice(&length), token]
}

fn keep(frame: Bytes) -> Result<(Bytes, ThrottleTime), DecodeError> {
    Ok((frame, ThrottleTime::default()))
}

fn decoder<R: Request>(
    version: i16,
) -> impl FnOnce(Bytes) -> Result<(R::Response, ThrottleTime), DecodeError> + Send + 'static {
    move |frame| {
        let reply = frame::decode_response::<R>(frame, version)?;
        let throttle = ThrottleTime::new(R::throttle_ms(&reply), R::client_throttles(version));
        Ok((reply, throttle))
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Connection({})", self.broker())
    }
}
