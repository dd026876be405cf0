//! AWS credentials, and the trait for their sources.

use std::time::{Duration, SystemTime};

use crate::sasl::BoxFuture;
use crate::sasl::provider::AnyError;
use crate::sasl::token_cache::Expiring;
use crate::secret::Secret;

/// An AWS access key, for [`MskIam::credentials`](crate::MskIam::credentials).
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "aws-msk-iam"), expect(dead_code))]
#[must_use]
pub struct AwsCredentials {
    /// Hidden as well, since people swap it with the secret.
    pub(super) access_key_id: Secret,
    pub(super) secret_access_key: Secret,
    pub(super) session_token: Option<Secret>,
    pub(super) expires_at: Option<SystemTime>,
}

impl AwsCredentials {
    /// An access key. White space around either part is dropped.
    pub fn new(access_key_id: impl AsRef<str>, secret_access_key: impl AsRef<str>) -> Self {
        Self {
            access_key_id: Secret::new(access_key_id.as_ref().trim()),
            secret_access_key: Secret::new(secret_access_key.as_ref().trim()),
            session_token: None,
            expires_at: None,
        }
    }

    /// The token that comes with temporary credentials. An empty one counts as none.
    pub fn session_token(mut self, token: impl AsRef<str>) -> Self {
        let token = token.as_ref().trim();
        self.session_token = (!token.is_empty()).then(|| Secret::new(token));
        self
    }

    /// When temporary credentials expire, which lets the client keep them.
    pub fn expires_at(mut self, time: SystemTime) -> Self {
        self.expires_at = Some(time);
        self
    }
}

impl Expiring for AwsCredentials {
    fn lifetime(&self) -> Option<Duration> {
        self.expires_at?.duration_since(SystemTime::now()).ok()
    }
}

/// A source of AWS credentials that may rotate. [`AwsCredentials`] is one, and so is an async
/// closure that returns them.
///
/// ```
/// # use steady_kafka_client::{AwsCredentials, MskIam};
/// let iam = MskIam::new().credentials(|| async {
///     let read = |name| std::fs::read_to_string(format!("/var/run/secrets/aws/{name}"));
///     std::io::Result::Ok(AwsCredentials::new(read("id")?, read("secret")?))
/// });
/// ```
pub trait AwsCredentialsProvider: Send + Sync + 'static {
    /// The credentials to sign with now.
    ///
    /// Credentials that [expire](AwsCredentials::expires_at) serve all connections for two thirds
    /// of the time that they have left. Others are asked for at each login. A call is dropped
    /// after 10 s.
    ///
    /// # Errors
    ///
    /// A call that fails is made again later, unless its error is an [`Error`](crate::Error) that
    /// is not retriable. The message is logged, so it must hold no secret.
    fn credentials(
        &self,
    ) -> BoxFuture<'_, Result<AwsCredentials, Box<dyn std::error::Error + Send + Sync>>>;
}

impl AwsCredentialsProvider for AwsCredentials {
    fn credentials(&self) -> BoxFuture<'_, Result<AwsCredentials, AnyError>> {
        Box::pin(async { Ok(self.clone()) })
    }
}

impl<P, F, E> AwsCredentialsProvider for P
where
    P: Fn() -> F + Send + Sync + 'static,
    F: Future<Output = Result<AwsCredentials, E>> + Send + 'static,
    E: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    fn credentials(&self) -> BoxFuture<'_, Result<AwsCredentials, AnyError>> {
        Box::pin(async { self().await.map_err(Into::into) })
    }
}
