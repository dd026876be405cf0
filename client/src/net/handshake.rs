//! Opening a connection without harming a broker of any age.
//!
//! ApiVersions makes a 0.9 broker drop other clients' requests, so it is sent only after the
//! broker has answered Metadata v1 in the v1 layout. Each connection decides for itself, and only
//! an answer counts: a timeout or a closed socket says nothing about the version.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use steady_kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use steady_kafka_protocol::{ApiKey, BrokerId, ErrorCode, frame};

use super::{Broker, Connection, Lane, Link, Versions};
use crate::config::Settings;
use crate::environment::Environment;
use crate::error::{Annotate, Error, ErrorKind, Result, broker_error};
use crate::health::LinkHealth;
use crate::task::lock;

/// The first version with feature levels. Later ones add nothing that is used here.
const API_VERSIONS_VERSION: i16 = 3;

/// Opens a client's connections, and keeps what they have in common.
#[derive(Debug)]
pub(crate) struct Dialer {
    pub(crate) settings: Settings,
    pub(crate) environment: Environment,
    cluster_id: OnceLock<String>,
    links: Mutex<BTreeMap<BrokerId, Link>>,
}

impl Dialer {
    pub(crate) fn new(settings: Settings, environment: Environment) -> Self {
        Self {
            settings,
            environment,
            cluster_id: OnceLock::new(),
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
        let connection = self.open(broker).await?;
        let connection = self
            .negotiate(&connection)
            .await
            .map_err(explain_early_close)?;
        tracing::debug!(
            target: "steady_kafka::net",
            event = "connected",
            broker = broker.id.0,
            ?lane,
            "connected to {broker}",
        );
        Ok(connection)
    }

    async fn open(&self, broker: &Broker) -> Result<Connection> {
        let settings = &self.settings.client;
        let connecting = self.environment.connector.connect(&broker.address);
        let (kind, why) = match tokio::time::timeout(settings.request_timeout, connecting).await {
            Ok(Ok(stream)) => {
                return Ok(Connection::start(
                    stream,
                    broker.clone(),
                    self.link(broker.id),
                    settings,
                ));
            }
            Ok(Err(error)) => (ErrorKind::Network, error.to_string()),
            Err(_) => (ErrorKind::Timeout, "it does not answer".into()),
        };
        Err(Error::new(kind, format!("cannot connect to {broker}: {why}")).with_broker(broker.id))
    }

    async fn negotiate(&self, connection: &Connection) -> Result<Connection> {
        if !self.settings.client.skip_probe && !knows_api_versions(connection).await? {
            return Ok(connection.with_versions(Versions::kafka_0_9()));
        }
        let versions = ask_versions(connection).await?;
        self.check_identity(&connection.with_versions(versions.clone()))
            .await?;
        Ok(connection.with_versions(versions))
    }

    /// Pins the cluster id at first contact, and refuses any other after it.
    async fn check_identity(&self, connection: &Connection) -> Result<()> {
        if connection.versions().highest::<MetadataRequest>()? < 2 {
            return Ok(());
        }
        let Some(id) = connection.call(&no_topics()).await?.cluster_id else {
            return Ok(());
        };
        let pinned = self.cluster_id.get_or_init(|| id.clone());
        if *pinned == id {
            return Ok(());
        }
        let message = format!(
            "it belongs to cluster {id:?}, and this client began with cluster {pinned:?}. \
             Check DNS and the bootstrap list, or restart the client if the move is meant"
        );
        Err(connection.locate(Error::new(ErrorKind::WrongCluster, message)))
    }
}

fn no_topics() -> MetadataRequest {
    MetadataRequest {
        topics: Some(Vec::new()),
        ..Default::default()
    }
}

/// The probe. 0.9 ignores the version and lists every topic in the v0 layout.
async fn knows_api_versions(connection: &Connection) -> Result<bool> {
    let probing = connection.with_versions(Versions::only(ApiKey::METADATA, 1));
    let reply = probing.send_undecoded(&no_topics(), 1).await?;
    let read_as = |version| frame::decode_response::<MetadataRequest>(reply.clone(), version);
    if read_as(1).is_ok_and(|metadata| metadata.topics.is_empty()) {
        return Ok(true);
    }
    read_as(0).map(|_| false).map_err(|error| {
        let message = format!("its reply is not Kafka's ({error}). Check the host and port");
        connection.locate(Error::new(ErrorKind::Protocol, message))
    })
}

/// Asks in v0, which every broker that has the API knows, and again in a later version only if
/// the answer lists it. So not even this request is a guess.
async fn ask_versions(connection: &Connection) -> Result<Versions> {
    let request = ApiVersionsRequest {
        client_software_name: "steady-kafka".into(),
        client_software_version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    };
    let ask = async |versions: Versions, version| {
        let asking = connection.with_versions(versions);
        let reply = asking.send(&request, version, Duration::ZERO).await?;
        match reply.error_code {
            ErrorCode::NONE => Ok(Versions::advertised(&reply)),
            code => Err(connection.locate(broker_error(code).context("it refused ApiVersions"))),
        }
    };
    let versions = ask(Versions::only(ApiKey::API_VERSIONS, 0), 0).await?;
    match versions.check(ApiKey::API_VERSIONS, API_VERSIONS_VERSION) {
        Ok(()) => ask(versions, API_VERSIONS_VERSION).await,
        Err(_) => Ok(versions),
    }
}

fn explain_early_close(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Network => error.advice(
            "If that keeps happening, the port may need TLS or SASL (see security.protocol)",
        ),
        _ => error,
    }
}
