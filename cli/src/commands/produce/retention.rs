//! Whether the topic would at once delete a record that keeps an old timestamp.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use steady_kafka::Client;
use steady_kafka::admin::{Admin, ConfigResource};

/// A younger record is not worth a request.
const RECENT_MILLIS: i64 = 60_000;
/// The answer only serves a warning, so the input does not wait long for it.
const PATIENCE: Duration = Duration::from_secs(5);

/// It warns once, and refuses nothing: a backup has records that had expired in their own topic too,
/// and a topic keeps them for as long as a newer one shares their segment.
pub struct Retention {
    client: Client,
    began: i64,
    /// Records from this time on need no look.
    safe_from: i64,
    /// The topic's `retention.ms`, once it is known to have one.
    millis: Option<i64>,
}

impl Retention {
    pub fn new(client: &Client) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let began = now.map_or(0, |it| it.as_millis() as i64);
        Self {
            client: client.clone(),
            began,
            safe_from: began - RECENT_MILLIS,
            millis: None,
        }
    }

    #[inline]
    pub fn may_delete(&self, timestamp: i64) -> bool {
        timestamp < self.safe_from
    }

    /// For the record of line `number`, which the topic [may delete](Self::may_delete).
    pub async fn check(&mut self, topic: &str, number: u64, timestamp: i64) {
        if self.millis.is_none() {
            let asking = tokio::time::timeout(PATIENCE, self.ask(topic));
            self.millis = asking.await.ok().flatten();
            self.safe_from = self.millis.map_or(i64::MIN, |it| self.began - it);
        }
        if let Some(millis) = self.millis.filter(|_| self.may_delete(timestamp)) {
            self.safe_from = i64::MIN;
            tracing::warn!(
                "line {number} is older than the retention.ms={millis} of topic {topic:?}, so the \
                 topic may delete it within minutes. To keep such records, raise that now. Later \
                 lines like it get no warning"
            );
        }
    }

    /// `None` if the topic deletes nothing for its age, or its settings may not be read.
    async fn ask(&self, topic: &str) -> Option<i64> {
        let resource = ConfigResource::Topic(topic.into());
        let found = Admin::new(&self.client).describe_configs([resource]).await;
        let entries = found.all().ok()?.into_values().next()?;
        let value = |name| entries.iter().find(|it| it.name() == name)?.value();
        let deletes = value("cleanup.policy")?.contains("delete");
        (value("retention.ms")?.parse().ok()).filter(|&millis| deletes && millis >= 0)
    }
}
