//! What a `consume` that has an end leaves behind in its retry topics.

use std::time::Duration;

use steady_kafka::admin::{Admin, OffsetAt};
use steady_kafka::{Client, Result, TopicPartition};

/// The work is done by now, so an outage should not hold up the exit.
const PATIENCE: Duration = Duration::from_secs(5);

/// Warns of each of `topics` that `group` has not read to its end.
pub async fn warn(client: &Client, group: &str, topics: impl Iterator<Item = &str>) {
    for topic in topics {
        match unread(client, group, topic).await {
            Ok(0) => {}
            Ok(left) => tracing::warn!(
                "retries are left for a later run: group {group:?} has yet to read {left} of the \
                 records in {topic:?}. Run the same command again to try them"
            ),
            Err(error) => return tracing::warn!("retries may be left for a later run: {error}"),
        }
    }
}

/// This is not the group's lag, since a short run may end before it has an offset in the topic.
async fn unread(client: &Client, group: &str, topic: &str) -> Result<i64> {
    let admin = Admin::new(client).retry_for(PATIENCE);
    let committed = admin.group_offsets(group).await?;
    let count = client.partition_count(topic).await?;
    let all = |at| (0..count).map(move |index| (TopicPartition::new(topic, index), at));
    let beginnings = admin.list_offsets(all(OffsetAt::Beginning)).await;
    let ends = admin.list_offsets(all(OffsetAt::End)).await;
    let mut unread = 0;
    for ((partition, beginning), (_, end)) in beginnings.into_iter().zip(ends) {
        let next = beginning?.max(committed.get(&partition).copied().unwrap_or(0));
        unread += (end? - next).max(0);
    }
    Ok(unread)
}
