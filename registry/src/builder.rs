//! The settings of a registry's client.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use steady_kafka_client::internal::{
    self, FAR, RegistryLogin, RegistrySettings, Secret, TokenSource,
};
use steady_kafka_client::{
    BearerToken, ClientBuilder, Connector, Error, ErrorKind, Oidc, Result, Tls,
};

use crate::registry::{Registry, Settings};
use crate::subject;
use crate::transport::{Endpoint, EndpointSettings, Login, Transport};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_CACHE_CAPACITY: usize = 1000;
const DEFAULT_UNKNOWN_ID_GRACE: Duration = Duration::from_secs(10);
const DEFAULT_UNKNOWN_ID_MAX_RECORDS: u32 = 10;

/// Settings for a [`Registry`]. A value that is not valid is reported by [`build`](Self::build).
///
/// It reads the `schema.registry.*`, `basic.auth.*` and `bearer.auth.*` properties from the same
/// sources as a [`ClientBuilder`]. What a method sets takes the place of the property for it.
///
/// ```no_run
/// # use steady_kafka_registry::Registry;
/// # fn example(api_key: &str, api_secret: &str) -> steady_kafka_client::Result<()> {
/// let registry = Registry::builder()
///     .url("https://registry.example.com")
///     .basic_auth(api_key, api_secret)
///     .build()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct RegistryBuilder {
    properties: ClientBuilder,
    given: RegistrySettings,
    /// A login with the program's own tokens.
    provided: Option<Arc<Login>>,
    connector: Option<Arc<dyn Connector>>,
}

impl Registry {
    /// Starts from the default settings. Only a URL must be given.
    pub fn builder() -> RegistryBuilder {
        RegistryBuilder::default()
    }
}

/// Takes the properties that a Kafka client's builder has read, and nothing else of it.
impl From<&ClientBuilder> for RegistryBuilder {
    fn from(client: &ClientBuilder) -> Self {
        Self {
            properties: client.clone(),
            ..Self::default()
        }
    }
}

impl RegistryBuilder {
    /// Where the registry is, as `https://host[:port][/path]`. Several URLs, separated by commas,
    /// are tried in turn. A `user:password@` in one is the login for that URL alone.
    pub fn url(mut self, urls: impl Into<String>) -> Self {
        self.given.urls = Some(Secret::new(urls));
        self
    }

    /// The context of ids, and of subjects that do not start with `:.name:`.
    pub fn context(mut self, name: impl Into<String>) -> Self {
        self.given.context = Some(name.into());
        self
    }

    /// Logs in with HTTP basic authentication, such as with an API key and its secret.
    pub fn basic_auth(self, user: impl AsRef<str>, password: impl AsRef<str>) -> Self {
        let user_info = [user.as_ref(), password.as_ref()].join(":");
        self.login(RegistryLogin::Basic(Secret::new(user_info)))
    }

    /// Logs in with a bearer token that does not change.
    pub fn bearer_token(self, token: impl Into<String>) -> Self {
        self.login(RegistryLogin::Token(Secret::new(token)))
    }

    /// Logs in with tokens from an OAuth token endpoint.
    pub fn oidc(self, settings: Oidc) -> Self {
        self.login(RegistryLogin::OAuth(settings.into()))
    }

    /// Logs in with tokens from `provider`, which is used as
    /// [`Sasl::oauth_bearer`](steady_kafka_client::Sasl::oauth_bearer) uses one.
    pub fn bearer_tokens<F, E>(mut self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<BearerToken, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.provided = Some(Arc::new(Login::Renewed(TokenSource::provider(provider))));
        self
    }

    /// TLS for `https` URLs. The default trusts the system's roots, whatever brokers use.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.given.tls = Some(tls);
        self
    }

    /// Reaches the registry through the HTTP proxy at `http://[user:password@]host:port`, or
    /// directly if this is `none`. By default `HTTPS_PROXY` and `NO_PROXY` decide for an `https` URL
    /// on another machine.
    pub fn proxy(mut self, url: impl Into<String>) -> Self {
        self.given.proxy = Some(Secret::new(url));
        self
    }

    /// Opens streams to the registry, or to its proxy, with `connector` in place of TCP.
    pub fn connector(mut self, connector: impl Connector) -> Self {
        self.connector = Some(Arc::new(connector));
        self
    }

    /// How long one URL may be silent before the next is tried. The default is 10 s.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.given.request_timeout = Some(timeout);
        self
    }

    /// How many schemas each cache holds. The default is 1,000.
    pub fn cache_capacity(mut self, schemas: usize) -> Self {
        self.given.cache_capacity = Some(schemas);
        self
    }

    /// When a record whose schema the registry lacks counts as invalid: once the schema has been
    /// missing for `grace`, and for at most `max_records` of a topic in a row. The defaults are 10 s
    /// and 10. [`SchemaCodec`](crate::SchemaCodec#errors) has the whole rule.
    pub fn unknown_ids(mut self, grace: Duration, max_records: u32) -> Self {
        self.given.unknown_id_grace = Some(grace);
        self.given.unknown_id_max_records = Some(max_records);
        self
    }

    /// Reads a properties file, which may be the Kafka client's. This blocks while it does.
    ///
    /// # Errors
    ///
    /// As for [`ClientBuilder::properties_file`].
    pub fn properties_file(self, path: impl AsRef<Path>) -> Result<Self> {
        self.load(|properties| properties.properties_file(path))
    }

    /// Reads the text of a properties file.
    ///
    /// # Errors
    ///
    /// As for [`ClientBuilder::properties`].
    pub fn properties(self, text: impl AsRef<str>) -> Result<Self> {
        self.load(|properties| properties.properties(text))
    }

    /// Sets one property.
    ///
    /// # Errors
    ///
    /// As for [`ClientBuilder::property`].
    pub fn property(self, key: impl AsRef<str>, value: impl AsRef<str>) -> Result<Self> {
        self.load(|properties| properties.property(key, value))
    }

    /// Reads environment variables: with the prefix `KAFKA`, `KAFKA_SCHEMA_REGISTRY_URL` is the URL.
    ///
    /// # Errors
    ///
    /// As for [`ClientBuilder::env`].
    pub fn env(self, prefix: impl AsRef<str>) -> Result<Self> {
        self.load(|properties| properties.env(prefix))
    }

    /// Makes the handle. It contacts nobody, but blocks while config providers read their files.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] for a bad setting or placeholder, or if there is no URL. No message
    /// shows a secret.
    pub fn build(self) -> Result<Registry> {
        let message = "no schema registry is named: set schema.registry.url";
        self.build_if_named()?.ok_or_else(|| mistake(message))
    }

    /// The same, but gives `None` if there is no URL, for a tool that can do without a registry.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] for a bad setting or placeholder.
    pub fn build_if_named(self) -> Result<Option<Registry>> {
        let (given, read) = (self.given, internal::registry_settings(&self.properties)?);
        let urls = given.urls.or(read.urls).unwrap_or_default();
        let urls = urls.expose().split(',').map(str::trim);
        let urls = Vec::from_iter(urls.filter(|url| !url.is_empty()));
        if urls.is_empty() {
            return Ok(None);
        }
        let login = match (self.provided, given.login.or(read.login)) {
            (None, Some(settings)) => Some(Arc::new(Login::new(settings)?)),
            (provided, _) => provided,
        };
        let shared = EndpointSettings {
            login,
            headers: cloud_headers(read.logical_cluster, read.identity_pool)?,
            tls: given.tls.or(read.tls),
            proxy: given.proxy.or(read.proxy),
            connector: self.connector,
        };
        let endpoints = urls.iter().map(|url| Endpoint::new(url, &shared));
        let endpoints = endpoints.collect::<Result<_>>()?;

        let timeout = (given.request_timeout.or(read.request_timeout)).unwrap_or(DEFAULT_TIMEOUT);
        let context = given.context.or(read.context).unwrap_or_default();
        let settings = Settings {
            context_prefix: subject::context_prefix(&context)?,
            cache_capacity: (given.cache_capacity.or(read.cache_capacity))
                .unwrap_or(DEFAULT_CACHE_CAPACITY),
            unknown_id_grace: (given.unknown_id_grace.or(read.unknown_id_grace))
                .unwrap_or(DEFAULT_UNKNOWN_ID_GRACE),
            unknown_id_max_records: (given.unknown_id_max_records.or(read.unknown_id_max_records))
                .unwrap_or(DEFAULT_UNKNOWN_ID_MAX_RECORDS),
        };
        if timeout.is_zero() || settings.cache_capacity == 0 {
            return Err(mistake(
                "the schema registry's timeout and cache capacity must not be zero",
            ));
        }
        let transport = Transport::new(endpoints, timeout.min(FAR));
        Ok(Some(Registry::new(transport, settings)))
    }

    fn login(mut self, login: RegistryLogin) -> Self {
        (self.given.login, self.provided) = (Some(login), None);
        self
    }

    fn load(mut self, read: impl FnOnce(ClientBuilder) -> Result<ClientBuilder>) -> Result<Self> {
        self.properties = read(self.properties)?;
        Ok(self)
    }
}

impl fmt::Debug for RegistryBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryBuilder").finish_non_exhaustive()
    }
}

/// What Confluent Cloud wants beside a token.
fn cloud_headers(cluster: Option<String>, pool: Option<String>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (header, key, value) in [
        ("target-sr-cluster", "logical.cluster", cluster),
        ("confluent-identity-pool-id", "identity.pool.id", pool),
    ] {
        if let Some(value) = value {
            let refused = |_| mistake(format!("bearer.auth.{key} holds a control character"));
            headers.insert(header, HeaderValue::try_from(value).map_err(refused)?);
        }
    }
    Ok(headers)
}

fn mistake(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}
