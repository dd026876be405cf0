//! OAUTHBEARER, with tokens from a token endpoint or from a file.

use std::path::PathBuf;

use super::{LoginProperties, assertion, classes};
use crate::config::jaas::Jaas;
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::file;
use crate::sasl::{BearerToken, Grant, Oidc, Sasl};
use crate::tls::{Source, Tls};

pub(super) const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.credentials.client.id";
pub(super) const CLIENT_SECRET: &str = "sasl.oauthbearer.client.credentials.client.secret";
const GRANT_TYPE: &str = "sasl.oauthbearer.grant.type";
const JWT_BEARER_CLASS: &str = "org.apache.kafka.common.security.oauthbearer.JwtBearerJwtRetriever";

/// A broker takes no larger login by default.
const MAX_TOKEN_BYTES: usize = 512 << 10;

/// Strimzi's handler has `oauth.*` names for the options of the same flow.
pub(super) fn with_apache_names(mut jaas: Jaas) -> Result<Jaas, &'static str> {
    for (name, value) in std::mem::take(&mut jaas.options) {
        let name = match name.strip_prefix("oauth.") {
            None | Some("token.endpoint.uri" | "client.assertion.location") => name,
            Some("client.id") => "clientId".into(),
            Some("client.secret") => "clientSecret".into(),
            Some(rest) if rest == "scope" || rest.starts_with("ssl.truststore.") => rest.into(),
            Some("username.claim" | "connect.timeout.seconds" | "read.timeout.seconds") => continue,
            Some(_) => {
                return Err(
                    "of Strimzi's oauth.* options, only token.endpoint.uri, client.id, \
                     client.secret, client.assertion.location, scope and ssl.truststore.* are supported",
                );
            }
        };
        jaas.options.insert(name, value);
    }
    Ok(jaas)
}

pub(super) fn resolve(login: &LoginProperties) -> Result<Sasl> {
    let Some(url) = login.optional(ENDPOINT, "oauth.token.endpoint.uri") else {
        let why = format!(
            "it needs {ENDPOINT}, sasl.oauthbearer.method=aws_msk_iam, or in a program a token \
             provider"
        );
        return Err(login.cause.refuse(why));
    };
    let extensions = extensions(login)?;
    if let Some(path) = url.strip_prefix("file:") {
        let path = path.strip_prefix("//").unwrap_or(path);
        let on_drive = (path.strip_prefix('/')).filter(|rest| file::starts_at_a_drive(rest));
        return Ok(token_file(on_drive.unwrap_or(path).into(), extensions));
    }
    let mut oidc = oidc(login, url)?;
    for (name, value) in extensions {
        oidc = oidc.extension(name, value);
    }
    Ok(Sasl::oidc(oidc))
}

/// How to ask the token endpoint at `url`.
pub(super) fn oidc(login: &LoginProperties, url: &str) -> Result<Oidc> {
    let mut oidc = with_grant(login, url)?;
    if let Some(proxy) = login.text("sasl.oauthbearer.proxy.url") {
        oidc = oidc.proxy(proxy);
    }
    oidc.encode_header = login
        .properties
        .is_true("sasl.oauthbearer.header.urlencode")?;
    if let Some(scope) = login.optional("sasl.oauthbearer.scope", "scope") {
        oidc = oidc.scope(scope);
    }
    Ok(oidc.tls(endpoint_tls(login)?))
}

/// librdkafka names the grant by a property, and Java by a class. As in Java, an assertion wins over
/// a secret.
fn with_grant(login: &LoginProperties, url: &str) -> Result<Oidc> {
    let grants = [("client_credentials", false), (Grant::JWT_BEARER, true)];
    let is_jwt_bearer = (login.properties.choice(GRANT_TYPE, &grants)?)
        .unwrap_or_else(|| classes::is_named(login, JWT_BEARER_CLASS));
    let Some(assertion) = assertion::resolve(login)? else {
        if is_jwt_bearer {
            let (key, file) = (assertion::KEY_FILE, assertion::FILE);
            let why = format!("the JWT bearer grant needs {key}, or {file}");
            return Err(login.cause.refuse(why));
        }
        let id = login.required(CLIENT_ID, "clientId")?;
        return Ok(Oidc::new(
            url,
            id,
            login.required(CLIENT_SECRET, "clientSecret")?,
        ));
    };
    login.warn_unused(&[CLIENT_SECRET], "an assertion takes its place");
    if is_jwt_bearer {
        login.warn_unused(&[CLIENT_ID], "the JWT bearer grant does not send it");
        return Ok(Oidc::jwt_bearer(url, assertion));
    }
    let oidc = Oidc::client_assertion(url, assertion);
    Ok(match login.optional(CLIENT_ID, "clientId") {
        Some(id) => oidc.client_id(id),
        None => oidc,
    })
}

pub(super) fn extensions(login: &LoginProperties) -> Result<Vec<(String, String)>> {
    let mut all: Vec<(String, String)> = (login.jaas.options.iter())
        .filter_map(|(name, value)| Some((name.strip_prefix("extension_")?.into(), value.into())))
        .collect();
    if let Some(given) = login.properties.filled("sasl.oauthbearer.extensions") {
        for pair in crate::config::syntax::list(&given.value) {
            let malformed = || given.refuse("it must be name=value, separated by commas");
            let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
            all.push((name.trim().into(), value.trim().into()));
        }
    }
    Ok(all)
}

/// Java takes the token endpoint's stores as JAAS options.
fn endpoint_tls(login: &LoginProperties) -> Result<Tls> {
    let option = |name: &str| login.jaas.options.get(name);
    let secret = |name| option(name).map(crate::secret::Secret::new);
    let inline = |name| secret(name).map(Source::Inline);
    let file = |name| option(name).map(Source::file);
    let mut tls = Tls::new();
    tls.trust = (login
        .properties
        .source("https.ca.location", "https.ca.pem")?)
    .or(file("ssl.truststore.location"))
    .or(inline("ssl.truststore.certificates"));
    tls.trust_password = secret("ssl.truststore.password");
    tls.certificate = inline("ssl.keystore.certificate.chain");
    tls.key = file("ssl.keystore.location").or(inline("ssl.keystore.key"));
    tls.store_password = secret("ssl.keystore.password");
    tls.key_password = secret("ssl.key.password");
    Ok(tls)
}

/// Reads the file for each login, since whoever wrote it will replace it.
fn token_file(path: PathBuf, extensions: Vec<(String, String)>) -> Sasl {
    let read = move || -> Result<BearerToken> {
        let bytes = file::read(&path, MAX_TOKEN_BYTES).map_err(|why| {
            Error::new(
                ErrorKind::Credentials,
                file::unreadable("the token file", &path, &why),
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
