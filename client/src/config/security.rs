//! Turns the security properties, taken together, into settings.
//!
//! A connection is never less protected than a file seems to ask, so keys for TLS or SASL are an
//! error without `security.protocol`. What a builder was given in code takes precedence, and
//! no property switches it off.

use std::collections::BTreeMap;

use super::field::choose;
use super::load::PropertyValue;
use super::{ClientSettings, login};
use crate::error::Result;
use crate::secret::Secret;
use crate::tls::{Source, Tls};

/// Each protocol, and whether it has TLS and SASL.
const PROTOCOLS: &[(&str, (bool, bool))] = &[
    ("plaintext", (false, false)),
    ("ssl", (true, false)),
    ("sasl_plaintext", (false, true)),
    ("sasl_ssl", (true, true)),
];

/// The last value of each security property. They are kept as text until the client connects,
/// because what one of them means depends on the others.
#[derive(Clone, Debug, Default)]
pub(crate) struct SecurityProperties(BTreeMap<&'static str, PropertyValue>);

fn resolve(properties: &SecurityProperties, settings: &mut ClientSettings) -> Result<()> {
    let protocol = properties.filled("security.protocol");
    let (wants_tls, wants_sasl) = properties
        .choice("security.protocol", PROTOCOLS)?
        .unwrap_or_default();

    let has_credentials = || {
        login::CREDENTIALS
            .iter()
            .find_map(|name| properties.filled(name))
    };
    if settings.sasl.is_some() {
        warn_unused(has_credentials(), "the program gives its own login");
    } else if let Some(protocol) = protocol.filter(|_| wants_sasl) {
        settings.sasl = Some(login::resolve(properties, protocol)?);
    } else if let Some(given) = has_credentials() {
        return Err(given.refuse("a login needs security.protocol=SASL_SSL, or SASL_PLAINTEXT"));
    } else if let Some(given) = properties
        .first_under("sasl.")
        .filter(|_| protocol.is_none())
    {
        return Err(given.refuse("it needs security.protocol=SASL_SSL, or SASL_PLAINTEXT"));
    }

    let about_tls = properties.first_under("ssl.");
    if settings.tls.is_some() {
        warn_unused(about_tls, "the program gives its own TLS settings");
    } else if wants_tls {
        settings.tls = Some(tls(properties, "")?);
    } else if let Some(given) = about_tls.filter(|_| protocol.is_none()) {
        return Err(given.refuse("it needs security.protocol=SSL, or SASL_SSL"));
    } else {
        warn_unused(about_tls, "security.protocol has no TLS");
    }
    Ok(())
}

pub(super) fn warn_unused(given: Option<&PropertyValue>, why: &str) {
    if let Some(given) = given {
        tracing::warn!("{given:?} has no effect: {why}");
    }
}

/// `prefix` is what stood before each key, for messages that name others.
pub(super) fn tls(properties: &SecurityProperties, prefix: &str) -> Result<Tls> {
    let mut tls = Tls::new();
    tls.trust = properties.source("ssl.truststore.location", "ssl.truststore.certificates")?;
    tls.trust_password = properties.secret("ssl.truststore.password");
    tls.certificate =
        properties.source("ssl.certificate.location", "ssl.keystore.certificate.chain")?;
    tls.key = properties.source("ssl.key.location", "ssl.keystore.key")?;
    tls.key_password = properties.secret("ssl.key.password");
    if let Some(store) = properties.filled("ssl.keystore.location") {
        if tls.key.is_some() {
            return Err(store.refuse("a key is given as well. Keep one of the two"));
        }
        tls.key = Some(Source::file(&store.value));
        tls.store_password = properties.secret("ssl.keystore.password");
    }

    tls.match_common_name = properties.is_true("ssl.match.common.name")?;
    tls.skip_name_check = properties.is_true("ssl.unsafe.skip.name.check")?;
    if let Some(given) = properties.0.get("ssl.endpoint.identification.algorithm") {
        let checks = choose(
            &given.value,
            &[("https", true), ("none", false), ("", false)],
        );
        if !checks.map_err(|_| given.refuse("it must be https"))? && !tls.skip_name_check {
            return Err(given.refuse(format_args!(
                "this would let anyone with a certificate from the same CA pose as the server. \
                 Remove it, and set {prefix}ssl.match.common.name=true if the servers' names are \
                 only common names. To check no name, add {prefix}ssl.unsafe.skip.name.check=true",
            )));
        }
    }
    if let Some(given) = properties.filled("ssl.enabled.protocols") {
        let lists = |version| given.value.to_ascii_lowercase().contains(version);
        if !lists("tlsv1.2") && !lists("tlsv1.3") {
            return Err(given.refuse("it must list TLSv1.2 or TLSv1.3"));
        }
        tls.only_1_3 = !lists("tlsv1.2");
    }
    Ok(tls)
}

impl SecurityProperties {
    /// Sets `settings.tls` and `settings.sasl`, unless the program has given its own.
    pub(crate) fn apply(&self, settings: &mut ClientSettings) -> Result<()> {
        resolve(self, settings)
    }

    /// `name` is the property's first name.
    pub(super) fn insert(&mut self, name: &'static str, value: PropertyValue) {
        self.0.insert(name, value);
    }

    /// A property, unless it is empty. Templates leave a property empty when they have no value.
    pub(super) fn filled(&self, name: &str) -> Option<&PropertyValue> {
        self.0.get(name).filter(|given| !given.value.is_empty())
    }

    pub(super) fn first_under(&self, prefix: &str) -> Option<&PropertyValue> {
        let mut names = super::Property::all().map(super::Property::name);
        names.find_map(|name| self.filled(name).filter(|_| name.starts_with(prefix)))
    }

    fn secret(&self, name: &str) -> Option<Secret> {
        self.filled(name).map(|given| Secret::new(&given.value))
    }

    pub(super) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let chosen =
            |given: &PropertyValue| choose(&given.value, choices).map_err(|why| given.refuse(why));
        self.filled(name).map(chosen).transpose()
    }

    pub(super) fn is_true(&self, name: &str) -> Result<bool> {
        Ok(self.choice(name, &[("true", true), ("false", false)])? == Some(true))
    }

    /// Something that may be given by path or inline.
    pub(super) fn source(&self, path: &str, inline: &str) -> Result<Option<Source>> {
        // "probe" is librdkafka's word for the system's roots.
        match (
            self.filled(path).filter(|given| given.value != "probe"),
            self.secret(inline),
        ) {
            (Some(path), Some(_)) => Err(path.refuse(format_args!(
                "{inline} is given as well. Keep one of the two"
            ))),
            (Some(path), None) => Ok(Some(Source::file(&path.value))),
            (None, text) => Ok(text.map(Source::Inline)),
        }
    }
}
