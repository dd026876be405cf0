//! Turns the properties of a schema registry into its settings.
//!
//! They share a file with the Kafka client's. The loader only keeps them, so that neither a mistake
//! in one nor a placeholder that cannot be resolved stops a program that uses no registry.

use std::collections::BTreeMap;
use std::time::Duration;

use super::field::Unit;
use super::load::PropertyValue;
use super::provider::Providers;
use super::table::{self, normal};
use super::{SecurityProperties, login, security};
use crate::error::{Error, Result};
use crate::sasl::Oidc;
use crate::secret::Secret;
use crate::tls::Tls;

/// What stands before a key of the brokers' TLS to make it the registry's.
pub(super) const PREFIX: &str = "schema.registry.";

const USER_INFO: &str = "basic.auth.user.info";
const BASIC_SOURCE: &str = "basic.auth.credentials.source";
const BEARER_SOURCE: &str = "bearer.auth.credentials.source";
const TOKEN: &str = "bearer.auth.token";
const ENDPOINT: &str = "bearer.auth.issuer.endpoint.url";
const SCOPE: &str = "bearer.auth.scope";

/// The key of the brokers' TLS whose counterpart for the registry `key` is.
pub(super) fn tls_key(key: &str) -> Option<String> {
    let key = normal(key).strip_prefix(PREFIX)?.to_owned();
    (key.starts_with("ssl.") || key.starts_with("enable.ssl.")).then_some(key)
}

/// Whether `key` is the registry's, or is meant to be part of its login.
pub(super) fn is_about_registry(key: &str) -> bool {
    let key = normal(key);
    let rest = key.strip_prefix(PREFIX).unwrap_or(&key);
    let mut names = table::REGISTRY.iter().flat_map(|row| row.names());
    rest.starts_with("basic.auth.") || rest.starts_with("bearer.auth.") || names.any(|it| it == key)
}

/// The last value of each of the registry's properties, or what is wrong with it.
#[derive(Clone, Debug, Default)]
pub(super) struct RegistryEntries {
    pub(super) values: BTreeMap<&'static str, Result<PropertyValue>>,
    /// The first key about the registry's security that cannot be honoured.
    pub(super) mistake: Option<Error>,
}

/// How to log in to a registry.
#[derive(Clone, Debug)]
pub enum RegistryLogin {
    /// `user:password`.
    Basic(Secret),
    /// A bearer token that does not change.
    Token(Secret),
    /// Bearer tokens from a token endpoint.
    OAuth(Box<Oidc>),
}

/// What the properties say about a registry. What they leave out is `None`.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "the table of properties describes each")]
pub struct RegistrySettings {
    pub urls: Option<Secret>,
    pub context: Option<String>,
    pub login: Option<RegistryLogin>,
    pub logical_cluster: Option<String>,
    pub identity_pool: Option<String>,
    pub tls: Option<Tls>,
    pub proxy: Option<Secret>,
    pub request_timeout: Option<Duration>,
    pub cache_capacity: Option<usize>,
    pub unknown_id_grace: Option<Duration>,
    pub unknown_id_max_records: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Url,
    UserInfo,
    SaslPassword,
    Token,
    OAuth,
    SaslOAuth,
}

impl RegistryEntries {
    /// `brokers` gives the brokers' security properties, for a login that is inherited from them.
    pub(super) fn resolve(
        &self,
        providers: &Providers,
        brokers: impl FnOnce() -> Result<SecurityProperties>,
    ) -> Result<RegistrySettings> {
        self.mistake.clone().map_or(Ok(()), Err)?;
        let mut properties = SecurityProperties::default();
        for (name, given) in &self.values {
            let given = given.clone()?.resolved(providers)?;
            given.check()?;
            properties.insert(name, given);
        }
        let text = |name| (properties.filled(name)).map(|given| given.value.clone());
        let number = |name, unit: Unit| {
            let parse =
                |given: &PropertyValue| unit.parse(&given.value).map_err(|e| given.refuse(e));
            properties.filled(name).map(parse).transpose()
        };
        let millis =
            |name, min| number(name, Unit::Millis(min)).map(|n| n.map(Duration::from_millis));
        let max_records = properties.filled("schema.registry.unknown.id.max.records");
        let max_records = max_records.map(|given| {
            let why = format!("give a number from 0 to {}", u32::MAX);
            given.value.parse().map_err(|_| given.refuse(why))
        });
        let mut settings = RegistrySettings {
            urls: text("schema.registry.url").map(Secret::new),
            context: text("schema.registry.context"),
            login: None,
            logical_cluster: text("bearer.auth.logical.cluster"),
            identity_pool: text("bearer.auth.identity.pool.id"),
            tls: match properties.first_under("ssl.") {
                Some(_) => Some(security::tls(&properties, PREFIX)?),
                None => None,
            },
            proxy: proxy(&properties)?,
            request_timeout: millis("schema.registry.request.timeout.ms", 1)?,
            cache_capacity: number("schema.registry.cache.capacity", Unit::Count)?
                .map(|count| count as usize),
            unknown_id_grace: millis("schema.registry.unknown.id.grace.ms", 0)?,
            unknown_id_max_records: max_records.transpose()?,
        };
        if let Some((source, cause)) = source(&properties)? {
            settings.set_login(&properties, source, cause, brokers)?;
        }
        Ok(settings)
    }
}

impl RegistrySettings {
    fn set_login(
        &mut self,
        properties: &SecurityProperties,
        source: Source,
        cause: &PropertyValue,
        brokers: impl FnOnce() -> Result<SecurityProperties>,
    ) -> Result<()> {
        let required = |name: &str| {
            let missing = || cause.refuse(format_args!("it needs {name}"));
            properties.filled(name).ok_or_else(missing)
        };
        let with_scope = |oidc: Oidc| match properties.filled(SCOPE) {
            Some(scope) => RegistryLogin::OAuth(oidc.scope(&scope.value).into()),
            None => RegistryLogin::OAuth(oidc.into()),
        };
        self.login = Some(match source {
            Source::Url => return Ok(()),
            Source::UserInfo => match required(USER_INFO)? {
                given if given.value.contains(':') => {
                    RegistryLogin::Basic(Secret::new(&given.value))
                }
                given => return Err(given.refuse("give it as user:password")),
            },
            Source::SaslPassword => RegistryLogin::Basic(login::user_info(&brokers()?, cause)?),
            Source::Token => RegistryLogin::Token(Secret::new(&required(TOKEN)?.value)),
            Source::OAuth => {
                let oidc = Oidc::new(
                    &required(ENDPOINT)?.value,
                    &required("bearer.auth.client.id")?.value,
                    &required("bearer.auth.client.secret")?.value,
                );
                let oidc = oidc.tls(self.tls.clone().unwrap_or_default());
                with_scope((self.proxy.iter()).fold(oidc, |oidc, url| oidc.proxy(url.expose())))
            }
            Source::SaslOAuth => {
                let (oidc, identity_pool) = login::token_endpoint(&brokers()?, cause)?;
                self.identity_pool = self.identity_pool.take().or(identity_pool);
                with_scope(oidc)
            }
        });
        Ok(())
    }
}

/// Where the login comes from, and the property that says so. Confluent's Java client wants a
/// source to be named, and its other clients go by the keys that are given.
fn source(properties: &SecurityProperties) -> Result<Option<(Source, &PropertyValue)>> {
    let named = |name, choices: &[(&str, Source)]| -> Result<_> {
        Ok((properties.choice(name, choices)?).zip(properties.filled(name)))
    };
    let implied = |name, source| Some((source, properties.filled(name)?));
    let basic = [
        ("user_info", Source::UserInfo),
        ("url", Source::Url),
        ("sasl_inherit", Source::SaslPassword),
    ];
    let bearer = [
        ("static_token", Source::Token),
        ("oauthbearer", Source::OAuth),
        ("sasl_oauthbearer_inherit", Source::SaslOAuth),
    ];
    let basic = named(BASIC_SOURCE, &basic)?.or(implied(USER_INFO, Source::UserInfo));
    let bearer = match named(BEARER_SOURCE, &bearer)? {
        // As in Java, an endpoint of the registry's own wins over the brokers'.
        inherited @ Some((Source::SaslOAuth, _)) => implied(ENDPOINT, Source::OAuth).or(inherited),
        named => (named.or(implied(ENDPOINT, Source::OAuth))).or(implied(TOKEN, Source::Token)),
    };
    match (basic, bearer) {
        (Some((source, given)), Some(_)) if source != Source::Url => {
            Err(given.refuse("a bearer login is given as well. Keep one of the two"))
        }
        _ => Ok(bearer.or(basic)),
    }
}

fn proxy(properties: &SecurityProperties) -> Result<Option<Secret>> {
    const HOST: &str = "schema.registry.proxy.host";
    const PORT: &str = "schema.registry.proxy.port";
    let Some(host) = properties.filled(HOST) else {
        return Ok(None);
    };
    let port = (properties.filled(PORT)).ok_or_else(|| host.refuse(format!("it needs {PORT}")))?;
    let address = format!("{}:{}", host.value, port.value);
    Ok(Some(Secret::new(address)))
}
