//! Opens a client's connections: TCP, then TLS, then the Kafka handshake with its login.
//!
//! The dialer owns what those connections share: the settings, the pinned cluster id, the
//! measurements of each link and the back-off after a refused login. One dial opens one socket,
//! or with Kerberos one for each `opening` that it tries.
//!
//! A listener with another `security.protocol` closes the connection without a reply, and so does
//! a proxy that has no backend yet. The dialer cannot tell the two apart, so the error stays
//! retriable and carries a hint. The doctor has an experiment that can tell.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use steady_kafka_protocol::BrokerId;
use tokio::time::Instant;

use super::login::Login;
use super::opening::Opening;
use super::refusals::Refusals;
use super::{Address, Broker, Connection, Lane, Link, handshake};
use crate::config::Settings;
use crate::environment::{Environment, Stream};
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::health::LinkHealth;
use crate::pause::Stopwatch;
use crate::task::lock;
use crate::tls::{Prepared, TlsConnector};

const PORT_LACKS_TLS: &str = "the port probably has no TLS, or shares no TLS version or \
    cipher with this client. Check that security.protocol is that of the broker's listener";

#[derive(Debug)]
pub(crate) struct Dialer {
    pub(crate) settings: Settings,
    pub(crate) environment: Environment,
    tls: Option<TlsConnector>,
    cluster_id: OnceLock<String>,
    /// Once any connection has worked, the security protocol is right and errors get no hint.
    has_connected: AtomicBool,
    /// Where each broker was when a connection to it last worked.
    reached: Mutex<BTreeMap<BrokerId, Address>>,
    refusals: Mutex<Refusals>,
    links: Mutex<BTreeMap<BrokerId, Link>>,
}

/// Why one attempt to connect failed.
pub(crate) struct DialError {
    pub(crate) error: Error,
    /// The likely mistake, if the peer closed the connection just as a listener with another
    /// security protocol would.
    pub(crate) mismatch: Option<&'static str>,
}

impl From<Error> for DialError {
    fn from(error: Error) -> Self {
        let mismatch = None;
        Self { error, mismatch }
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
            reached: Mutex::default(),
            refusals: Mutex::default(),
            links: Mutex::default(),
        }
    }

    pub(crate) fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.get().map(String::as_str)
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
        let outcome = self.attempt(broker).await.map_err(|e| self.with_hint(e));
        let outcome = outcome.map_err(|error| self.with_address_hint(broker, error));
        let connection = outcome.inspect_err(|error| self.note_refusal(broker, error))?;
        self.has_connected.store(true, Ordering::Relaxed);
        lock(&self.refusals).handle_success(&broker.address);
        self.note_connection(broker, lane);
        Ok(connection)
    }

    /// Makes a connection to a bootstrap address one to `broker`, which advertises that address.
    ///
    /// Its handshake has shown the versions and the cluster, but not which broker it has reached.
    /// Requests need not wait for that check. Another broker of the same cluster refuses to store
    /// records, and its answer to a Fetch is never read, since the check's reply comes first.
    pub(super) fn reuse(&self, bootstrap: &Connection, broker: &Broker, lane: Lane) -> Connection {
        let (settings, link) = (&self.settings.client, self.link(broker.id));
        link.inherit_round_trip(bootstrap.link());
        let connection = bootstrap.reused_for(broker.clone(), link, settings);
        if let Some(cluster_id) = self.cluster_id.get().filter(|_| settings.checks_broker_id) {
            handshake::check_broker_id(&connection, cluster_id);
        }
        self.note_connection(broker, lane);
        connection
    }

    fn note_connection(&self, broker: &Broker, lane: Lane) {
        lock(&self.reached).insert(broker.id, broker.address.clone());
        tracing::debug!(
            target: "steady_kafka::net",
            event = "connected",
            broker = broker.id.0,
            ?lane,
            "connected to {broker}",
        );
    }

    /// Opens one connection, whatever has become of earlier ones.
    pub(crate) async fn attempt(&self, broker: &Broker) -> Result<Connection, DialError> {
        let settings = &self.settings.client;
        let mechanism = settings.sasl.as_ref().map(|sasl| sasl.mechanism());
        let login = (mechanism.transpose()?).map(|it| Login::new(it, self.environment.seed()));
        let tls = match &self.tls {
            Some(connector) => Some(connector.prepare().await?),
            None => None,
        };

        let mut opening = Opening::first(broker, settings.skip_probe, login.as_ref());
        loop {
            let mut stream = self.open(broker).await?;
            if let Some(tls) = &tls {
                stream = self.encrypt(stream, broker, tls).await?;
            }
            let connection =
                Connection::start(stream, broker.clone(), self.link(broker.id), settings);
            let result = handshake::run(
                &connection,
                opening,
                login.clone(),
                &self.cluster_id,
                settings.checks_broker_id,
            );
            let error = match result.await {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            // A SASL listener answers ApiVersions before the login, and nothing else.
            let answered_anyway = u64::from(settings.skip_probe && settings.sasl.is_none());
            let was_turned_away = error.kind() == ErrorKind::Network
                && connection.is_closed()
                && connection.replies() <= answered_anyway;
            if !was_turned_away {
                return Err(error.into());
            }
            let Some(next) = opening.next(settings.skip_probe, login.as_ref()) else {
                let is_first_contact = !self.has_connected.load(Ordering::Relaxed);
                let error = match opening.why_0_9_closes(login.as_ref()) {
                    Some(why) if is_first_contact && !settings.skip_probe => error.advice(why),
                    _ => error,
                };
                let mismatch = self.missing_security();
                return Err(DialError { error, mismatch });
            };
            opening = next;
        }
    }

    async fn open(&self, broker: &Broker) -> Result<Box<dyn Stream>> {
        let (route, limit) = (
            &self.settings.client.route,
            self.settings.client.request_timeout,
        );
        let connecting = route.open(&*self.environment.network, broker);
        let silence =
            || Error::new(ErrorKind::Timeout, "it does not answer").with_broker(broker.id);
        let opened = Stopwatch::start().timeout(limit, connecting).await;
        (opened.unwrap_or_else(|| Err(silence()))).map_err(|error| {
            error.context(format_args!("cannot connect to {}", route.describe(broker)))
        })
    }

    async fn encrypt(
        &self,
        stream: Box<dyn Stream>,
        broker: &Broker,
        tls: &Prepared,
    ) -> Result<Box<dyn Stream>, DialError> {
        let handshake = tls.handshake(stream, &broker.address.host);
        let limit = self.settings.client.request_timeout;
        let message = "it does not finish the TLS handshake. Check that the port has TLS";
        let (error, mismatch) = match Stopwatch::start().timeout(limit, handshake).await {
            Some(Ok(stream)) => return Ok(stream),
            Some(Err(it)) => (it.error, it.closed_in_silence.then_some(PORT_LACKS_TLS)),
            None => (Error::new(ErrorKind::Timeout, message), None),
        };
        let error = error.context(broker).with_broker(broker.id);
        Err(DialError { error, mismatch })
    }

    /// What a listener may need that these settings lack. `None` if they have both TLS and SASL.
    fn missing_security(&self) -> Option<&'static str> {
        Some(match (&self.tls, &self.settings.client.sasl) {
            (None, None) => {
                "the port probably needs SASL or TLS. \
                 Set security.protocol to SASL_PLAINTEXT, SASL_SSL or SSL"
            }
            (Some(_), None) => {
                "the port probably needs a SASL login. \
                 Set security.protocol to SASL_SSL, and give credentials"
            }
            (None, Some(_)) => "the port probably needs TLS. Set security.protocol to SASL_SSL",
            (Some(_), Some(_)) => return None,
        })
    }

    fn with_hint(&self, DialError { error, mismatch }: DialError) -> Error {
        match mismatch.filter(|_| !self.has_connected.load(Ordering::Relaxed)) {
            Some(mismatch) => error.advice(format_args!(
                "If that keeps happening, {mismatch}. `steady doctor` can confirm it"
            )),
            None => error,
        }
    }

    /// Names `advertised.listeners` if `error` is a failure to reach `broker` at an address that
    /// only the cluster has given. Where a connection has worked before, the address is right.
    pub(crate) fn with_address_hint(&self, broker: &Broker, error: Error) -> Error {
        use ErrorKind::{Network, Timeout, WrongCluster};
        let is_unreached = matches!(error.kind(), Network | Timeout | WrongCluster)
            && error.broker() == Some(broker.id.0);
        let is_new = !self.settings.client.bootstrap.contains(&broker.address)
            && lock(&self.reached).get(&broker.id) != Some(&broker.address);
        match is_unreached && is_new {
            true => error.advice(
                "A bootstrap address has worked, but never this one, which is from the broker's \
                 advertised.listeners. If the broker is running, correct that setting, or map \
                 the address with broker.address.rewrite",
            ),
            false => error,
        }
    }

    fn note_refusal(&self, broker: &Broker, error: &Error) {
        if error.kind() != ErrorKind::Authentication {
            return;
        }
        let (seed, now) = (self.environment.seed(), Instant::now());
        let pause = lock(&self.refusals).handle_refusal(&broker.address, error, seed, now);
        // Until a connection has worked, the caller of `connect` gets the error instead.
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
