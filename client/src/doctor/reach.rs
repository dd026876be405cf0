//! The way to each broker: DNS, TCP, TLS, SASL and versions.
//!
//! The last steps go through the client's own dialer, so the doctor meets exactly what a client
//! would, and is as gentle with old brokers.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use futures::future::join_all;
use steady_kafka_protocol::BrokerId;
use tokio::time::Instant;

use super::report::{counted, some_of};
use super::{Check, Status, Step, Visit, age, coordinators, silence};
use crate::cluster::View;
use crate::environment::Stream;
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::net::{Broker, Connection};
use crate::tls::TlsConnector;

/// How far one address could be followed.
struct Walk {
    broker: Broker,
    passed: Vec<Step>,
    end: Result<Connection, (Step, Error)>,
}

impl Visit {
    /// Fills in the view and the brokers that answer. Returns whether there is a view.
    pub(super) async fn reach(&mut self, checks: &mut Vec<Check>) -> bool {
        let addresses = self.cluster().settings().client.bootstrap.clone();
        let stand_ins = (1..).zip(addresses).map(|(n, address)| Broker {
            id: BrokerId(-n),
            address,
            rack: None,
        });
        let mut bootstrap = self.walk_all(stand_ins.collect()).await;
        if bootstrap.iter().all(|walk| walk.end.is_err()) {
            checks.extend(summary(&bootstrap, Status::Failed));
            return false;
        }
        let mut wanted = self.topics.clone();
        if !wanted.iter().any(|name| &**name == coordinators::TOPIC) {
            wanted.push(coordinators::TOPIC.into());
        }
        match self.in_time(self.metadata(wanted)).await {
            Ok(view) => self.view = view,
            Err(error) => {
                checks.extend(summary(&bootstrap, Status::Warning));
                checks.push(Check::failed(Step::Metadata, error));
                return false;
            }
        }

        let mut walks = self
            .walk_all(self.view.brokers.values().cloned().collect())
            .await;
        for walk in &mut walks {
            let is_bootstrap = bootstrap
                .iter()
                .any(|b| b.broker.address == walk.broker.address);
            match &mut walk.end {
                Ok(connection) => drop(self.reached.insert(walk.broker.id, connection.clone())),
                Err((Step::Dns | Step::Tcp, error)) if !is_bootstrap => {
                    *error = error.clone().advice(
                        "The bootstrap address works, but clients go on to the one that the \
                         broker advertises: check its advertised.listeners",
                    );
                }
                Err(_) => {}
            }
        }
        bootstrap.retain(|b| {
            walks
                .iter()
                .all(|walk| walk.broker.address != b.broker.address)
        });
        let known = if walks.is_empty() { &bootstrap } else { &walks };
        let connections: Vec<_> = known
            .iter()
            .filter_map(|walk| walk.end.as_ref().ok())
            .collect();
        checks.extend(age::judge(&connections));
        walks.extend(bootstrap);
        checks.extend(summary(&walks, Status::Warning));
        let id = self
            .cluster()
            .cluster_id()
            .map(|id| format!(" {id:?}"))
            .unwrap_or_default();
        checks.push(match self.view.brokers.len() {
            0 => Check::unknown(
                Step::Metadata,
                "no broker is listed, as with Kafka 0.9 before its first topic",
            ),
            count => Check::ok(
                Step::Metadata,
                format!("the cluster{id} has {}", counted(count, "live broker")),
            ),
        });
        true
    }

    /// A list of all topics leaves out one that is denied, so those `wanted` are asked for by name.
    async fn metadata(&self, wanted: Vec<Arc<str>>) -> Result<View> {
        let mut view = self.admin.view(Some(wanted)).await?;
        if self.topics.is_empty() {
            view.topics.extend(self.admin.view(None).await?.topics);
        }
        Ok(view)
    }

    async fn walk_all(&self, brokers: Vec<Broker>) -> Vec<Walk> {
        join_all(brokers.into_iter().map(|broker| self.walk(broker))).await
    }

    async fn walk(&self, broker: Broker) -> Walk {
        let (mut passed, mut step) = (Vec::new(), Step::Dns);
        let end = match tokio::time::timeout(self.limit, self.follow(&broker, &mut passed, &mut step)).await {
            Ok(end) => end,
            Err(_) => Err(super::too_late(self.limit).context(&broker).advice(match step {
                Step::Dns => "Check this machine's resolver",
                Step::Tcp => "A firewall may be dropping the packets",
                _ => "The port accepts connections: check that it is Kafka's, and that the broker is not hung",
            })),
        };
        passed.retain(|&passed| end.is_ok() || passed < step);
        let end = end.map_err(|error| (step, error.with_broker(broker.id)));
        Walk {
            broker,
            passed,
            end,
        }
    }

    /// Leaves in `step` the one that it failed at, or was cancelled at.
    async fn follow(
        &self,
        broker: &Broker,
        passed: &mut Vec<Step>,
        step: &mut Step,
    ) -> Result<Connection> {
        let (settings, environment) = (
            &self.cluster().settings().client,
            self.cluster().environment(),
        );
        let address = &broker.address;
        let network =
            |why: std::io::Error| Error::new(ErrorKind::Network, format!("{broker}: {why}"));
        // A simulated network has names of its own, which no resolver knows.
        if environment.is_real() && address.host.parse::<IpAddr>().is_err() {
            let found = tokio::net::lookup_host((&*address.host, address.port)).await;
            drop(found.map_err(|why| {
                network(why).advice("Check the name, and this machine's resolver")
            })?);
            passed.push(Step::Dns);
        }
        *step = Step::Tcp;
        let stream = environment.connector.connect(address).await;
        let stream = stream.map_err(|why| {
            network(why).advice("Check the port, and that a broker is running there")
        })?;
        passed.push(Step::Tcp);
        *step = Step::Tls;
        let has_tls = match settings.tls {
            Some(_) => Some(self.encrypt(stream, broker).await.is_ok()),
            None => None,
        };
        if has_tls != Some(false) {
            *step = Step::Versions;
        }
        passed.extend(has_tls.map(|_| Step::Tls));
        let began = Instant::now();
        let mut result = self.cluster().general().connect(broker).await;
        if matches!(&result, Err(error) if error.kind() == ErrorKind::Network) {
            let lasted = began.elapsed();
            let mut stream = (environment.connector.connect(address).await).map_err(network)?;
            if has_tls == Some(true) {
                stream = self.encrypt(stream, broker).await?;
            }
            (silence::stays_open(stream, broker, lasted).await)
                .inspect_err(|_| *step = Step::Tcp)?;
            result = silence::confirm_mismatch(self.cluster(), broker).await;
        }
        let connection = result.inspect_err(|error| *step = failed_step(error, has_tls))?;
        passed.extend(settings.sasl.as_ref().map(|_| Step::Sasl));
        Ok(connection)
    }

    /// Runs the TLS handshake, if the settings have TLS.
    async fn encrypt(&self, stream: Box<dyn Stream>, broker: &Broker) -> Result<Box<dyn Stream>> {
        let Some(tls) = self.cluster().settings().client.tls.clone() else {
            return Ok(stream);
        };
        let tls = TlsConnector::new(tls).prepare().await?;
        let encrypted = tls.wrap(stream, &broker.address.host).await;
        encrypted.map_err(|error| error.context(broker))
    }
}

/// The step that the dialer's `error` belongs to. `has_tls` says whether the doctor's own TLS
/// handshake succeeded, and is `None` without TLS.
fn failed_step(error: &Error, has_tls: Option<bool>) -> Step {
    match (error.kind(), has_tls) {
        (ErrorKind::Tls, _) | (_, Some(false)) | (ErrorKind::Config, None) => Step::Tls,
        (ErrorKind::Authentication | ErrorKind::Credentials | ErrorKind::Config, _) => Step::Sasl,
        _ => Step::Versions,
    }
}

/// One check for each step that some passed, and one for each address that failed. A bootstrap
/// address that fails counts as `spare`.
fn summary(walks: &[Walk], spare: Status) -> Vec<Check> {
    let (mut checks, mut passed) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for walk in walks {
        for &step in &walk.passed {
            passed.entry(step).or_default().push(&walk.broker);
        }
        let Err((step, error)) = walk.end.clone() else {
            continue;
        };
        let is_spare = walk.broker.id.0 < 0 && error.kind() != ErrorKind::WrongCluster;
        checks.push(match spare {
            Status::Warning if is_spare => {
                Check::warning(step, error.advice("Other bootstrap addresses work"))
            }
            _ => Check::failed(step, error),
        });
    }
    let passed = passed.into_iter().map(|(step, brokers)| {
        let verb = match step {
            Step::Dns => "resolved",
            Step::Tcp => "connected to",
            Step::Tls => "encrypted to",
            _ => "logged in to",
        };
        Check::ok(step, format!("{verb} {}", some_of(&brokers)))
    });
    passed.chain(checks).collect()
}
