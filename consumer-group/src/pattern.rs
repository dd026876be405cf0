//! Regular expressions that choose topics. The client matches them, under every group protocol.

use regex_lite::Regex;
use steady_kafka_client::internal::{Topic, View};
use steady_kafka_client::{Error, ErrorKind, Result};

pub(crate) struct Patterns(Vec<Pattern>);

/// An expression for whole names, which may begin with a negative lookahead as it can in Java.
/// regex-lite has no lookahead, so that is matched apart.
struct Pattern {
    /// What the members of a group compare.
    text: String,
    whole_name: Regex,
    /// The lookahead, and what takes the place of `whole_name` where the lookahead matches.
    exception: Option<(Regex, Regex)>,
}

impl Pattern {
    fn compile(pattern: &str) -> Result<Self, regex_lite::Error> {
        const NOTHING: &str = r"\b\B";
        let (lookahead, rest) = split_lookahead(pattern).unzip();
        let rest = rest.unwrap_or(pattern);
        // Compiled alone first, so that a stray bracket cannot pair up with the anchors' own.
        Regex::new(rest)?;
        let exception = match lookahead {
            // A lookahead belongs to the first alternative only, so the others can still match.
            Some(lookahead) => Some((
                Regex::new(&format!("^(?:{lookahead})"))?,
                Regex::new(&format!("^(?:{NOTHING}{rest})$"))?,
            )),
            None => None,
        };
        Ok(Self {
            text: format!("^(?:{pattern})$"),
            whole_name: Regex::new(&format!("^(?:{rest})$"))?,
            exception,
        })
    }

    fn is_match(&self, name: &str) -> bool {
        match &self.exception {
            Some((lookahead, instead)) if lookahead.is_match(name) => instead.is_match(name),
            _ => self.whole_name.is_match(name),
        }
    }
}

/// Splits `(?!A)B` into A and B. The closing bracket is the first that follows a whole expression.
fn split_lookahead(pattern: &str) -> Option<(&str, &str)> {
    let inner = pattern.strip_prefix("(?!")?;
    let mut splits = (inner.match_indices(')')).map(|(at, _)| (&inner[..at], &inner[at + 1..]));
    splits.find(|(lookahead, _)| Regex::new(lookahead).is_ok())
}

impl Patterns {
    pub(crate) fn compile(patterns: &[String]) -> Result<Self> {
        let compile = |pattern: &String| {
            Pattern::compile(pattern).map_err(|why| {
                let message = format!("{pattern:?} is not a topic pattern: {why}");
                Error::new(ErrorKind::Config, message)
            })
        };
        patterns
            .iter()
            .map(compile)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|pattern| &*pattern.text)
    }

    /// The topics that have partitions and whose whole name matches, apart from Kafka's own.
    pub(crate) fn matching<'a>(&self, view: &'a View) -> impl Iterator<Item = &'a Topic> {
        view.topics.values().map(|topic| &**topic).filter(|topic| {
            !topic.internal
                && !topic.partitions.is_empty()
                && self.0.iter().any(|pattern| pattern.is_match(&topic.name))
        })
    }
}

/// What health says while patterns leave nothing to read.
pub(crate) fn no_match() -> Error {
    Error::new(ErrorKind::UnknownTopic, "no topic matches the pattern yet")
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn a_leading_lookahead_leaves_names_out() {
        let names = ["a", "a.dlq", "a.dlq2", "b"];
        for (pattern, expected) in [
            (r"(?!a\.dlq$)a.*", &["a", "a.dlq2"][..]),
            (r"(?!a\.dlq)a.*", &["a"]),
            (r"(?!(b|[)a])$|\)).*", &["a.dlq", "a.dlq2"]),
            (r"(?!a$|b)a|b", &["b"]),
        ] {
            let compiled = Pattern::compile(pattern).unwrap();
            let matched = names.into_iter().filter(|name| compiled.is_match(name));
            assert_eq!(matched.collect::<Vec<_>>(), expected, "{pattern}");
        }
        for pattern in ["(?!a", "(?!a)*", "(?!a)b)(c", "a(?!b)"] {
            assert!(Pattern::compile(pattern).is_err(), "{pattern}");
        }
    }
}
