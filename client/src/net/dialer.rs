//! Opens a client's connections, and keeps what they have in common.
//!
//! A listener with another security protocol just closes the connection, and so does a proxy
//! that has no backend yet. The first is a mistake and the second will pass. They are told apart
//! without sending anything new: a listener waits until the client speaks, and a proxy does not.
//! A network that cuts every request looks like such a listener for as long as it does so, which is
//! why `connect` believes the verdict only once it has lasted.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use steady_kafka_protocol::BrokerId;
use tokio::time::{Instant, sleep, timeout};

use super::login::Login;
use super::refusals::Refusals;
use super::{Broker, Connection, Lane, Link, handshake};
use crate::config::Settings;
use crate::environment::{Environment, Stream};
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::health::LinkHealth;
use crate::task::lock;
use crate::tls::{Prepared, TlsConnector};

/// How many connections must wait through a silence and then close, to point to a mistake.
const PROOFS: usize = 2;
/// How much longer a silence lasts than the peer took to close the first connection.
const SILENCE: Duration = Duration::from_millis(500);
/// A peer that takes longer than this to close is not answering what was said.
const PROMPT: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(crate) struct Dialer {
    pub(crate) settings: Settings,
    pub(crate) environment: Environment,
    tls: Option<TlsConnector>,
    cluster_id: OnceLock<String>,
    /// Once any connection has worked, the settings are right and a close is an outage.
    has_connected: AtomicBool,
    has_blamed_a_port: AtomicBool,
    refusals: Mutex<Refusals>,
    links: Mutex<BTreeMap<BrokerId, Link>>,
}

/// What the client was doing when the peer closed the connection.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Tls,
    Kafka,
}

enum Failure {
    /// The peer hung up, `after` the client first spoke at this stage.
    Closed {
        error: Error,
        stage: Stage,
        after: Duration,
    },
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Dialer {
    pub(crate) fn new(settings: Settings, environment: Environment) -> Self {
        Self {
            tls: settings.client.tls.clone().map(TlsConnector::new),
            settings,
            environment,
            cluster_id: OnceLock::new(),
            has_connected: AtomicBool::new(false),
            has_blamed_a_port: AtomicBool::new(false),
            refusals: Mutex::default(),
            links: Mutex::default(),
        }
    }

    pub(crate) fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.get().map(String::as_str)
    }

    /// Whether `error`, from a dial, is the verdict that a port has another security protocol.
    /// Any other mistake in the settings ends a dial before it could come to that.
    pub(crate) fn blames_a_port(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Config && self.has_blamed_a_port.load(Ordering::Relaxed)
    }

    pub(crate) fn link(&self, broker: BrokerId) -> Link {
        lock(&self.links).entry(broker).or_default().clone()
    }

    pub(crate) fn links(&self) -> Vec<LinkHealth> {
        let links = lock(&self.links);
        links
            .range(BrokerId(0)..)
            .map(|(&broker, link)| link.health(broker))
            .collect()
    }

    pub(super) async fn dial(&self, broker: &Broker, lane: Lane) -> Result<Connection> {
        lock(&self.refusals).check(&broker.address, Instant::now())?;
        let outcome = match self.attempt(broker, None).await {
            Ok(connection) => Ok(connection),
            Err(Failure::Other(error)) => Err(error),
            Err(Failure::Closed {
                error,
                stage,
                after,
            }) => self.look_into_close(broker, error, stage, after).await,
        };
        let connection = outcome.inspect_err(|error| self.note_refusal(broker, error))?;
        self.has_connected.store(true, Ordering::Relaxed);
        lock(&self.refusals).handle_success(&broker.address);
        tracing::debug!(
            target: "steady_kafka::net",
            event = "connected",
            broker = broker.id.0,
            ?lane,
            "connected to {broker}",
        );
        Ok(connection)
    }

    /// One connection, on which the client may keep a silence before a stage.
    async fn attempt(
        &self,
        broker: &Broker,
        silence: Option<(Stage, Duration)>,
    ) -> Result<Connection, Failure> {
        let settings = &self.settings.client;
        let silence = |stage| silence.filter(|(at, _)| *at == stage).map(|(_, time)| time);
        let mechanism = settings
            .sasl
            .as_ref()
            .map(|sasl| sasl.mechanism())
            .transpose()?;
        let login = mechanism.map(|mechanism| Login::new(mechanism, self.environment.seed()));
        let tls = match &self.tls {
            Some(connector) => Some(connector.prepare().await?),
            None => None,
        };

        let mut stream = self.open(broker).await?;
        if let Some(tls) = tls {
            stream = self
                .encrypt(stream, broker, &tls, silence(Stage::Tls))
                .await?;
        }
        let connection = Connection::start(stream, broker.clone(), self.link(broker.id), settings);
        if let Some(time) = silence(Stage::Kafka) {
            sleep(time).await;
            if connection.is_closed() {
                return Err(connection.end().into());
            }
        }
        let began = Instant::now();
        handshake::run(&connection, settings.skip_probe, login, &self.cluster_id)
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::Network if connection.is_closed() => {
                    // A listener that wants a login allows ApiVersions before it, and no more.
                    let allowed = u64::from(settings.skip_probe && settings.sasl.is_none());
                    if connection.replies() > allowed {
                        return Failure::Other(error);
                    }
                    Failure::Closed {
                        error,
                        stage: Stage::Kafka,
                        after: began.elapsed(),
                    }
                }
                _ => Failure::Other(error),
            })
    }

    async fn open(&self, broker: &Broker) -> Result<Box<dyn Stream>> {
        let connecting = self.environment.connector.connect(&broker.address);
        let (kind, why) = match timeout(self.settings.client.request_timeout, connecting).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => (ErrorKind::Network, error.to_string()),
            Err(_) => (ErrorKind::Timeout, "it does not answer".into()),
        };
        Err(Error::new(kind, format!("cannot connect to {broker}: {why}")).with_broker(broker.id))
    }

    async fn encrypt(
        &self,
        mut stream: Box<dyn Stream>,
        broker: &Broker,
        tls: &Prepared,
        silence: Option<Duration>,
    ) -> Result<Box<dyn Stream>, Failure> {
        let located = |error: Error| error.context(broker).with_broker(broker.id);
        if let Some(time) = silence
            && timeout(time, tokio::io::AsyncReadExt::read_u8(&mut stream))
                .await
                .is_ok()
        {
            return Err(located(Error::new(ErrorKind::Network, "it closed the connection")).into());
        }
        let (began, limit) = (Instant::now(), self.settings.client.request_timeout);
        match timeout(limit, tls.wrap(stream, &broker.address.host)).await {
            Ok(Ok(stream)) => Ok(stream),
            Ok(Err(error)) if error.kind() == ErrorKind::Network => Err(Failure::Closed {
                error: located(error),
                stage: Stage::Tls,
                after: began.elapsed(),
            }),
            Ok(Err(error)) => Err(located(error).into()),
            Err(_) => {
                let message = "it does not finish the TLS handshake. Check that the port has TLS";
                Err(located(Error::new(ErrorKind::Timeout, message)).into())
            }
        }
    }

    /// See the module's documentation.
    async fn look_into_close(
        &self,
        broker: &Broker,
        error: Error,
        stage: Stage,
        after: Duration,
    ) -> Result<Connection> {
        if self.has_connected.load(Ordering::Relaxed) {
            return Err(error);
        }
        let suspicion = self.suspicion(stage);
        let unproved = |error: Error| match suspicion {
            Some(suspicion) => error.advice(format_args!("If that keeps happening, {suspicion}")),
            None => error,
        };
        if after > PROMPT {
            return Err(unproved(error));
        }
        for _ in 0..PROOFS {
            match self.attempt(broker, Some((stage, after + SILENCE))).await {
                Ok(connection) => return Ok(connection),
                Err(Failure::Other(error)) => return Err(error),
                Err(Failure::Closed {
                    stage: at, after, ..
                }) if at == stage && after <= PROMPT => {}
                Err(Failure::Closed { error, .. }) => return Err(unproved(error)),
            }
        }
        let Some(suspicion) = suspicion else {
            return Err(error);
        };
        self.has_blamed_a_port.store(true, Ordering::Relaxed);
        let message =
            format!("{broker}: it hangs up as soon as this client speaks, so {suspicion}");
        Err(error.reworded(message).with_kind(ErrorKind::Config))
    }

    /// Why a listener would hang up on a client with these settings.
    fn suspicion(&self, stage: Stage) -> Option<&'static str> {
        let has_sasl = self.settings.client.sasl.is_some();
        Some(match (stage, self.tls.is_some(), has_sasl) {
            (Stage::Tls, ..) => {
                "the port probably has no TLS. \
                 Use one that has, or set security.protocol to PLAINTEXT or SASL_PLAINTEXT"
            }
            (_, false, false) => {
                "the port probably needs SASL or TLS. \
                 Set security.protocol to SASL_PLAINTEXT, SASL_SSL or SSL"
            }
            (_, true, false) => {
                "the port probably needs a SASL login. \
                 Set security.protocol to SASL_SSL, and give credentials"
            }
            (_, false, true) => "the port probably needs TLS. Set security.protocol to SASL_SSL",
            (_, true, true) => return None,
        })
    }

    fn note_refusal(&self, broker: &Broker, error: &Error) {
        if error.kind() != ErrorKind::Authentication {
            return;
        }
        let (seed, now) = (self.environment.seed(), Instant::now());
        let pause = lock(&self.refusals).handle_refusal(&broker.address, error, seed, now);
        // Before that, the caller of `connect` gets the error.
        if let Some(pause) = pause.filter(|_| self.has_connected.load(Ordering::Relaxed)) {
            tracing::error!(
                target: "steady_kafka::net",
                event = "login_refused",
                broker = broker.id.0,
                pause_ms = pause.as_millis() as u64,
                "{error}",
            );
        }
    }
}

#[cfg(test)]
mod tests;
