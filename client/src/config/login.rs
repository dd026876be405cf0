//! Turns the SASL properties, in Java's form or librdkafka's, into a login.

use std::path::PathBuf;

use super::SecurityProperties;
use super::field::unquoted;
use super::jaas::{self, Jaas};
use super::load::PropertyValue;
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::file;
use crate::sasl::{BearerToken, Credentials, Oidc, Sasl};
use crate::tls::{Source, Tls};

pub(super) const JAAS: &str = "sasl.jaas.config";
const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.credentials.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.credentials.client.secret";

/// The properties that show that a login is meant.
pub(super) const CREDENTIALS: &[&str] = &[
    JAAS,
    "sasl.username",
    "sasl.password",
    ENDPOINT,
    CLIENT_SECRET,
];

/// A broker takes no larger login by default.
const MAX_TOKEN_BYTES: usize = 512 << 10;

const MECHANISMS: &str = "Use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER";

/// The properties of a login, together with the options of `sasl.jaas.config`.
struct LoginProperties<'a> {
    properties: &'a SecurityProperties,
    jaas: Jaas,
    /// The property that a missing one is blamed on.
    cause: &'a PropertyValue,
}

/// `protocol` is the property that asked for SASL.
pub(super) fn resolve(properties: &SecurityProperties, protocol: &PropertyValue) -> Result<Sasl> {
    let parse = |given: &PropertyValue| {
        let jaas = jaas::parse(unquoted(&given.value)).and_then(with_apache_names);
        jaas.map_err(|why| given.refuse(why))
    };
    let jaas = properties
        .filled(JAAS)
        .map(parse)
        .transpose()?
        .unwrap_or_default();
    let named = properties.filled("sasl.mechanism");
    let cause = named.or(properties.filled(JAAS)).unwrap_or(protocol);
    let mechanism = match (named, &*jaas.module) {
        (Some(named), _) => unquoted(&named.value)
            .to_ascii_uppercase()
            .replace('_', "-"),
        (None, "PlainLoginModule") => "PLAIN".into(),
        (None, "OAuthBearerLoginModule") => "OAUTHBEARER".into(),
        (None, _) => String::new(),
    };
    let login = LoginProperties {
        properties,
        jaas,
        cause,
    };
    match (&*mechanism, &*login.jaas.module) {
        ("GSSAPI", _) | (_, "Krb5LoginModule") => Err(cause.refuse(format_args!(
            "Kerberos (GSSAPI) is not supported. {MECHANISMS}"
        ))),
        ("AWS-MSK-IAM", _) | (_, "IAMLoginModule") => Err(cause.refuse(
            "MSK IAM is not supported. Use the cluster's SCRAM-SHA-512 or mutual TLS port",
        )),
        ("PLAIN", _) => login.credentials().map(Sasl::plain),
        ("SCRAM-SHA-256", _) => login.credentials().map(Sasl::scram_sha_256),
        ("SCRAM-SHA-512", _) => login.credentials().map(Sasl::scram_sha_512),
        ("OAUTHBEARER", _) => login.bearer(),
        ("", _) => Err(cause.refuse(format_args!("sasl.mechanism is not set. {MECHANISMS}"))),
        _ => Err(cause.refuse(format_args!("there is no such mechanism. {MECHANISMS}"))),
    }
}

/// Strimzi's handler has `oauth.*` names for the options of the same flow.
fn with_apache_names(mut jaas: Jaas) -> Result<Jaas, &'static str> {
    for (name, value) in std::mem::take(&mut jaas.options) {
        let name = match name.strip_prefix("oauth.") {
            None | Some("token.endpoint.uri") => name,
            Some("client.id") => "clientId".into(),
            Some("client.secret") => "clientSecret".into(),
            Some(rest) if rest == "scope" || rest.starts_with("ssl.truststore.") => rest.into(),
            Some("username.claim" | "connect.timeout.seconds" | "read.timeout.seconds") => continue,
            Some(_) => {
                return Err(
                    "of Strimzi's oauth.* options, only token.endpoint.uri, client.id, \
                     client.secret, scope and ssl.truststore.* are supported",
                );
            }
        };
        jaas.options.insert(name, value);
    }
    Ok(jaas)
}

impl LoginProperties<'_> {
    /// A value that may be a property of its own or a JAAS option. The property wins.
    fn optional(&self, property: &str, option: &str) -> Option<&str> {
        let own = self.properties.filled(property).map(|given| &given.value);
        let value = own.or(self.jaas.options.get(option));
        value.map(String::as_str).filter(|value| !value.is_empty())
    }

    fn required(&self, property: &str, option: &str) -> Result<&str> {
        let missing = || format!("it needs {property}, or {option}=\"...\" in {JAAS}");
        (self.optional(property, option)).ok_or_else(|| self.cause.refuse(missing()))
    }

    fn credentials(&self) -> Result<Credentials> {
        let tokenauth = self.jaas.options.get("tokenauth");
        if tokenauth.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Err(self
                .cause
                .refuse("delegation tokens (tokenauth) are not supported"));
        }
        let username = self.required("sasl.username", "username")?;
        Ok(Credentials::new(
            username,
            self.required("sasl.password", "password")?,
        ))
    }

    fn bearer(&self) -> Result<Sasl> {
        let Some(endpoint) = self.optional(ENDPOINT, "oauth.token.endpoint.uri") else {
            let why =
                format!("it needs {ENDPOINT}, or a token provider given to Sasl::oauth_bearer");
            return Err(self.cause.refuse(why));
        };
        let (url, extensions) = (unquoted(endpoint), self.extensions()?);
        if let Some(path) = url.strip_prefix("file:") {
            return Ok(token_file(
                path.strip_prefix("//").unwrap_or(path).into(),
                extensions,
            ));
        }
        let id = self.required(CLIENT_ID, "clientId")?;
        let mut oidc = Oidc::new(url, id, self.required(CLIENT_SECRET, "clientSecret")?);
        oidc.encode_header = self
            .properties
            .is_true("sasl.oauthbearer.header.urlencode")?;
        if let Some(scope) = self.optional("sasl.oauthbearer.scope", "scope") {
            oidc = oidc.scope(scope);
        }
        for (name, value) in extensions {
            oidc = oidc.extension(name, value);
        }
        Ok(Sasl::oidc(oidc.tls(self.endpoint_tls()?)))
    }

    fn extensions(&self) -> Result<Vec<(String, String)>> {
        let mut all: Vec<(String, String)> = (self.jaas.options.iter())
            .filter_map(|(name, value)| {
                Some((name.strip_prefix("extension_")?.into(), value.into()))
            })
            .collect();
        if let Some(given) = self.properties.filled("sasl.oauthbearer.extensions") {
            for pair in unquoted(&given.value).split(',') {
                let malformed = || given.refuse("it must be name=value, separated by commas");
                let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
                all.push((name.trim().into(), value.trim().into()));
            }
        }
        Ok(all)
    }

    /// Java takes the token endpoint's stores as JAAS options.
    fn endpoint_tls(&self) -> Result<Tls> {
        let option = |name: &str| self.jaas.options.get(name);
        let secret = |name| option(name).map(crate::secret::Secret::new);
        let inline = |name| secret(name).map(Source::Inline);
        let file = |name| option(name).map(Source::file);
        let mut tls = Tls::new();
        tls.trust = (self
            .properties
            .source("https.ca.location", "https.ca.pem")?)
        .or(file("ssl.truststore.location"))
        .or(inline("ssl.truststore.certificates"));
        tls.trust_password = secret("ssl.truststore.password");
        tls.certificate = inline("ssl.keystore.certificate.chain");
        tls.key = file("ssl.keystore.location").or(inline("ssl.keystore.key"));
        tls.key_password = secret("ssl.keystore.password").or(secret("ssl.key.password"));
        Ok(tls)
    }
}

/// Reads the file for each login, since whoever wrote it will replace it.
fn token_file(path: PathBuf, extensions: Vec<(String, String)>) -> Sasl {
    let read = move || -> Result<BearerToken> {
        let bytes = file::read(&path, MAX_TOKEN_BYTES).map_err(|why| {
            Error::new(
                ErrorKind::Credentials,
                format!("cannot read {path:?}: {why}"),
            )
            .with_source(why)
        })?;
        let token = BearerToken::new(&**file::text(&bytes));
        Ok((extensions.iter()).fold(token, |token, (name, value)| token.extension(name, value)))
    };
    Sasl::oauth_bearer(move || {
        let reading = tokio::task::spawn_blocking(read.clone());
        async {
            let lost =
                |why: tokio::task::JoinError| Error::new(ErrorKind::Credentials, why.to_string());
            reading.await.map_err(lost)?
        }
    })
}
