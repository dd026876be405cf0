//! Whether a partition without an offset is new to the group, or may have lost its offset.
//!
//! A coordinator keeps no trace of an expired offset. But an offset expires only
//! `offsets.retention.minutes` after the run that committed it, and that run sent only dead letters
//! that are older still. So a partition whose oldest dead letter is younger has had none sent.

use steady_kafka_client::admin::{Admin, ConfigResource, OffsetAt};
use steady_kafka_client::internal::{self, Annotate};
use steady_kafka_client::{Client, Error, ErrorKind, Isolation, Result, TopicPartition};

const RETENTION: &str = "offsets.retention.minutes";
/// Kafka's default before 2.0, which is the shorter one. It stands in for a value that cannot be read.
const ASSUMED_MINUTES: i64 = 24 * 60;
/// What each minute of the retention counts for. The other tenth allows for clocks that differ.
const MILLIS_PER_MINUTE: i64 = 54_000;

/// Fails if an earlier run may have sent dead letters of `partitions`, in which `group` has no offsets.
pub(super) async fn check_unsent(
    client: &Client,
    group: &str,
    partitions: &[&TopicPartition],
) -> Result<()> {
    let Some(first) = partitions.first() else {
        return Ok(());
    };
    let (admin, cluster) = (Admin::new(client), internal::cluster(client));
    let list = async |place| {
        let places = partitions.iter().map(|&at| (at.clone(), place)).collect();
        (internal::list_visible_offsets(&admin, places, Isolation::ReadUncommitted).await).all()
    };
    // This waits for every leader, so the one that is asked next is known to answer.
    let starts = list(OffsetAt::Beginning).await?;
    let leader = cluster
        .view()
        .leader(first.topic(), first.partition())?
        .0
        .id;
    let minutes = retention_minutes(&admin, leader.0).await?;
    let age = minutes.saturating_mul(MILLIS_PER_MINUTE);
    let since = cluster.environment().now_millis().saturating_sub(age);
    let recent = list(OffsetAt::TimeMillis(since)).await?;
    let Some((old, _)) = (starts.iter()).find(|&(at, start)| recent.get(at) > Some(start)) else {
        return Ok(());
    };
    let message = format!(
        "group {group:?} has no offset for {old}, whose oldest dead letters are so old that an \
         earlier run may have sent them, and its offset may have expired since"
    );
    let advice = "Reset the group's offsets in that topic, as `steady groups reset` does: to the time \
                  of the last run, or to the beginning if there was none";
    let error = Error::new(ErrorKind::NoOffset, message).advice(advice);
    Err(error.with_partition(old.topic(), old.partition()))
}

async fn retention_minutes(admin: &Admin, broker: i32) -> Result<i64> {
    let described = admin.describe_configs([ConfigResource::Broker(broker)]);
    let mut entries = match described.await.all() {
        Ok(found) => found.into_values().flatten(),
        Err(error) if error.is_retriable() => return Err(error),
        Err(_) => return Ok(ASSUMED_MINUTES),
    };
    let entry = entries.find(|it| it.name() == RETENTION);
    Ok((entry.and_then(|it| it.value()?.parse().ok())).unwrap_or(ASSUMED_MINUTES))
}
