//! An experiment that tells why a peer closes every connection without a reply.
//!
//! A listener with another `security.protocol` waits until the client has sent something. A proxy
//! without a backend closes the connection by itself. So the doctor connects and sends nothing,
//! which cannot harm a broker of any version, and sees whether the connection stays open.

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::environment::Stream;
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::net::{Broker, Connection, DialError, Dialer};

/// How much longer the silence lasts than the failed attempt did.
const MARGIN: Duration = Duration::from_millis(500);

/// Fails if the peer closes `stream` unprompted. An earlier connection was closed after `lasted`.
pub(super) async fn stays_open(
    mut stream: Box<dyn Stream>,
    broker: &Broker,
    lasted: Duration,
) -> Result<()> {
    let Ok(Err(_)) = timeout(lasted + MARGIN, stream.read_u8()).await else {
        return Ok(());
    };
    let message = format!(
        "{broker}: it closes a connection on which nothing was sent, as a proxy or load balancer \
         does that has no broker behind it. Check that the broker is running"
    );
    Err(Error::new(ErrorKind::Network, message))
}

/// Connects once more to a peer that has passed [`stays_open`]. If the peer again closes the
/// connection at the first request, the dialer's hint becomes the finding.
pub(super) async fn confirm_mismatch(cluster: &Cluster, broker: &Broker) -> Result<Connection> {
    let dialer = Dialer::new(cluster.settings().clone(), cluster.environment().clone());
    let DialError { error, mismatch } = match dialer.attempt(broker).await {
        Ok(_) => return cluster.general().connect(broker).await,
        Err(failure) => failure,
    };
    let Some(mismatch) = mismatch else {
        return Err(error);
    };
    let finding = format!(
        "This peer keeps a silent connection open and closes it at the first request, so {mismatch}"
    );
    Err(error.advice(finding).with_kind(ErrorKind::Config))
}
