//! Turns the SASL properties, in Java's form or librdkafka's, into a login.
//!
//! This module chooses the mechanism. Each family of mechanisms reads its own properties, in a
//! module of its own.

mod assertion;
mod aws;
mod classes;
mod kerberos;
mod oauth;
mod password;

use super::SecurityProperties;
use super::jaas::{self, Jaas};
use super::load::PropertyValue;
use crate::error::Result;
use crate::sasl::{Oidc, Sasl};
use crate::secret::Secret;

pub(super) const JAAS: &str = "sasl.jaas.config";

/// The properties that show that a login is meant.
pub(super) const CREDENTIALS: &[&str] = &[
    JAAS,
    "sasl.username",
    "sasl.password",
    kerberos::KEYTAB,
    oauth::ENDPOINT,
    oauth::CLIENT_SECRET,
    assertion::FILE,
    assertion::KEY_FILE,
    assertion::KEY_PEM,
    aws::SECRET.0,
];

const MECHANISMS: &str =
    "Use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, GSSAPI, AWS_MSK_IAM or OAUTHBEARER";

/// The properties of a login, together with the options of `sasl.jaas.config`.
struct LoginProperties<'a> {
    properties: &'a SecurityProperties,
    jaas: Jaas,
    /// The property that a missing one is blamed on.
    cause: &'a PropertyValue,
}

/// `protocol` is the property that asked for SASL.
pub(super) fn resolve(properties: &SecurityProperties, protocol: &PropertyValue) -> Result<Sasl> {
    let named = properties.filled("sasl.mechanism");
    let cause = named.or(properties.filled(JAAS)).unwrap_or(protocol);
    let login = LoginProperties::new(properties, cause)?;
    let mechanism = match (named, &*login.jaas.module) {
        (Some(named), _) => named.value.to_ascii_uppercase().replace('_', "-"),
        (None, "PlainLoginModule") => "PLAIN".into(),
        (None, "OAuthBearerLoginModule") => "OAUTHBEARER".into(),
        (None, kerberos::MODULE) => "GSSAPI".into(),
        (None, "") if kerberos::is_implied(properties) => "GSSAPI".into(),
        (None, aws::MODULE) => "AWS-MSK-IAM".into(),
        (None, _) => String::new(),
    };
    classes::check(&login)?;
    if let Some(iam) = aws::resolve(&login, &mechanism)? {
        return Ok(iam);
    }
    match (&*mechanism, &*login.jaas.module) {
        ("GSSAPI", _) => kerberos::resolve(&login),
        ("PLAIN", _) => password::credentials(&login).map(Sasl::plain),
        ("SCRAM-SHA-256", _) => password::credentials(&login).map(Sasl::scram_sha_256),
        ("SCRAM-SHA-512", _) => password::credentials(&login).map(Sasl::scram_sha_512),
        ("OAUTHBEARER", _) => oauth::resolve(&login),
        ("", _) => Err(cause.refuse(format_args!("sasl.mechanism is not set. {MECHANISMS}"))),
        _ => Err(cause.refuse(format_args!("there is no such mechanism. {MECHANISMS}"))),
    }
}

/// The brokers' login as `user:password`, for a registry that inherits it because of `cause`.
pub(super) fn user_info(properties: &SecurityProperties, cause: &PropertyValue) -> Result<Secret> {
    let login = LoginProperties::new(properties, cause)?;
    let user = login.required("sasl.username", "username")?;
    let password = login.required("sasl.password", "password")?;
    Ok(Secret::new([user, password].join(":")))
}

/// The brokers' token endpoint and identity pool, for a registry that inherits them.
pub(super) fn token_endpoint(
    properties: &SecurityProperties,
    cause: &PropertyValue,
) -> Result<(Oidc, Option<String>)> {
    let login = LoginProperties::new(properties, cause)?;
    let url = login.required(oauth::ENDPOINT, "oauth.token.endpoint.uri")?;
    let mut extensions = oauth::extensions(&login)?.into_iter();
    let pool = extensions.rfind(|(name, _)| name == "identityPoolId");
    Ok((oauth::oidc(&login, url)?, pool.map(|it| it.1)))
}

impl<'a> LoginProperties<'a> {
    fn new(properties: &'a SecurityProperties, cause: &'a PropertyValue) -> Result<Self> {
        let parse = |given: &PropertyValue| {
            let jaas = jaas::parse(&given.value).and_then(oauth::with_apache_names);
            jaas.map_err(|why| given.refuse(why))
        };
        let jaas = properties.filled(JAAS).map(parse).transpose()?;
        Ok(Self {
            properties,
            jaas: jaas.unwrap_or_default(),
            cause,
        })
    }

    /// A property that is a name or a path, without any quotes around it.
    fn text(&self, property: &str) -> Option<&str> {
        (self.properties.filled(property)).map(|given| &*given.value)
    }

    fn warn_unused(&self, properties: &[&str], why: &str) {
        let given = (properties.iter()).find_map(|name| self.properties.filled(name));
        super::security::warn_unused(given, why);
    }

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
}
