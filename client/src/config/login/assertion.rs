//! The `sasl.oauthbearer.assertion.*` properties (KIP-1139), which Java and librdkafka share.

use std::time::Duration;

use super::LoginProperties;
use crate::error::Result;
use crate::sasl::Assertion;

pub(super) const FILE: &str = "sasl.oauthbearer.assertion.file";
pub(super) const KEY_FILE: &str = "sasl.oauthbearer.assertion.private.key.file";
pub(super) const KEY_PEM: &str = "sasl.oauthbearer.assertion.private.key.pem";
const PASSPHRASE: &str = "sasl.oauthbearer.assertion.private.key.passphrase";
const TEMPLATE: &str = "sasl.oauthbearer.assertion.template.file";
const ISSUER: &str = "sasl.oauthbearer.assertion.claim.iss";
const SUBJECT: &str = "sasl.oauthbearer.assertion.claim.sub";
const AUDIENCE: &str = "sasl.oauthbearer.assertion.claim.aud";
const STRIMZI_FILE: &str = "oauth.client.assertion.location";

/// The assertion, if one is configured. As in both other clients, a file wins over a key.
pub(super) fn resolve(login: &LoginProperties) -> Result<Option<Assertion>> {
    let properties = login.properties;
    if let Some(path) = login.optional(FILE, STRIMZI_FILE) {
        login.warn_unused(&[KEY_FILE, KEY_PEM], "the assertion comes from a file");
        return Ok(Some(Assertion::from_file(path)));
    }
    let Some(key) = properties.source(KEY_FILE, KEY_PEM)? else {
        let for_signing = [ISSUER, SUBJECT, AUDIENCE, TEMPLATE, PASSPHRASE];
        return match for_signing.iter().find_map(|name| properties.filled(name)) {
            Some(given) => Err(given.refuse(format_args!("it needs {KEY_FILE}"))),
            None => Ok(None),
        };
    };
    let mut assertion = Assertion::from_key(key);
    if let Some(given) = properties.filled(PASSPHRASE) {
        assertion = assertion.key_password(&given.value);
    }
    if let Some(path) = login.text(TEMPLATE) {
        assertion = assertion.template_file(path);
    }
    if let Some(issuer) = login.text(ISSUER) {
        assertion = assertion.issuer(issuer);
    }
    if let Some(subject) = login.text(SUBJECT) {
        assertion = assertion.subject(subject);
    }
    if let Some(audience) = login.text(AUDIENCE) {
        assertion = assertion.audience(audience);
    }
    if let Some(lifetime) = seconds(login, "sasl.oauthbearer.assertion.claim.exp.seconds", 1)? {
        assertion = assertion.lifetime(lifetime);
    }
    if let Some(time) = seconds(login, "sasl.oauthbearer.assertion.claim.nbf.seconds", 0)? {
        assertion.backdating = time;
    }
    let switch = [("true", true), ("false", false)];
    let has_id = properties.choice("sasl.oauthbearer.assertion.claim.jti.include", &switch)?;
    assertion.has_unique_id = has_id.unwrap_or(assertion.has_unique_id);
    let algorithms = ["RS256", "ES256"].map(|name| (name, name));
    assertion.algorithm = properties.choice("sasl.oauthbearer.assertion.algorithm", &algorithms)?;
    Ok(Some(assertion))
}

fn seconds(login: &LoginProperties, name: &str, min: i32) -> Result<Option<Duration>> {
    let Some(given) = login.properties.filled(name) else {
        return Ok(None);
    };
    match given.value.parse::<i32>() {
        Ok(seconds) if seconds >= min => Ok(Some(Duration::from_secs(seconds as u64))),
        _ => Err(given.refuse(format_args!("give {min} to {} seconds", i32::MAX))),
    }
}
