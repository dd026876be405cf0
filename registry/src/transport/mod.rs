//! Carries a request to whichever URL of the registry answers it.
//!
//! No error from here is [`ErrorKind::Invalid`], so none can be taken for a record's fault.

mod endpoint;
mod login;
mod progress;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use steady_kafka_client::internal::{Annotate, inherit_gate, lock};
use steady_kafka_client::{Error, ErrorKind, Result, codec};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::endpoint::{Endpoint, EndpointSettings};
pub(crate) use self::login::Login;
use crate::health::{HealthTracker, RegistryHealth};

/// Where schemas are by their GUID.
pub(crate) const GUIDS: &str = "/schemas/guids/";

const MAX_REQUESTS_IN_FLIGHT: usize = 4;
/// How long a request for an unknown id keeps its place among those in flight. So a topic full of
/// garbage causes at most 20 requests a second for each URL.
const PAUSE_AFTER_UNKNOWN: Duration = Duration::from_millis(200);

pub(crate) struct Request {
    /// The path and query, which start with a slash and are escaped.
    pub target: String,
    /// The JSON of a POST. Every POST of the API is safe to repeat.
    pub body: Option<Bytes>,
    /// Whether something names what is asked for. One URL that lacks it may then only be behind.
    pub is_expected: bool,
}

/// What a registry has said.
pub(crate) enum Reply {
    Found(Bytes),
    /// It has no such subject, version or schema, in these words.
    Missing(String),
    /// It takes no such schema or subject.
    Refused(Error),
}

pub(crate) struct Transport {
    endpoints: Vec<Endpoint>,
    /// The endpoint that answered last.
    preferred: AtomicUsize,
    in_flight: Arc<Semaphore>,
    timeout: Duration,
    health: Mutex<HealthTracker>,
}

impl Transport {
    pub fn new(endpoints: Vec<Endpoint>, timeout: Duration) -> Self {
        Self {
            endpoints,
            preferred: AtomicUsize::new(0),
            in_flight: Arc::new(Semaphore::new(MAX_REQUESTS_IN_FLIGHT)),
            timeout,
            health: Mutex::new(HealthTracker::new()),
        }
    }

    pub fn health(&self) -> RegistryHealth {
        lock(&self.health).health(Instant::now())
    }

    /// The hosts and ports, without any login.
    pub fn addresses(&self) -> String {
        Vec::from_iter(self.endpoints.iter().map(Endpoint::to_string)).join(", ")
    }

    /// Tries each URL once.
    pub async fn send(&self, request: &Request) -> Result<Reply> {
        let turn = timeout(self.timeout, self.in_flight.clone().acquire_owned()).await;
        let Ok(Ok(turn)) = turn else {
            return Err(codec::unavailable(format_args!(
                "the schema registry at {} is still busy with this client's earlier requests",
                self.addresses()
            )));
        };
        let outcome = self.ask_each(request).await;
        lock(&self.health).note(outcome.as_ref().err(), Instant::now());
        if request.is_expected && matches!(outcome, Ok(Reply::Missing(_))) {
            tokio::spawn(inherit_gate(async move {
                sleep(PAUSE_AFTER_UNKNOWN).await;
                drop(turn);
            }));
        }
        outcome
    }

    async fn ask_each(&self, request: &Request) -> Result<Reply> {
        let (first, count) = (self.preferred.load(Ordering::Relaxed), self.endpoints.len());
        let (mut failures, mut missing) = (Vec::new(), String::new());
        for index in (first..count).chain(0..first) {
            let endpoint = &self.endpoints[index];
            lock(&self.health).requests += 1;
            match endpoint.ask(request, self.timeout).await {
                Ok(Reply::Missing(words)) if request.is_expected => missing = words,
                Ok(reply) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    if let Some(error) = combined(failures) {
                        tracing::warn!(
                            target: "steady_kafka::registry",
                            event = "failover",
                            "{error}. The one at {endpoint} has answered",
                        );
                    }
                    return Ok(reply);
                }
                Err(error) => {
                    failures.push(error.context(format_args!("the schema registry at {endpoint}")));
                }
            }
        }
        combined(failures).map_or(Ok(Reply::Missing(missing)), Err)
    }
}

/// One error with all of the messages, which is retriable if any of them is.
fn combined(failures: Vec<Error>) -> Option<Error> {
    let message = Vec::from_iter(failures.iter().map(Error::to_string)).join("; ");
    let retriable = failures.iter().find(|error| error.is_retriable());
    Some(match retriable {
        Some(error) => error.clone().with_kind(ErrorKind::Unavailable),
        None => failures.first()?.clone(),
    })
    .map(|error| error.reworded(message))
}
