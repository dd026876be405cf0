//! The consumers' properties, which a client checks and keeps but does not interpret.
//!
//! One file configures a client, its producers and its consumers, and a mistake must be reported
//! with its line, which only the loader knows. So the names, ranges and defaults of the consumers'
//! properties are rows of this crate's table. The consumer crate turns them into its own settings.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use super::field::{Field, Unit, choose};
use super::property::out_of_range;
use super::{Mistakes, Property};
use crate::error::Result;

/// The assignors' names on the wire, which are also librdkafka's, and Java's classes for them.
const ASSIGNORS: [(&str, &str); 4] = [
    ("range", "RangeAssignor"),
    ("roundrobin", "RoundRobinAssignor"),
    ("sticky", "StickyAssignor"),
    ("cooperative-sticky", "CooperativeStickyAssignor"),
];

/// What the value of a consumer's property looks like.
#[derive(Clone, Copy, Debug)]
pub(super) enum Syntax {
    Number(Unit),
    /// Text that goes to a broker.
    Text,
    OneOf(&'static [&'static str]),
    /// A list of assignors.
    Assignors,
}

impl Syntax {
    /// Checks `value`, and returns its one canonical spelling.
    fn canonical(self, value: &str) -> Result<String, String> {
        match self {
            Self::Number(unit) => unit.parse(value).map(|number| number.to_string()),
            Self::Text if value.len() > Unit::MAX_TEXT => Err(format!("give {}", self.values())),
            Self::Text => Ok(value.into()),
            Self::OneOf(words) => {
                let choices: Vec<_> = words.iter().map(|&word| (word, word)).collect();
                choose(value, &choices).map(String::from)
            }
            Self::Assignors => assignors(value),
        }
    }

    /// The values that it takes, in words.
    pub(super) fn values(self) -> String {
        match self {
            Self::Number(unit) => unit.values(),
            Self::Text => format!("text of up to {} bytes", Unit::MAX_TEXT),
            Self::OneOf(words) => words.join(" or "),
            Self::Assignors => {
                let names = ASSIGNORS.map(|(name, _)| name).join(", ");
                format!("a list of {names}, or Java's classes")
            }
        }
    }
}

/// The assignors' names, each once and separated by commas.
fn assignors(list: &str) -> Result<String, String> {
    let mut names = Vec::new();
    for item in list.split([',', ' ']).filter(|item| !item.is_empty()) {
        let item = item.to_ascii_lowercase();
        let item = item.trim_start_matches("org.apache.kafka.clients.consumer.");
        let by_class = (ASSIGNORS.iter()).find(|(_, class)| class.eq_ignore_ascii_case(item));
        let name = match by_class {
            Some((name, _)) => name,
            None => choose(item, &ASSIGNORS.map(|(name, _)| (name, name)))?,
        };
        if !names.contains(&name) {
            names.push(name);
        }
    }
    Ok(names.join(","))
}

/// The value of each consumer property, by its first name.
///
/// It has an entry for every such property. A value is valid and in its canonical spelling, or
/// empty if the property is not set and has no default.
#[derive(Clone, Debug)]
pub struct ConsumerProperties {
    values: BTreeMap<&'static str, String>,
    /// The errors in the values that were not taken.
    pub mistakes: Mistakes,
}

impl ConsumerProperties {
    /// The value of a property, if it has one.
    pub fn text(&self, name: &str) -> Option<&str> {
        let value = self.values.get(name);
        debug_assert!(value.is_some(), "{name} is not a consumer's property");
        value.map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The value of a property that is a count or a number of bytes. Each of those has a default.
    pub fn size(&self, name: &str) -> usize {
        let size = self.text(name).and_then(|text| text.parse().ok());
        size.unwrap_or_default()
    }

    /// The value of a property that is a time, if it has one.
    pub fn duration(&self, name: &str) -> Option<Duration> {
        self.text(name)?.parse().ok().map(Duration::from_millis)
    }

    /// Sets a property. The error says which values it takes, and does not repeat `value`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let (name, syntax) = row(name)?;
        self.values.insert(name, syntax.canonical(value)?);
        Ok(())
    }

    /// Holds a value that was given to a builder to the range of its property.
    pub fn check(name: &str, value: impl Display) -> Result<()> {
        let checked = row(name).and_then(|(_, syntax)| match &*value.to_string() {
            "" => Err(format!("give {}, and not nothing", syntax.values())),
            value => syntax.canonical(value).map(drop),
        });
        checked.map_err(|why| out_of_range(name, &why))
    }

    /// The name of every consumer property.
    pub fn names() -> impl Iterator<Item = &'static str> {
        rows().map(|(name, ..)| name)
    }
}

impl Default for ConsumerProperties {
    fn default() -> Self {
        let defaults = rows().map(|(name, _, default)| (name, default.into()));
        Self {
            values: defaults.collect(),
            mistakes: Mistakes::default(),
        }
    }
}

/// The name, syntax and default of each consumer property.
fn rows() -> impl Iterator<Item = (&'static str, Syntax, &'static str)> {
    Property::all().filter_map(|property| match property.field {
        Field::Consumer(syntax, default) => Some((property.name(), syntax, default)),
        _ => None,
    })
}

fn row(wanted: &str) -> Result<(&'static str, Syntax), String> {
    let found = rows().find_map(|(name, syntax, _)| (name == wanted).then_some((name, syntax)));
    found.ok_or_else(|| "it is not a consumer's property".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_kept_in_one_spelling() {
        let mut properties = ConsumerProperties::default();
        for (name, given, kept) in [
            ("fetch.max.wait.ms", "6.5", "7"),
            ("group.protocol", "CLASSIC", "classic"),
            (
                "partition.assignment.strategy",
                "StickyAssignor, range,sticky",
                "sticky,range",
            ),
        ] {
            properties.set(name, given).unwrap();
            assert_eq!(properties.text(name), Some(kept));
        }
    }

    #[test]
    fn a_refused_value_changes_nothing() {
        let mut properties = ConsumerProperties::default();
        assert!(properties.set("max.poll.records", "0").is_err());
        assert!(properties.set("linger.ms", "1").is_err());
        assert_eq!(properties.size("max.poll.records"), 10_000);
    }

    #[test]
    fn an_empty_value_unsets_text_and_is_refused_from_a_builder() {
        let mut properties = ConsumerProperties::default();
        properties.set("group.instance.id", "a").unwrap();
        properties.set("group.instance.id", "").unwrap();
        assert_eq!(properties.text("group.instance.id"), None);
        assert!(ConsumerProperties::check("group.instance.id", "").is_err());
    }
}
