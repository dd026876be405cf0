//! Checks that each broker can be reached: DNS, TCP, TLS, SASL and API versions.
//!
//! The last steps go through the client's own dialer, so the doctor meets exactly what a client
//! would, and sends an old broker nothing that could harm it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use futures::future::join_all;
use steady_kafka_protocol::BrokerId;
use tokio::time::Instant;

use super::report::{counted, some_of};
use super::{Check, Status, Step, Survey, coordinators, silence, versions};
use crate::cluster::View;
use crate::environment::Stream;
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::net::{Broker, Connection};
use crate::tls::TlsConnector;

/// How far connecting to one address got.
struct Attempt {
    broker: Broker,
    passed: Vec<Step>,
    end: Result<Connection, (Step, Error)>,
}

/// Fills in the view and the brokers that answer. Returns whether there is a view.
pub(super) async fn check(survey: &mut Survey, checks: &mut Vec<Check>) -> bool {
    let addresses = survey.cluster().settings().client.bootstrap.clone();
    let seeds = (1..).zip(addresses).map(|(n, address)| Broker {
        id: BrokerId(-n),
        address,
        rack: None,
    });
    let mut bootstrap = try_all(survey, seeds.collect()).await;
    if bootstrap.iter().all(|attempt| attempt.end.is_err()) {
        checks.extend(summary(survey, &bootstrap, Status::Failed));
        return false;
    }
    let mut wanted = survey.topics.clone();
    if !wanted.iter().any(|name| &**name == coordinators::TOPIC) {
        wanted.push(coordinators::TOPIC.into());
    }
    match survey.in_time(metadata(survey, wanted)).await {
        Ok(view) => survey.view = view,
        Err(error) => {
            checks.extend(summary(survey, &bootstrap, Status::Warning));
            checks.push(Check::failed(Step::Metadata, error));
            return false;
        }
    }

    let mut attempts = try_all(survey, survey.view.brokers.values().cloned().collect()).await;
    for attempt in &mut attempts {
        match &mut attempt.end {
            Ok(connection) => drop(survey.reached.insert(attempt.broker.id, connection.clone())),
            Err((Step::Dns | Step::Tcp, error)) => {
                *error = survey
                    .cluster()
                    .with_address_hint(&attempt.broker, error.clone());
            }
            Err(_) => {}
        }
    }
    bootstrap.retain(|b| {
        attempts
            .iter()
            .all(|attempt| attempt.broker.address != b.broker.address)
    });
    let known = if attempts.is_empty() {
        &bootstrap
    } else {
        &attempts
    };
    let connections: Vec<_> = known
        .iter()
        .filter_map(|attempt| attempt.end.as_ref().ok())
        .collect();
    checks.extend(versions::check(&connections));
    checks.extend(shared_target(survey));
    attempts.extend(bootstrap);
    checks.extend(summary(survey, &attempts, Status::Warning));
    let id = survey
        .cluster()
        .cluster_id()
        .map(|id| format!(" {id:?}"))
        .unwrap_or_default();
    checks.push(match survey.view.brokers.len() {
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

/// Warns if the rewrite rules send two brokers to one address. With TLS a proxy there can tell
/// them apart by the server name.
fn shared_target(survey: &Survey) -> Option<Check> {
    let (settings, mut targets) = (&survey.cluster().settings().client, BTreeMap::new());
    let mut brokers = survey
        .view
        .brokers
        .values()
        .filter(|_| settings.tls.is_none());
    brokers.find_map(|broker| {
        let target = settings.route.target(&broker.address);
        let other = targets.insert(target.clone(), broker)?;
        let message = format!(
            "{other} and {broker} are both reached at {target}, so one would get the other's \
             requests. Give each broker an address of its own, in its advertised.listeners or in \
             broker.address.rewrite"
        );
        Some(Check::warning(Step::Tcp, message))
    })
}

/// A list of all topics leaves out one that is denied, so those `wanted` are asked for by name.
async fn metadata(survey: &Survey, wanted: Vec<Arc<str>>) -> Result<View> {
    let mut view = survey.admin.view(Some(wanted)).await?;
    if survey.topics.is_empty() {
        let all = survey.admin.view(None).await?.topics;
        (view.topics).extend(all.values().map(|it| (it.name.clone(), it.clone())));
    }
    Ok(view)
}

async fn try_all(survey: &Survey, brokers: Vec<Broker>) -> Vec<Attempt> {
    join_all(
        brokers
            .into_iter()
            .map(|broker| try_address(survey, broker)),
    )
    .await
}

async fn try_address(survey: &Survey, broker: Broker) -> Attempt {
    let (mut passed, mut step) = (Vec::new(), Step::Dns);
    let route = &survey.cluster().settings().client.route;
    let end = match tokio::time::timeout(survey.step_timeout, connect_by_steps(survey, &broker, &mut passed, &mut step)).await {
        Ok(end) => end,
        Err(_) => Err(super::too_late(survey.step_timeout).context(route.describe(&broker)).advice(match step {
            Step::Dns => "Check this machine's resolver",
            Step::Tcp => "A firewall may be dropping the packets",
            _ => "The port accepts connections: check that it is Kafka's, and that the broker is not hung",
        })),
    };
    passed.retain(|&passed| end.is_ok() || passed < step);
    let end = end.map_err(|error| (step, error.with_broker(broker.id)));
    Attempt {
        broker,
        passed,
        end,
    }
}

/// Keeps `step` at the step under way, so that the caller knows which one failed or timed out.
async fn connect_by_steps(
    survey: &Survey,
    broker: &Broker,
    passed: &mut Vec<Step>,
    step: &mut Step,
) -> Result<Connection> {
    let (settings, environment) = (
        &survey.cluster().settings().client,
        survey.cluster().environment(),
    );
    let (route, way) = (&settings.route, settings.route.describe(broker));
    let open = || route.open(&*environment.network, broker);
    let network = |why: std::io::Error| Error::new(ErrorKind::Network, format!("{way}: {why}"));
    let address = route.first_hop(&broker.address);
    // Another connector may have names of its own, which no resolver knows.
    if environment.uses_resolver && address.host.parse::<IpAddr>().is_err() {
        let found = tokio::net::lookup_host((&*address.host, address.port)).await;
        drop(
            found.map_err(|why| {
                network(why).advice("Check the name, and this machine's resolver")
            })?,
        );
        passed.push(Step::Dns);
    }
    *step = Step::Tcp;
    let stream = open().await.map_err(|error| match error.kind() {
        ErrorKind::Network => error
            .context(&way)
            .advice("Check the port, and that a server is running there"),
        _ => error.context(&way),
    })?;
    passed.push(Step::Tcp);
    *step = Step::Tls;
    let has_tls = match settings.tls {
        Some(_) => Some(encrypt(survey, stream, broker).await.is_ok()),
        None => None,
    };
    if has_tls != Some(false) {
        *step = Step::Versions;
    }
    passed.extend(has_tls.map(|_| Step::Tls));
    let began = Instant::now();
    let mut result = survey.cluster().general().connect(broker).await;
    if matches!(&result, Err(error) if error.kind() == ErrorKind::Network) {
        let lasted = began.elapsed();
        let mut stream = open().await.map_err(|error| error.context(&way))?;
        if has_tls == Some(true) {
            stream = encrypt(survey, stream, broker).await?;
        }
        (silence::stays_open(stream, broker, lasted).await).inspect_err(|_| *step = Step::Tcp)?;
        result = silence::confirm_mismatch(survey.cluster(), broker).await;
    }
    let connection = result.inspect_err(|error| *step = failed_step(error, has_tls))?;
    passed.extend(settings.sasl.as_ref().map(|_| Step::Sasl));
    Ok(connection)
}

/// Runs the TLS handshake, if the settings have TLS.
async fn encrypt(
    survey: &Survey,
    stream: Box<dyn Stream>,
    broker: &Broker,
) -> Result<Box<dyn Stream>> {
    let Some(tls) = survey.cluster().settings().client.tls.clone() else {
        return Ok(stream);
    };
    let tls = TlsConnector::new(tls).prepare().await?;
    let encrypted = tls.wrap(stream, &broker.address.host).await;
    encrypted.map_err(|error| error.context(broker))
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

/// One check for each step that some addresses passed, and one for each address that failed. A
/// bootstrap address that fails gets the status `spare`.
fn summary(survey: &Survey, attempts: &[Attempt], spare: Status) -> Vec<Check> {
    let route = &survey.cluster().settings().client.route;
    let (mut checks, mut passed) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for attempt in attempts {
        for &step in &attempt.passed {
            passed
                .entry(step)
                .or_default()
                .push(route.describe(&attempt.broker));
        }
        let Err((step, error)) = attempt.end.clone() else {
            continue;
        };
        let is_spare = attempt.broker.id.0 < 0 && error.kind() != ErrorKind::WrongCluster;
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
