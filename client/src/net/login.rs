//! Carrying a SASL mechanism's tokens to a broker, for a first login or a renewal.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use steady_kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use steady_kafka_protocol::{ApiKey, ErrorCode};
use tokio::time::Instant;

use super::{Connection, RequestError, Versions};
use crate::error::{Annotate, Error, ErrorKind, Result, broker_error, printable};
use crate::sasl::{self, SaslExchange, SaslMechanism};
use crate::task::FAR;

/// Ends a login that never finishes. No mechanism needs nearly as many tokens.
const MAX_TOKENS: usize = 16;

pub(super) const NOT_EXPECTED: &str =
    "it expects no SASL login. Take SASL_ out of security.protocol, or use a port with SASL";

/// One connection's way to log in.
#[derive(Clone)]
pub(super) struct Login {
    mechanism: Arc<dyn SaslMechanism>,
    /// The fraction of a login's lifetime that passes before it is renewed.
    renew_after: f64,
}

/// Why a login did not succeed.
enum LoginError {
    /// The connection ended. The error names the broker.
    Lost(Error),
    /// Anything else. The error does not name the broker yet.
    Failed(Error),
}

impl LoginError {
    fn located(self, connection: &Connection) -> Error {
        match self {
            Self::Lost(error) => error,
            Self::Failed(error) => connection.locate(error),
        }
    }
}

impl From<RequestError> for LoginError {
    fn from(failure: RequestError) -> Self {
        Self::Lost(failure.error)
    }
}

impl From<Error> for LoginError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Login {
    /// `seed` spreads the renewals of connections that were opened together.
    pub(super) fn new(mechanism: Arc<dyn SaslMechanism>, seed: u64) -> Self {
        let renew_after = 0.7 + 0.1 * fastrand::Rng::with_seed(seed).f64();
        Self {
            mechanism,
            renew_after,
        }
    }

    pub(super) fn is_kerberos(&self) -> bool {
        self.mechanism.name() == sasl::GSSAPI
    }

    /// Logs in, and has the connection do so again before the login expires.
    pub(super) async fn start(self, connection: &Connection) -> Result<()> {
        let renew_at = self.run(connection).await;
        let renew_at = renew_at.map_err(|failure| failure.located(connection))?;
        if let Some(renew_at) = renew_at {
            connection.keep_logged_in(renew_at, move |it| Box::pin(self.clone().renew(it)));
        }
        Ok(())
    }

    /// Logs in as 0.9 expects it: with bare tokens from the first byte. Such a login has no end.
    pub(super) async fn start_without_handshake(self, connection: &Connection) -> Result<()> {
        // Bare tokens pass the connection's gate as if they followed this request.
        let connection = connection.with_versions(Versions::only(ApiKey::SASL_HANDSHAKE, 0));
        let exchange = sasl::start(&*self.mechanism, &connection.broker().address.host).await;
        let exchange = exchange.map_err(|error| connection.locate(error))?;
        let outcome = self.authenticate(&connection, exchange, true).await;
        outcome
            .map(drop)
            .map_err(|failure| failure.located(&connection))
    }

    async fn renew(self, connection: Connection) -> Result<Option<Instant>> {
        let outcome = self.run(&connection).await;
        outcome.map_err(|(LoginError::Lost(error) | LoginError::Failed(error))| error)
    }

    /// Logs in with fresh credentials, and returns when to do so again.
    async fn run(&self, connection: &Connection) -> Result<Option<Instant>, LoginError> {
        let host = &connection.broker().address.host;
        let exchange = sasl::start(&*self.mechanism, host).await?;
        let version = connection.versions().highest::<SaslHandshakeRequest>()?;
        self.handshake(connection, version).await?;
        self.authenticate(connection, exchange, version == 0).await
    }

    async fn authenticate(
        &self,
        connection: &Connection,
        exchange: Box<dyn SaslExchange>,
        is_bare: bool,
    ) -> Result<Option<Instant>, LoginError> {
        match self.carry_tokens(connection, exchange, is_bare).await {
            Err(LoginError::Failed(error)) => {
                self.mechanism.refused();
                let what = format!("{} authentication failed", self.mechanism.name());
                Err(error.context(what).advice("Check the credentials").into())
            }
            other => other,
        }
    }

    async fn handshake(&self, connection: &Connection, version: i16) -> Result<(), LoginError> {
        let mechanism = self.mechanism.name();
        let request = SaslHandshakeRequest {
            mechanism: mechanism.into(),
        };
        let reply = connection.send(&request, version, Duration::ZERO).await?;
        let message = match reply.error_code {
            ErrorCode::NONE => return Ok(()),
            ErrorCode::UNSUPPORTED_SASL_MECHANISM => format!(
                "it does not offer SASL {mechanism}, only {}. Check sasl.mechanism and the port",
                printable(&reply.mechanisms.join(", "))
            ),
            ErrorCode::ILLEGAL_SASL_STATE => NOT_EXPECTED.into(),
            code => format!("it refused the SASL handshake: {code}"),
        };
        let error = broker_error(reply.error_code).reworded(message);
        Err(error.with_kind(ErrorKind::Authentication).into())
    }

    async fn carry_tokens(
        &self,
        connection: &Connection,
        mut exchange: Box<dyn SaslExchange>,
        is_bare: bool,
    ) -> Result<Option<Instant>, LoginError> {
        let (mut from_broker, mut renew_at) = (Bytes::new(), None);
        for _ in 0..MAX_TOKENS {
            let Some(token) = exchange.step(&from_broker)? else {
                return Ok(renew_at);
            };
            // The broker's clock starts later than this, so the estimate errs on the safe side.
            let sent = Instant::now();
            let token = Bytes::from(token);
            let lifetime;
            (from_broker, lifetime) = match is_bare {
                true if exchange.is_complete() => {
                    connection.send_last_bare(token);
                    return Ok(None);
                }
                true => (send_bare(connection, token).await?, None),
                false => send_framed(connection, token).await?,
            };
            renew_at = lifetime.map(|lifetime| sent + lifetime.min(FAR).mul_f64(self.renew_after));
        }
        Err(sasl::failure(format!("the login is not over after {MAX_TOKENS} messages")).into())
    }
}

/// The broker's token, and the lifetime of the login if it is complete and limited.
async fn send_framed(
    connection: &Connection,
    auth_bytes: Bytes,
) -> Result<(Bytes, Option<Duration>), LoginError> {
    let version = connection.versions().highest::<SaslAuthenticateRequest>()?;
    let request = SaslAuthenticateRequest { auth_bytes };
    let reply = connection.send(&request, version, Duration::ZERO).await?;
    if !reply.error_code.is_ok() {
        let mut error = broker_error(reply.error_code);
        if let Some(reason) = reply.error_message.filter(|reason| !reason.is_empty()) {
            error = error.reworded(format!("the broker says {:?}", printable(&reason)));
        }
        return Err(match error.is_retriable() {
            true => error.into(),
            false => error.with_kind(ErrorKind::Authentication).into(),
        });
    }
    let millis = u64::try_from(reply.session_lifetime_ms).ok();
    let lifetime = millis
        .filter(|&millis| millis > 0)
        .map(Duration::from_millis);
    Ok((reply.auth_bytes, lifetime))
}

async fn send_bare(connection: &Connection, token: Bytes) -> Result<Bytes, LoginError> {
    connection.send_bare(token).await.map_err(|failure| {
        // A peer that has answered nothing may be a proxy without a broker, so a retry may succeed.
        let is_broker = connection.replies() > 0;
        if is_broker && failure.written && failure.error.kind() == ErrorKind::Network {
            let message =
                "it closed the connection, which is how brokers before 1.0 refuse a login";
            return sasl::failure(message).into();
        }
        failure.into()
    })
}
