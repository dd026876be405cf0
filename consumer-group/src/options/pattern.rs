//! Regular expressions that choose topics. The client matches them, under every group protocol.

use std::collections::BTreeSet;

use regex_lite::Regex;
use steady_kafka_client::internal::{Topic, View};
use steady_kafka_client::{Error, ErrorKind, Result};

pub(crate) struct Patterns {
    expressions: Vec<Regex>,
    /// The topics that no expression matches.
    exceptions: BTreeSet<String>,
}

impl Patterns {
    pub(crate) fn compile(patterns: &[String], exceptions: BTreeSet<String>) -> Result<Self> {
        let compile = |pattern: &String| {
            // Compiled alone first, so that a stray bracket cannot pair up with the anchors' own.
            Regex::new(pattern)
                .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
                .map_err(|why| {
                    let message = format!("{pattern:?} is not a topic pattern: {why}");
                    Error::new(ErrorKind::Config, message)
                })
        };
        Ok(Self {
            expressions: patterns.iter().map(compile).collect::<Result<_>>()?,
            exceptions,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.expressions.is_empty()
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = String> {
        let exceptions = self.exceptions.iter().map(|name| format!("!{name}"));
        self.expressions
            .iter()
            .map(Regex::to_string)
            .chain(exceptions)
    }

    /// The topics that have partitions and whose whole name matches, apart from Kafka's own.
    pub(crate) fn matching<'a>(&self, view: &'a View) -> impl Iterator<Item = &'a Topic> {
        let topics = view.topics.values().map(|topic| &**topic);
        topics.filter(|it| !it.internal && !it.partitions.is_empty() && self.matches(&it.name))
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        !self.exceptions.contains(name) && self.expressions.iter().any(|it| it.is_match(name))
    }
}

/// What health says while patterns leave nothing to read.
pub(crate) fn no_match() -> Error {
    Error::new(ErrorKind::UnknownTopic, "no topic matches the pattern yet")
}
