//! The one table of properties, which drives the loader, the range checks and the reference.
//!
//! No name stands in it twice.

mod assertion;
mod aws;
mod connection;
mod consumer;
mod producer;
mod registry;
mod security;
mod special;
mod unused;

use super::quotes::unquoted;
use super::{Property, Role};

pub(super) use registry::ROWS as REGISTRY;
#[cfg(test)]
pub(super) use special::SPECIAL;
pub(super) use special::ordinary;
pub(super) use unused::{NO_EFFECT, REFUSED};

/// The properties that have an effect, under the headings of the reference.
pub(super) const SECTIONS: &[(&str, &[Property])] = &[
    ("Connections", connection::ROWS),
    ("Security", security::ROWS),
    ("OAuth assertions", assertion::ROWS),
    ("Amazon MSK", aws::ROWS),
    ("Producers", producer::ROWS),
    ("Consumers", consumer::ROWS),
    ("Schema registry", registry::ROWS),
];

/// The only kind of client that reads a property, unless all do.
pub(super) fn role(property: &Property) -> Option<Role> {
    let is_among = |rows: &[Property]| rows.iter().any(|row| row.name() == property.name());
    (is_among(producer::ROWS).then_some(Role::Producer))
        .or(is_among(consumer::ROWS).then_some(Role::Consumer))
}

/// What a key stands for. Each variant starts with the table's spelling of it.
pub(super) enum Meaning {
    Known(&'static str, &'static Property),
    /// Another client's key that can safely be left without effect, and why.
    NoEffect(&'static str, &'static str),
    /// Another client's key that cannot, and why.
    Refused(&'static str, &'static str),
    Unknown,
}

/// A key as the table spells it. Python clients and the environment use `_` for `.`.
pub(super) fn normal(key: &str) -> String {
    unquoted(key).to_ascii_lowercase().replace(['_', '-'], ".")
}

/// Looks a key up. kcat's file may put `topic.` before it.
pub(super) fn find(key: &str) -> Meaning {
    let key = normal(key);
    let exact = |key: &str| meanings().find(|(name, _)| *name == key);
    (exact(&key).or_else(|| exact(key.strip_prefix("topic.")?)))
        .map_or(Meaning::Unknown, |(_, meaning)| meaning)
}

/// The known key that `key` is a likely misspelling of.
pub(super) fn nearest(key: &str) -> Option<&'static str> {
    let key = normal(key);
    let typos = if key.len() < 8 { 1 } else { 2 };
    meanings()
        .filter(|(name, _)| name.len().abs_diff(key.len()) <= typos)
        .map(|(name, _)| (strsim::osa_distance(name, &key), name))
        .filter(|(distance, _)| *distance <= typos)
        .min()
        .map(|(_, name)| name)
}

/// Whether ignoring an unknown key could leave a connection less safe than was meant.
pub(super) fn bears_on_security(key: &str) -> bool {
    let about = |key: &str| {
        [
            "security.",
            "ssl.",
            "sasl.",
            "socks5.",
            "enable.ssl.",
            "enable.sasl.",
        ]
        .iter()
        .any(|start| key.starts_with(start))
    };
    let key = normal(key);
    about(&key) || nearest(&key).is_some_and(about)
}

fn meanings() -> impl Iterator<Item = (&'static str, Meaning)> {
    type Groups = &'static [(&'static str, &'static str)];
    let grouped = |groups: Groups, meaning: fn(&'static str, &'static str) -> Meaning| {
        groups.iter().flat_map(move |(why, names)| {
            names.split(' ').map(move |name| (name, meaning(name, why)))
        })
    };
    Property::all()
        .flat_map(|row| {
            row.names()
                .map(move |name| (name, Meaning::Known(name, row)))
        })
        .chain(grouped(NO_EFFECT, Meaning::NoEffect))
        .chain(grouped(REFUSED, Meaning::Refused))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_name_is_in_normal_form_and_stands_once() {
        let mut seen = BTreeSet::new();
        for (name, _) in meanings() {
            assert!(!name.is_empty() && normal(name) == name, "{name:?}");
            assert!(seen.insert(name), "{name} stands twice");
        }
    }
}
