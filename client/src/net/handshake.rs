//! The first requests on a connection, which are safe to send to a broker of any version.
//!
//! ApiVersions makes a 0.9 broker drop other clients' requests, so it is sent only after the
//! broker has answered Metadata v1 in the v1 layout. Each connection decides for itself, and only
//! an answer counts: a timeout or a closed socket says nothing about the version.
//!
//! A SASL listener refuses that probe before a login, so `opening` chooses the first message.

use std::sync::OnceLock;
use std::time::Duration;

use steady_kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use steady_kafka_protocol::{ApiKey, ErrorCode, frame};

use super::login::{self, Login};
use super::opening::Opening;
use super::{Connection, Versions};
use crate::error::{Annotate, Error, ErrorKind, Result, broker_error};

/// The first version with feature levels. Later ones add nothing that is used here.
const API_VERSIONS_VERSION: i16 = 3;

/// Returns the connection with its version table, logged in and known to be of the right cluster.
pub(super) async fn run(
    connection: &Connection,
    opening: Opening,
    mut login: Option<Login>,
    cluster_id: &OnceLock<String>,
) -> Result<Connection> {
    if let Some(login) = login.take_if(|_| opening == Opening::KerberosToken) {
        login.start_without_handshake(connection).await?;
    }
    if opening != Opening::ApiVersions && !knows_api_versions(connection).await? {
        return match login {
            Some(_) => Err(connection.locate(crate::sasl::failure(login::NOT_EXPECTED))),
            None => Ok(connection.with_versions(Versions::kafka_0_9())),
        };
    }
    // Every broker that has the API knows v0, and a later version is used only if the answer
    // lists it. So not even this request is a guess.
    let asking = connection.with_versions(Versions::only(ApiKey::API_VERSIONS, 0));
    let connection = connection.with_versions(ask_versions(&asking, 0).await?);
    if let Some(login) = login {
        login.start(&connection).await?;
    }
    // Both go out together, after the login, because a broker answers only one ApiVersions before it.
    let (versions, ()) = tokio::try_join!(
        biased;
        ask_features(&connection),
        check_identity(&connection, cluster_id),
    )?;
    Ok(connection.with_versions(versions))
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
        connection.locate(Error::new(ErrorKind::Protocol, message).with_source(error))
    })
}

async fn ask_versions(connection: &Connection, version: i16) -> Result<Versions> {
    let request = ApiVersionsRequest {
        client_software_name: "steady-kafka".into(),
        client_software_version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    };
    let reply = connection.send(&request, version, Duration::ZERO).await?;
    match reply.error_code {
        ErrorCode::NONE => Ok(Versions::advertised(&reply)),
        code => Err(connection.locate(broker_error(code).context("it refused ApiVersions"))),
    }
}

/// The version table again, with feature levels if the broker has them.
async fn ask_features(connection: &Connection) -> Result<Versions> {
    let known = connection.versions();
    match known.check(ApiKey::API_VERSIONS, API_VERSIONS_VERSION) {
        Ok(()) => ask_versions(connection, API_VERSIONS_VERSION).await,
        Err(_) => Ok(known.clone()),
    }
}

/// Pins the cluster id at first contact, and refuses any other after it.
async fn check_identity(connection: &Connection, cluster_id: &OnceLock<String>) -> Result<()> {
    if connection.versions().highest::<MetadataRequest>()? < 2 {
        return Ok(());
    }
    let Some(id) = connection.call(&no_topics()).await?.cluster_id else {
        return Ok(());
    };
    let pinned = cluster_id.get_or_init(|| id.clone());
    if *pinned == id {
        return Ok(());
    }
    let message = format!(
        "it belongs to cluster {id:?}, and this client began with cluster {pinned:?}. \
         Check DNS and the bootstrap list, or restart the client if the move is meant"
    );
    Err(connection.locate(Error::new(ErrorKind::WrongCluster, message)))
}
