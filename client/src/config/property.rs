//! One row of the table of properties.

use super::field::Field;
use super::table::{self, Meaning};
use super::{Role, Settings};
use crate::error::{Error, ErrorKind, Result};

/// A key for properties files and [`ClientBuilder::property`](crate::ClientBuilder::property).
///
/// ```no_run
/// # use steady_kafka_client::Property;
/// if let Some(property) = Property::find("queue.buffering.max.ms") {
///     println!("{} defaults to {:?}", property.name(), property.default_value());
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Property {
    /// Java's name first, separated by spaces.
    names: &'static str,
    description: &'static str,
    pub(super) field: Field,
    pub(super) secret: bool,
}

impl Property {
    /// Every property that has an effect, in the order of the reference.
    pub fn all() -> impl Iterator<Item = &'static Property> {
        table::SECTIONS.iter().flat_map(|(_, rows)| *rows)
    }

    /// The property that `key` sets, by any of its names and in any spelling that the loader takes.
    pub fn find(key: &str) -> Option<&'static Property> {
        match table::find(key.trim_matches(super::syntax::is_blank)) {
            Meaning::Known(_, property) => Some(property),
            _ => None,
        }
    }

    /// Whether its value is a secret, which no message may show.
    pub fn is_secret(&self) -> bool {
        self.secret
    }

    /// The kind of client that reads it, or `None` if every client does.
    pub fn role(&self) -> Option<Role> {
        table::role(self)
    }

    /// Its name, which is Java's where Java has one.
    pub fn name(&self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    /// Its other names, mostly librdkafka's.
    pub fn aliases(&self) -> impl Iterator<Item = &'static str> {
        self.names().skip(1)
    }

    /// What it sets.
    pub fn description(&self) -> &'static str {
        self.description
    }

    /// The values that it takes, in words.
    pub fn values(&self) -> String {
        self.field.values()
    }

    /// Its default, if a single value can stand for that.
    pub fn default_value(&self) -> Option<String> {
        Some(self.field.default_value()).filter(|value| !value.is_empty())
    }

    pub(super) const fn new(names: &'static str, description: &'static str, field: Field) -> Self {
        Self {
            names,
            description,
            field,
            secret: false,
        }
    }

    /// The error is a sentence that does not repeat the value.
    pub(super) fn set(&self, settings: &mut Settings, value: &str) -> Result<(), String> {
        match self.field {
            Field::Consumer(..) => settings.consumer.set(self.name(), value),
            field => field.set(settings, value),
        }
    }

    /// Keeps its value out of every message.
    pub(super) const fn secret(mut self) -> Self {
        self.secret = true;
        self
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split(' ')
    }
}

impl Settings {
    /// Checks every value against the range of its property, however it was set.
    ///
    /// Whatever changes settings calls this before using them, so that none can overflow a timer
    /// or a field of the protocol.
    pub fn validate(&self) -> Result<()> {
        // The table reaches a value through `&mut`, which serves for both reading and writing.
        let mut copy = self.clone();
        Property::all().try_for_each(|property| {
            let checked = property.field.check(&mut copy);
            checked.map_err(|why| out_of_range(property.name(), &why))
        })
    }
}

pub(super) fn out_of_range(name: &str, why: &str) -> Error {
    let message = format!("the setting {name} is out of range: {why}");
    Error::new(ErrorKind::Config, message)
}
