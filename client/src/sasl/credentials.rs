//! A user name and a password, fixed or rotating.

use super::provider::Provider;
use crate::error::{Error, ErrorKind, Result};
use crate::secret::Secret;

/// A user name and password for PLAIN or SCRAM.
#[derive(Clone, Debug)]
pub struct Credentials {
    source: Source,
    pub(super) is_token: bool,
}

#[derive(Clone, Debug)]
enum Source {
    Fixed(String, Secret),
    Rotating(Provider<(String, String)>),
}

impl Credentials {
    /// Credentials that never change.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self::of(Source::Fixed(username.into(), Secret::new(password)))
    }

    /// Credentials that rotate. `provider` gives the user name and the password, and is called for
    /// each connection and each renewal of a login.
    ///
    /// A call may take 10 s. One that fails is made again later, unless its error is an [`Error`]
    /// that is not retriable.
    ///
    /// ```
    /// # use steady_kafka_client::Credentials;
    /// let credentials = Credentials::from_provider(|| async {
    ///     let password = std::fs::read_to_string("/var/run/secrets/kafka/password")?;
    ///     std::io::Result::Ok(("orders".to_owned(), password.trim_end().to_owned()))
    /// });
    /// ```
    pub fn from_provider<F, E>(provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(String, String), E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let provider = Provider::new("the credentials provider", provider);
        Self::of(Source::Rotating(provider))
    }

    /// Marks the user name as the id of a delegation token, and the password as its HMAC in
    /// base 64. A token logs in with either SCRAM mechanism, and not with PLAIN.
    ///
    /// ```
    /// # use steady_kafka_client::{Credentials, Sasl};
    /// # let (id, hmac) = ("", "");
    /// let sasl = Sasl::scram_sha_512(Credentials::new(id, hmac).delegation_token());
    /// ```
    #[must_use]
    pub fn delegation_token(mut self) -> Self {
        self.is_token = true;
        self
    }

    fn of(source: Source) -> Self {
        let is_token = false;
        Self { source, is_token }
    }

    pub(super) async fn current(&self) -> Result<(String, Secret)> {
        let (username, password) = match &self.source {
            Source::Fixed(username, password) => (username.clone(), password.clone()),
            Source::Rotating(provider) => {
                let (username, password) = provider.get().await?;
                (username, Secret::new(password))
            }
        };
        for (what, text) in [("user name", &*username), ("password", password.expose())] {
            // NUL separates PLAIN's fields, and SCRAM forbids it.
            if text.is_empty() || text.contains('\0') {
                let message = format!("the SASL {what} is empty or holds a NUL character");
                return Err(Error::new(ErrorKind::Config, message));
            }
        }
        Ok((username, password))
    }
}
