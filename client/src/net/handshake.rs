//! The first requests on a connection, which are safe to send to a broker of any version.
//!
//! ApiVersions makes a 0.9 broker drop other clients' requests, so it is sent only after the
//! broker has answered Metadata v1 in the v1 layout. Each connection decides for itself, and only
//! an answer counts: a timeout or a closed socket says nothing about the version.
//!
//! A SASL listener refuses that probe before a login, so `opening` chooses the first message.

use std::sync::OnceLock;
use std::time::Duration;

use steady_kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest, MetadataResponse};
use steady_kafka_protocol::{ApiKey, ErrorCode, frame};

use super::login::{self, Login};
use super::opening::Opening;
use super::{Connection, Versions};
use crate::error::{Annotate, Error, ErrorKind, Result, broker_error};

/// The first ApiVersions with feature levels.
const FIRST_WITH_FEATURES: i16 = 3;
/// The first ApiVersions in which a client can say whom it expects to have reached (KIP-1242).
const FIRST_WITH_IDENTITY: i16 = 5;
/// What older releases of Redpanda report as the cluster id until the cluster has one.
const PLACEHOLDER_CLUSTER_ID: &str = "redpanda.initializing";

/// Returns the connection with its version table, logged in and known to be of the right cluster.
pub(super) async fn run(
    connection: &Connection,
    opening: Opening,
    mut login: Option<Login>,
    cluster_id: &OnceLock<String>,
    checks_broker_id: bool,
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
    let connection = connection.with_versions(ask_versions(&asking, 0, None).await?);
    if let Some(login) = login {
        login.start(&connection).await?;
    }
    // Both go out together, after the login, because a broker answers only one ApiVersions before it.
    let (versions, identity) = tokio::join!(
        biased;
        ask_features(&connection, cluster_id.get().filter(|_| checks_broker_id)),
        check_identity(&connection, cluster_id),
    );
    // A broker of another cluster fails both, and this error says more.
    let metadata = identity?.filter(|_| connection.broker().id.0 < 0);
    Ok(connection
        .with_versions(versions?)
        .with_first_metadata(metadata))
}

/// Asks the broker whether it is the one that a reused bootstrap connection is now taken for, if it
/// can tell (KIP-1242). The request is queued at once, and a refusal ends the connection.
pub(super) fn check_broker_id(connection: &Connection, cluster_id: &String) {
    let versions = connection.versions();
    if (versions.check(ApiKey::API_VERSIONS, FIRST_WITH_IDENTITY)).is_ok() {
        let request = versions_request(connection, Some(cluster_id));
        connection.require(&request, FIRST_WITH_IDENTITY, |reply| {
            match reply.error_code {
                ErrorCode::NONE => Ok(()),
                code => Err(refusal(code)),
            }
        });
    }
}

fn no_topics() -> MetadataRequest {
    MetadataRequest {
        topics: Some(Vec::new()),
        ..Default::default()
    }
}

/// The probe. 0.9 ignores the version and answers in the v0 layout, to the last byte. Other
/// implementations may list topics in their v1 reply, or leave bytes over.
async fn knows_api_versions(connection: &Connection) -> Result<bool> {
    let probing = connection.with_versions(Versions::only(ApiKey::METADATA, 1));
    let reply = probing.send_undecoded(&no_topics(), 1).await?;
    if frame::decode_response_exactly::<MetadataRequest>(reply.clone(), 0).is_ok() {
        return Ok(false);
    }
    let as_asked = frame::decode_response::<MetadataRequest>(reply, 1);
    as_asked.map(|_| true).map_err(|error| {
        let message = format!("its reply is not Kafka's ({error}). Check the host and port");
        connection.locate(Error::new(ErrorKind::Protocol, message).with_source(error))
    })
}

/// With a `cluster_id`, the broker checks that it is the one that this connection was meant for.
fn versions_request(connection: &Connection, cluster_id: Option<&String>) -> ApiVersionsRequest {
    let mut request = ApiVersionsRequest {
        client_software_name: "steady-kafka".into(),
        client_software_version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    };
    // A bootstrap address may lead to any broker, and a broker takes both fields or neither.
    if cluster_id.is_some() && connection.broker().id.0 >= 0 {
        (request.cluster_id, request.node_id) = (cluster_id.cloned(), connection.broker().id);
    }
    request
}

async fn ask_versions(
    connection: &Connection,
    version: i16,
    cluster_id: Option<&String>,
) -> Result<Versions> {
    let request = versions_request(connection, cluster_id);
    let reply = connection.send(&request, version, Duration::ZERO).await?;
    match reply.error_code {
        ErrorCode::NONE => Ok(Versions::advertised(&reply)),
        code => Err(connection.locate(refusal(code))),
    }
}

fn refusal(code: ErrorCode) -> Error {
    match code {
        ErrorCode::REBOOTSTRAP_REQUIRED => broker_error(code).reworded(
            "the address leads to another broker. If that lasts, check advertised.listeners, DNS \
             and any port forward. Behind a proxy that renumbers brokers, set \
             metadata.cluster.check.enable=false"
                .into(),
        ),
        _ => broker_error(code).context("it refused ApiVersions"),
    }
}

/// The version table again, with feature levels if the broker has them.
async fn ask_features(connection: &Connection, cluster_id: Option<&String>) -> Result<Versions> {
    let known = connection.versions();
    let has = |&version: &i16| known.check(ApiKey::API_VERSIONS, version).is_ok();
    match [FIRST_WITH_IDENTITY, FIRST_WITH_FEATURES]
        .into_iter()
        .find(has)
    {
        Some(version) => ask_versions(connection, version, cluster_id).await,
        None => Ok(known.clone()),
    }
}

/// Pins the cluster id at first contact, and refuses any other after it. Returns the reply, if the
/// broker is new enough to be asked.
async fn check_identity(
    connection: &Connection,
    cluster_id: &OnceLock<String>,
) -> Result<Option<MetadataResponse>> {
    if connection.versions().highest::<MetadataRequest>()? < 2 {
        return Ok(None);
    }
    let mut reply = connection.call(&no_topics()).await?;
    if !reply.error_code.is_ok() {
        return Err(connection.locate(broker_error(reply.error_code)));
    }
    reply.topics = Vec::new();
    let is_known = |id: &String| !id.is_empty() && id != PLACEHOLDER_CLUSTER_ID;
    let Some(id) = reply.cluster_id.clone().filter(is_known) else {
        return Ok(Some(reply));
    };
    let pinned = cluster_id.get_or_init(|| id.clone());
    if *pinned == id {
        return Ok(Some(reply));
    }
    let message = format!(
        "it belongs to cluster {id:?}, and this client began with cluster {pinned:?}. \
         Check DNS and the bootstrap list, or restart the client if the move is meant"
    );
    Err(connection.locate(Error::new(ErrorKind::WrongCluster, message)))
}
