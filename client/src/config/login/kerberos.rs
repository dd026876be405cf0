//! Kerberos: librdkafka's `sasl.kerberos.*` keys, or the options of Java's `Krb5LoginModule`.

use super::{JAAS, LoginProperties};
use crate::config::SecurityProperties;
use crate::error::Result;
use crate::sasl::{Kerberos, Sasl};

pub(super) const MODULE: &str = "Krb5LoginModule";
pub(super) const KEYTAB: &str = "sasl.kerberos.keytab";
const KINIT: &str = "sasl.kerberos.kinit.cmd";
const PRINCIPAL: &str = "sasl.kerberos.principal";
const SERVICE_NAME: &str = "sasl.kerberos.service.name";

/// GSSAPI is the default of both Java and librdkafka, so files for Kerberos often name no mechanism.
pub(super) fn is_implied(properties: &SecurityProperties) -> bool {
    let is_given = |name| properties.filled(name).is_some();
    [KEYTAB, PRINCIPAL, SERVICE_NAME].into_iter().any(is_given) && !is_given("sasl.username")
}

pub(super) fn resolve(login: &LoginProperties) -> Result<Sasl> {
    let mut settings = ticket_source(login)?;
    if let Some(principal) = login.optional(PRINCIPAL, "principal") {
        settings = settings.principal(principal);
    }
    if let Some(name) = login.optional(SERVICE_NAME, "serviceName") {
        settings = settings.service_name(name);
    }
    if let Some(path) = login.properties.filled("sasl.kerberos.config") {
        settings = settings.config_file(&path.value);
    }
    login.warn_unused(&[KINIT], "the client runs the kinit on the PATH");
    Ok(Sasl::kerberos(settings))
}

/// A file that does not ask for the ticket cache never logs in as whoever happens to be in it.
fn ticket_source(login: &LoginProperties) -> Result<Kerberos> {
    let option = |name| login.jaas.options.get(name).filter(|it| !it.is_empty());
    let is_on = |name| option(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    // Java tries the cache first, so a file that asks for both need not name a keytab.
    let has_only_cache = is_on("useTicketCache") && option("keyTab").is_none();
    if login.properties.filled(KEYTAB).is_some() || (is_on("useKeyTab") && !has_only_cache) {
        let path = without_scheme(login.required(KEYTAB, "keyTab")?);
        return Ok(Kerberos::keytab(
            path,
            login.required(PRINCIPAL, "principal")?,
        ));
    }
    let kinit = login.properties.filled(KINIT);
    match &*login.jaas.module {
        "" if let Some(given) = kinit.filter(|it| chooses_a_principal(&it.value)) => {
            Err(given.refuse(format_args!(
                "the command is not run. Give {KEYTAB} and {PRINCIPAL}, or remove it and run kinit yourself"
            )))
        }
        "" if login.properties.filled("sasl.password").is_some() => Err(login.cause.refuse(
            format_args!("Kerberos takes no password. Give {KEYTAB}, or remove it and run kinit"),
        )),
        "" => Ok(Kerberos::default_cache()),
        MODULE if is_on("useTicketCache") => Ok(match option("ticketCache") {
            Some(name) => Kerberos::cache(without_scheme(name)),
            None => Kerberos::default_cache(),
        }),
        _ => Err(login.cause.refuse(format_args!(
            "Kerberos needs {MODULE} in {JAAS}, with useKeyTab=true or useTicketCache=true"
        ))),
    }
}

/// Whether librdkafka's shell command does more with `kinit` than to renew the cache's ticket. Its
/// default command does nothing without the keytab property.
fn chooses_a_principal(command: &str) -> bool {
    let logs_in = |part: &str| {
        let words = part.split_whitespace();
        let mut arguments = words.skip_while(|word| !word.ends_with("kinit")).skip(1);
        arguments.any(|word| word != "-R" && !word.contains('>'))
    };
    !command.contains(KEYTAB) && command.split(['|', '&', ';']).any(logs_in)
}

/// Java and MIT both take `FILE:` before a path, and Java also a `file:` URL.
fn without_scheme(name: &str) -> &str {
    match name.split_once(':') {
        Some((scheme, path)) if scheme.eq_ignore_ascii_case("file") => {
            path.strip_prefix("//").unwrap_or(path)
        }
        _ => name,
    }
}

#[test]
fn a_path_may_be_written_as_a_url_or_as_mit_names_it() {
    for name in ["/a:b", "FILE:/a:b", "file:/a:b", "file:///a:b"] {
        assert_eq!(without_scheme(name), "/a:b");
    }
    assert_eq!(without_scheme("KEYRING:user:a"), "KEYRING:user:a");
}
