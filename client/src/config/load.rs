//! Applies keys and values to settings, whatever their source.
//!
//! Nothing that bears on safety is ever ignored. A message shows a key only if it looks like one,
//! and a value only if it is a single word given for a known key that is not secret: a missing or
//! stray backslash can put a password in either place.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;

use super::field::Field;
use super::provider::{self, Declarations, Providers};
use super::quotes::{self, unquoted};
use super::registry::{self, RegistryEntries, RegistrySettings};
use super::syntax::{self, Unreadable, is_blank};
use super::table::{self, Meaning};
use super::{Property, SecurityProperties, Settings, login, placeholder};
use crate::error::{Error, ErrorKind, Result};

const PROTOCOL: &str = "security.protocol";

/// A value for a known key, and where it was given.
#[derive(Clone)]
pub(super) struct PropertyValue {
    property: &'static Property,
    /// The name that it was given by.
    key: &'static str,
    /// What a message starts with: "file, line 3: ", or nothing.
    origin: String,
    pub value: String,
    /// Whether a config provider has supplied some of the value, which makes it a secret.
    is_provided: bool,
}

impl PropertyValue {
    fn new(
        origin: String,
        key: &'static str,
        property: &'static Property,
        value: Result<String, Unreadable>,
    ) -> Result<Self> {
        let refuse = |why: &str| mistake(format!("{origin}{key}: {why}"));
        let value = value.map_err(|why| refuse(&why.explain(|it| may_show(property, it))))?;
        let value = quotes::read(property, value.trim_matches(is_blank)).map_err(refuse)?;
        Ok(Self {
            property,
            key,
            value: value.into(),
            origin,
            is_provided: false,
        })
    }

    /// The same with its placeholders replaced.
    pub fn resolved(mut self, providers: &Providers) -> Result<Self> {
        // A line end inside a JAAS option's quotes is an error, to Java too.
        let is_one_line = self.property.name() == login::JAAS;
        let value = providers.resolve(&self.value, self.property.secret, is_one_line);
        let value = value.map_err(|why| self.refuse(why))?;
        self.is_provided = *value != self.value;
        let mut value = value.trim_matches(is_blank);
        // A provider is the way to give a password that has quotation marks around it.
        if self.is_provided && !quotes::is_password(self.property) {
            value = quotes::read(self.property, value).map_err(|why| self.refuse(why))?;
        }
        self.value = value.into();
        Ok(self)
    }

    /// Whether its property takes this value.
    pub fn check(&self) -> Result<()> {
        let outcome = self.property.set(&mut Settings::default(), &self.value);
        outcome.map_err(|why| self.refuse(why))
    }

    /// The error for this value. `why` must not repeat it.
    pub fn refuse(&self, why: impl fmt::Display) -> Error {
        mistake(format!("{self:?}: {why}"))
    }
}

impl fmt::Debug for PropertyValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.key)?;
        if !self.is_provided && may_show(self.property, &self.value) {
            write!(f, "={}", self.value)?;
        }
        Ok(())
    }
}

/// Whether a message may repeat this value of a property. See the module's documentation.
fn may_show(property: &Property, value: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_graphic() && !"=@".contains(c);
    !property.secret && value.len() <= 100 && value.chars().all(is_plain)
}

/// The values that have placeholders. They wait until no more sources can come, because a provider
/// may be declared or restricted after its first use.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unresolved {
    declarations: Declarations,
    values: Vec<PropertyValue>,
    /// A schema registry's values, which wait until one is built.
    registry: RegistryEntries,
}

impl Unresolved {
    /// Drops the value of the property whose first name is `name`, since a later one overrides it.
    pub(crate) fn forget(&mut self, name: &str) {
        self.values.retain(|given| given.property.name() != name);
    }

    #[cfg(feature = "fuzzing")]
    pub(crate) fn forget_providers(&mut self) {
        self.declarations = Declarations::default();
    }

    /// `brokers` gives the brokers' security properties, for a login that is inherited from them.
    pub(crate) fn registry_settings(
        &self,
        brokers: impl FnOnce() -> Result<SecurityProperties>,
    ) -> Result<RegistrySettings> {
        (self.registry).resolve(&self.declarations.providers()?, brokers)
    }
}

/// Reads one source into a builder's settings.
pub(crate) struct Loader<'a> {
    settings: &'a mut Settings,
    security: &'a mut SecurityProperties,
    unresolved: &'a mut Unresolved,
    /// What this source has set so far.
    seen: BTreeMap<&'static str, String>,
    /// Whether this source names its protocol, so that one under a prefix is another client's.
    has_protocol: bool,
    pub warnings: Vec<String>,
}

impl<'a> Loader<'a> {
    pub fn new(
        settings: &'a mut Settings,
        security: &'a mut SecurityProperties,
        unresolved: &'a mut Unresolved,
    ) -> Self {
        Self {
            settings,
            security,
            unresolved,
            seen: BTreeMap::new(),
            has_protocol: false,
            warnings: Vec::new(),
        }
    }

    /// Reads the text of a properties file, which messages call `source`.
    pub fn text(&mut self, source: &str, text: &str) -> Result<()> {
        if text.contains('\0') {
            return Err(mistake(format!(
                "{source} is not text, or is UTF-16 without a byte order mark. Save it as UTF-8"
            )));
        }
        let entries = syntax::parse(text);
        self.has_protocol = (entries.iter()).any(|entry| {
            table::normal(&entry.key) == PROTOCOL
                && (entry.value.as_ref()).is_ok_and(|it| !unquoted(it).is_empty())
        });
        for entry in entries {
            let origin = format!("{source}, line {}: ", entry.line);
            // A JAAS option may be named like a property. Its module ends at the semicolon.
            let is_module = table::normal(&entry.key) == login::JAAS
                && (entry.value.as_ref()).is_ok_and(|it| unquoted(it).ends_with(';'));
            for line in entry.continuations.into_iter().filter(|_| !is_module) {
                if let Meaning::Known(key, _) = table::find(syntax::split(line).0) {
                    return Err(mistake(format!(
                        "{origin}a backslash at the end of a line makes {key} part of this \
                         value. Remove the backslash, or write \\\\ for a real one"
                    )));
                }
            }
            self.apply(origin, &entry.key, entry.value)?;
        }
        Ok(())
    }

    /// Reads those of `variables` whose names start with `prefix` and an underscore.
    pub fn variables(
        &mut self,
        prefix: &str,
        variables: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<()> {
        let prefix = format!("{}_", prefix.trim_end_matches('_'));
        if prefix == "_" {
            return Err(mistake(
                "environment variables need a prefix, such as KAFKA".into(),
            ));
        }
        // Sorted, so that the winner among aliases does not depend on the shell.
        for (name, value) in variables.collect::<BTreeMap<_, _>>() {
            let name = name.to_string_lossy();
            // A template whose own variable is missing leaves an empty one.
            if let Some(key) = name.strip_prefix(&prefix).filter(|_| !value.is_empty()) {
                let origin = format!("the variable {}: ", name.escape_debug());
                let value = value.into_string().map_err(|_| Unreadable::NotUtf8);
                self.apply(origin, &table::normal(key), value)?;
            }
        }
        Ok(())
    }

    /// Sets one property that was meant for this client, so that an unknown key is a mistake.
    pub fn property(&mut self, key: &str, value: &str) -> Result<()> {
        let key = key.trim_matches(is_blank);
        match table::find(registry::tls_key(key).as_deref().unwrap_or(key)) {
            Meaning::Unknown if !provider::is_about_providers(key) => {
                Err(mistake(unknown(key, true)))
            }
            _ => self.apply(String::new(), key, Ok(value.into())),
        }
    }

    /// Sets the values that have placeholders, with what their providers give now.
    pub fn resolve_placeholders(&mut self) -> Result<()> {
        let providers = self.unresolved.declarations.providers()?;
        for given in std::mem::take(&mut self.unresolved.values) {
            let (property, client) = (given.property, &self.settings.client);
            let is_under = |prefix| property.name().starts_with(prefix);
            if is_under("sasl.") && client.sasl.is_some()
                || is_under("ssl.") && client.tls.is_some()
            {
                continue;
            }
            let outcome = given.resolved(&providers).and_then(|given| self.set(given));
            self.settle(property, outcome)?;
        }
        Ok(())
    }

    /// Sets one property from a source that other programs may read too.
    fn apply(
        &mut self,
        origin: String,
        key: &str,
        value: Result<String, Unreadable>,
    ) -> Result<()> {
        let tls_key = registry::tls_key(key);
        if tls_key.is_some() || registry::is_about_registry(key) {
            self.keep_for_registry(origin, key, tls_key, value);
            return Ok(());
        }
        match table::find(key) {
            Meaning::Known(key, property) => {
                self.unresolved.forget(property.name());
                let given = PropertyValue::new(origin, key, property, value);
                let outcome = given.and_then(|given| self.take(given));
                self.settle(property, outcome)?;
            }
            Meaning::NoEffect(key, why) => {
                self.warnings
                    .push(format!("{origin}{key} has no effect: {why}"));
            }
            // Templates leave a property empty when they have no value.
            Meaning::Refused(..) if value.as_ref().is_ok_and(|it| unquoted(it).is_empty()) => {}
            Meaning::Refused(key, why) => {
                return Err(mistake(format!("{origin}{key} cannot be used: {why}")));
            }
            Meaning::Unknown if provider::is_about_providers(key) => {
                let value =
                    value.map_err(|why| mistake(format!("{origin}{}", why.explain(|_| false))))?;
                (self.unresolved.declarations).insert(origin, key, value.trim_matches(is_blank));
            }
            Meaning::Unknown => {
                let what = unknown(key, !value.is_ok_and(|value| value.is_empty()));
                // Frameworks put their own prefix before the keys that they pass on.
                let may_be_ours = !self.has_protocol && table::normal(key).ends_with(PROTOCOL);
                if may_be_ours || table::bears_on_security(key) {
                    return Err(mistake(format!(
                        "{origin}{what}. It is about security, so it is not ignored"
                    )));
                }
                self.warnings.push(format!("{origin}{what}. It is ignored"));
            }
        }
        Ok(())
    }

    /// Keeps a schema registry's property, or what is wrong with it. One about its TLS has the
    /// meaning of `tls_key`.
    fn keep_for_registry(
        &mut self,
        origin: String,
        key: &str,
        tls_key: Option<String>,
        value: Result<String, Unreadable>,
    ) {
        let entries = &mut self.unresolved.registry;
        let start = match tls_key {
            Some(_) => format!("{origin}{}", registry::PREFIX),
            None => origin.clone(),
        };
        let is_empty = value.as_ref().is_ok_and(|it| unquoted(it).is_empty());
        let message = match table::find(tls_key.as_deref().unwrap_or(key)) {
            Meaning::Known(key, property) => {
                let given = PropertyValue::new(start, key, property, value);
                entries.values.insert(property.name(), given);
                return;
            }
            Meaning::NoEffect(key, why) => {
                return (self.warnings).push(format!("{start}{key} has no effect: {why}"));
            }
            _ if is_empty => return,
            Meaning::Refused(key, why) => format!("{start}{key} cannot be used: {why}"),
            Meaning::Unknown => format!(
                "{origin}{}. It is about the registry's security, so it is not ignored",
                unknown(key, true)
            ),
        };
        entries.mistake.get_or_insert(mistake(message));
    }

    /// Returns an error that concerns every client, and keeps one that concerns only one kind.
    fn settle(&mut self, property: &Property, outcome: Result<()>) -> Result<()> {
        let Some(role) = table::role(property) else {
            return outcome;
        };
        let mistakes = self.settings.mistakes(role);
        match outcome {
            Ok(()) => mistakes.forget(property.name()),
            Err(error) => mistakes.keep(property.name(), error),
        }
        Ok(())
    }

    /// Sets a value, or holds it back if it has a placeholder.
    fn take(&mut self, given: PropertyValue) -> Result<()> {
        let name = given.property.name();
        let earlier = self.seen.insert(name, given.value.clone());
        if earlier.is_some_and(|earlier| earlier != given.value) {
            let origin = &given.origin;
            self.warnings.push(format!(
                "{origin}{name} is set again, and this later value wins"
            ));
        }
        // Some properties set what others do too, so those keep their place behind one that waits.
        let may_overlap = table::role(given.property).is_some() || name == "memory.max.bytes";
        let is_behind = may_overlap && !self.unresolved.values.is_empty();
        match is_behind || placeholder::split(&given.value, given.property.secret).is_some() {
            true => self.unresolved.values.push(given),
            false => self.set(given)?,
        }
        Ok(())
    }

    fn set(&mut self, given: PropertyValue) -> Result<()> {
        let (name, field) = (given.property.name(), given.property.field);
        (given.property)
            .set(self.settings, table::ordinary(given.key, &given.value))
            .map_err(|why| match given.value.contains(" #") {
                true => given.refuse(format!("{why}. A comment needs a line of its own")),
                false => given.refuse(why),
            })?;
        if let Field::Security { .. } = field {
            self.security.insert(name, given);
        }
        Ok(())
    }
}

/// Says that a key is unknown, and what may have been meant.
fn unknown(key: &str, has_value: bool) -> String {
    let key = unquoted(key);
    let usual = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
    let dotted = key.contains('.') && key.len() <= 100 && key.chars().all(usual);
    match table::nearest(key) {
        Some(near) => format!("{key:?} is not a known property (did you mean {near}?)"),
        None if dotted && has_value => format!("{key:?} is not a known property"),
        None => "this is not a known property, as key=value".into(),
    }
}

fn mistake(message: String) -> Error {
    Error::new(ErrorKind::Config, message)
}
