//! Refuses a record that keeps so old a timestamp that the topic would delete it at once.

use std::time::{SystemTime, UNIX_EPOCH};

use steady_kafka::admin::{Admin, ConfigResource};
use steady_kafka::{Client, Error, ErrorKind, Result};

/// A younger record is not worth a request.
const RECENT_MILLIS: i64 = 60_000;

pub struct Retention {
    client: Client,
    now: i64,
    /// The age up to which a record needs no look at the topic's settings.
    safe_age: i64,
}

impl Retention {
    pub fn new(client: &Client, allows_expiry: bool) -> Self {
        Self {
            client: client.clone(),
            now: 0,
            safe_age: match allows_expiry {
                true => i64::MAX,
                false => RECENT_MILLIS,
            },
        }
    }

    /// Takes the time for the records until the next call, which saves a look at the clock for each.
    pub fn read_clock(&mut self) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        self.now = now.map_or(0, |it| it.as_millis() as i64);
    }

    #[inline]
    pub fn may_delete(&self, timestamp: i64) -> bool {
        self.now.saturating_sub(timestamp) > self.safe_age
    }

    /// For a record that the topic [may delete](Self::may_delete). The settings are read anew, since
    /// they may have been raised for this very record.
    pub async fn check(&mut self, topic: &str, timestamp: i64) -> Result<()> {
        // A topic that has just been created takes a moment to reach every broker.
        self.client.partition_count(topic).await?;
        self.safe_age = match self.ask(topic).await {
            Ok(millis) => millis.unwrap_or(i64::MAX),
            Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported) => {
                tracing::warn!("it is not known whether the topic deletes old records: {error}");
                i64::MAX
            }
            Err(error) => return Err(error),
        };
        if !self.may_delete(timestamp) {
            return Ok(());
        }
        let message = format!(
            "the record is older than the retention.ms={} of topic {topic:?}, so the topic may \
             delete it at once. Raise that with `steady configs alter`, or give --allow-expiry",
            self.safe_age
        );
        Err(Error::new(ErrorKind::Config, message))
    }

    /// The topic's `retention.ms`, or `None` if it deletes no record for the timestamp that it is sent.
    async fn ask(&self, topic: &str) -> Result<Option<i64>> {
        let resource = ConfigResource::Topic(topic.into());
        let found = Admin::new(&self.client).describe_configs([resource]).await;
        let entries = Vec::from_iter(found.all()?.into_values().flatten());
        let value = |name| entries.iter().find(|it| it.name() == name)?.value();
        let deletes = value("cleanup.policy").is_some_and(|it| it.contains("delete"));
        let restamps = value("message.timestamp.type") == Some("LogAppendTime");
        let millis = value("retention.ms").and_then(|it| it.parse().ok());
        Ok(millis.filter(|&millis| deletes && !restamps && millis >= 0))
    }
}
