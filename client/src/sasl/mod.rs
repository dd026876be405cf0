//! SASL mechanisms, and where their credentials come from.
//!
//! Nothing here touches a broker's socket: `net::login` carries the tokens.

mod assertion;
mod aws;
mod bearer;
mod credentials;
#[cfg(feature = "kerberos")]
mod gssapi;
#[cfg(feature = "oidc")]
mod jwt;
mod kerberos;
mod mechanism;
mod oidc;
mod plain;
mod provider;
#[cfg(feature = "scram")]
mod scram;
mod token_cache;
#[cfg(feature = "oidc")]
mod token_endpoint;
#[cfg(feature = "oidc")]
mod token_source;

use std::fmt;
use std::sync::Arc;

pub use assertion::Assertion;
#[cfg(feature = "fuzzing")]
pub use aws::read_region;
#[cfg(all(feature = "aws-msk-iam", feature = "simulation"))]
pub use aws::sign_for_msk;
pub use aws::{AwsCredentials, AwsCredentialsProvider, AwsRole, MskIam};
pub use bearer::BearerToken;
pub use credentials::Credentials;
#[cfg(all(feature = "kerberos", feature = "fuzzing"))]
pub use gssapi::kerberos_exchange;
pub use kerberos::Kerberos;
pub use mechanism::{BoxFuture, LoginContext, SaslExchange, SaslMechanism};
pub(crate) use oidc::Grant;
pub use oidc::Oidc;
use provider::Provider;
#[cfg(feature = "fuzzing")]
pub use token_endpoint::read_token_reply;
#[cfg(feature = "oidc")]
pub use token_source::TokenSource;

use crate::error::{Error, ErrorKind, Result};

/// Kerberos, as a SASL mechanism.
pub(crate) const GSSAPI: &str = "GSSAPI";
#[cfg(any(feature = "oidc", feature = "aws-msk-iam"))]
const USER_AGENT: &str = concat!("steady-kafka/", env!("CARGO_PKG_VERSION"));

/// How a client logs in. Give it to [`ClientBuilder::sasl`](crate::ClientBuilder::sasl).
///
/// ```
/// # use steady_kafka_client::{Client, Credentials, Sasl, Tls};
/// let builder = Client::builder()
///     .bootstrap("kafka.example.com:9093")
///     .tls(Tls::new())
///     .sasl(Sasl::scram_sha_512(Credentials::new("orders", "secret")));
/// ```
#[derive(Clone)]
pub struct Sasl(Result<Arc<dyn SaslMechanism>>);

impl Sasl {
    /// PLAIN. It sends the password as it is, so use it over TLS.
    pub fn plain(credentials: Credentials) -> Self {
        if credentials.is_token {
            let message =
                "a delegation token logs in with SCRAM-SHA-256 or SCRAM-SHA-512, not PLAIN";
            return Self(Err(Error::new(ErrorKind::Config, message)));
        }
        Self::custom(plain::Plain(credentials))
    }

    /// SCRAM-SHA-256. Needs the `scram` feature.
    pub fn scram_sha_256(credentials: Credentials) -> Self {
        cfg_select! {
            feature = "scram" => Self::custom(scram::Scram(&scram::SHA_256, credentials)),
            _ => Self::left_out("SCRAM-SHA-256", "scram", credentials),
        }
    }

    /// SCRAM-SHA-512. Needs the `scram` feature.
    pub fn scram_sha_512(credentials: Credentials) -> Self {
        cfg_select! {
            feature = "scram" => Self::custom(scram::Scram(&scram::SHA_512, credentials)),
            _ => Self::left_out("SCRAM-SHA-512", "scram", credentials),
        }
    }

    /// OAUTHBEARER, with tokens from `provider`.
    ///
    /// A token with a [lifetime](BearerToken::expires_in) serves all connections for two thirds of
    /// it. One without is asked for at each login. A call may take 10 s, and one that fails is made
    /// again later, unless its error is an [`Error`] that is not retriable.
    ///
    /// ```
    /// # use steady_kafka_client::{BearerToken, Sasl};
    /// let sasl = Sasl::oauth_bearer(|| async {
    ///     std::fs::read_to_string("/var/run/secrets/kafka/token").map(BearerToken::new)
    /// });
    /// ```
    pub fn oauth_bearer<F, E>(provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<BearerToken, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let provider = Provider::new("the token provider", provider);
        Self::custom(bearer::Bearer::new(provider))
    }

    /// OAUTHBEARER, with tokens from an OAuth token endpoint. Needs the `oidc` feature.
    pub fn oidc(settings: Oidc) -> Self {
        cfg_select! {
            feature = "oidc" => match token_endpoint::provider(settings) {
                Ok(provider) => Self::custom(bearer::Bearer::new(provider)),
                Err(mistake) => Self(Err(mistake)),
            },
            _ => Self::left_out("A token endpoint", "oidc", settings),
        }
    }

    /// GSSAPI, which is Kerberos. Needs the `kerberos` feature, and on the `PATH` the programs
    /// `kinit` and `kvno` of MIT Kerberos 1.19 or later.
    pub fn kerberos(settings: Kerberos) -> Self {
        cfg_select! {
                    feature = "kerberos" => Self::custom(gssapi::Gssapi::new(settings)),
                    _ => Self::left_out("Kerberos", "kerberos", settings),
        }
    }

    /// `AWS_MSK_IAM`, for Amazon MSK's IAM access control. Needs the `aws-msk-iam` feature.
    pub fn aws_msk_iam(settings: MskIam) -> Self {
        cfg_select! {
            feature = "aws-msk-iam" => Self(aws::mechanism(settings, aws::Form::AwsMskIam)),
            _ => Self::left_out("MSK IAM", "aws-msk-iam", settings),
        }
    }

    /// The same login over OAUTHBEARER, as AWS's signers for Go, Python and JavaScript make it.
    /// Needs the `aws-msk-iam` feature.
    pub fn aws_msk_iam_oauth_bearer(settings: MskIam) -> Self {
        cfg_select! {
            feature = "aws-msk-iam" => Self(aws::mechanism(settings, aws::Form::OAuthBearer)),
            _ => Self::left_out("MSK IAM", "aws-msk-iam", settings),
        }
    }

    /// A mechanism of your own.
    pub fn custom(mechanism: impl SaslMechanism) -> Self {
        Self(Ok(Arc::new(mechanism)))
    }

    #[cfg(not(all(
        feature = "aws-msk-iam",
        feature = "scram",
        feature = "oidc",
        feature = "kerberos"
    )))]
    fn left_out(what: &str, feature: &str, _settings: impl Sized) -> Self {
        Self(Err(crate::error::left_out(what, feature)))
    }

    /// The mechanism, or the mistake in its settings.
    pub(crate) fn mechanism(&self) -> Result<Arc<dyn SaslMechanism>> {
        self.0.clone()
    }
}

impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0.as_ref().map_or("not valid", |m| m.name());
        write!(f, "Sasl({name})")
    }
}

/// Begins one login, and holds a mechanism of the user's to a deadline as well.
pub(crate) async fn start(
    mechanism: &dyn SaslMechanism,
    host: &str,
) -> Result<Box<dyn SaslExchange>> {
    // Longer than a provider's, so that a mechanism can still fall back on an older token.
    let limit = provider::DEADLINE * 3 / 2;
    let starting = async { mechanism.start(LoginContext::new(host)).await };
    provider::guarded("the SASL mechanism", limit, starting).await
}

/// An error that ends a login, and is not retriable.
pub(crate) fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Authentication, message)
}
