//! `-t ^PATTERN`, as kcat reads it.
//!
//! librdkafka searches a topic's name for the expression, whereas the library, like Java's client,
//! wants the whole name to match. So `^orders|pay` chooses `orders-eu` and `repay` too.

use regex_lite::Regex;
use steady_kafka::Client;
use steady_kafka::admin::{Admin, TopicInfo};

use crate::exit::{Failure, Result};

pub struct Pattern(Regex);

impl Pattern {
    /// Whether a `-t` is a pattern. No topic has a `^` in its name.
    pub fn is_one(text: &str) -> bool {
        text.starts_with('^')
    }

    pub fn new(text: &str) -> Result<Self> {
        Regex::new(text)
            .map(Self)
            .map_err(|why| Failure::usage(format!("-t {text:?} is not a topic pattern: {why}")))
    }

    pub fn matches(&self, topic: &str) -> bool {
        self.0.is_match(topic)
    }

    /// The expression with which the library chooses the same topics.
    pub fn for_whole_names(&self) -> String {
        format!(".*(?:{}).*", self.0.as_str())
    }
}

/// The topics that match now. Fails if a pattern matches none, since in a job that has an end a
/// mistyped one would pass for an empty topic.
pub async fn matches(
    client: &Client,
    patterns: &[Pattern],
    except: &[String],
) -> Result<Vec<String>> {
    let names = existing(client, patterns, except).await?;
    for Pattern(regex) in patterns {
        if !names.iter().any(|name| regex.is_match(name)) {
            return Err(Failure::failed(format!(
                "no topic matches -t {:?}. A pattern never matches Kafka's own topics, those of \
                 --dead-letter and --retry-topic, or those that this principal may not describe",
                regex.as_str()
            )));
        }
    }
    Ok(names)
}

/// The topics that match now, which may be none.
pub async fn existing(
    client: &Client,
    patterns: &[Pattern],
    except: &[String],
) -> Result<Vec<String>> {
    if patterns.is_empty() {
        return Ok(Vec::new());
    }
    let topics = Admin::new(client).list_topics().await?;
    let readable = topics.iter().filter_map(|(name, topic)| {
        (!topic.as_ref().is_ok_and(TopicInfo::is_internal)).then_some(name)
    });
    let is_chosen =
        |name: &&String| !except.contains(name) && patterns.iter().any(|it| it.matches(name));
    Ok(readable.filter(is_chosen).cloned().collect())
}
