//! One attempt each at what the monitor asks of a broker. The next round is the retry.

use std::collections::BTreeMap;

use futures::future::{join_all, try_join3};
use steady_kafka_protocol::messages::ListTransactionsRequest;
use steady_kafka_protocol::{ErrorCode, LeaderEpoch, ProducerId};
use tokio::time::Instant;

use super::group::Reading;
use super::partition::Extent;
use crate::admin::call::{BrokerCall, check, keys};
use crate::admin::group_kinds::describe_each;
use crate::admin::group_offsets::{GroupOffset, stored_offsets};
use crate::admin::{GroupKind, share_offsets};
use crate::cluster::Cluster;
use crate::error::Result;
use crate::offsets::{
    EARLIEST_TIMESTAMP, LATEST_TIMESTAMP, PerPartition, can_list_committed_offsets,
    fetch_offsets_of_groups, left_out, list_offsets,
};
use crate::{Isolation, TopicPartition};

/// The members and offsets of groups that one broker coordinates.
pub(super) async fn groups(
    cluster: &Cluster,
    call: BrokerCall,
    ids: &[String],
) -> Result<BTreeMap<String, Result<Reading>>> {
    let (mut readings, mut consumers, mut shares) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for (id, info) in describe_each(call.clone(), keys(ids.iter().cloned())).await? {
        match info {
            Ok(info) if info.kind == GroupKind::Share => shares.push(info),
            Err(error) if error.code() != Some(ErrorCode::GROUP_ID_NOT_FOUND.0) => {
                readings.insert(id, Err(error));
            }
            // Before Kafka 0.10.1 a group that is not found may have offsets.
            info => drop(consumers.insert(id, info.ok())),
        }
    }
    let reading = |info, offsets: Result<Vec<(TopicPartition, Result<GroupOffset>)>>| {
        let offsets = offsets?.into_iter().map(|(at, stored)| Ok((at, stored?)));
        let mut offsets = offsets.collect::<Result<BTreeMap<_, _>>>()?;
        offsets.retain(|_, stored| stored.offset >= 0);
        let at = Instant::now();
        Ok(Reading { at, info, offsets })
    };

    let mut partitions = None;
    if !consumers.is_empty() && !can_list_committed_offsets(&call.connection) {
        let view = cluster.describe(None).await?;
        partitions = Some(view.partitions(view.topics.keys()));
    }
    let ids = Vec::from_iter(consumers.keys().cloned());
    let replies = fetch_offsets_of_groups(&call.connection, &ids, partitions.as_ref()).await?;
    for ((id, info), reply) in consumers.into_iter().zip(replies) {
        readings.insert(id, reading(info, stored_offsets(reply)));
    }

    let fetches = (shares.iter()).map(|info| share_offsets::fetch(call.clone(), &info.id));
    let replies = join_all(Vec::from_iter(fetches)).await;
    for (info, offsets) in shares.into_iter().zip(replies) {
        readings.insert(info.id.clone(), reading(Some(info), offsets));
    }
    Ok(readings)
}

/// The extent of each of these sorted partitions, in three requests to their leader.
pub(super) async fn extents(
    call: BrokerCall,
    partitions: Vec<TopicPartition>,
) -> Result<PerPartition<Extent>> {
    let [starts, ends] = [EARLIEST_TIMESTAMP, LATEST_TIMESTAMP]
        .map(|edge| Vec::from_iter(partitions.iter().map(|at| (at, LeaderEpoch::NONE, edge))));
    let ask = |wanted, isolation| list_offsets(&call.connection, wanted, isolation);
    // The stable offset is asked for after the end, so only an open transaction makes it lower.
    let (mut starts, ends, mut stables) = try_join3(
        ask(&starts, Isolation::ReadUncommitted),
        ask(&ends, Isolation::ReadUncommitted),
        ask(&ends, Isolation::ReadCommitted),
    )
    .await?;
    let now = Instant::now();
    let extents = ends.into_iter().map(|(at, end)| {
        let known =
            |found: Option<Result<Option<i64>>>| found.transpose()?.flatten().ok_or_else(left_out);
        let extent = known(Some(end)).and_then(|end| {
            Ok(Extent {
                at: now,
                start: known(starts.remove(&at))?,
                stable: known(stables.remove(&at))?.min(end),
                end,
            })
        });
        (at, extent)
    });
    Ok(extents.collect())
}

/// The transactional id of a producer, if this broker coordinates it.
pub(super) async fn transactional_id(call: BrokerCall, producer: i64) -> Result<Option<String>> {
    let request = ListTransactionsRequest {
        producer_id_filters: vec![ProducerId(producer)],
        ..Default::default()
    };
    let reply = call.send(&request).await?;
    check(reply.error_code)?;
    let mut listed = reply.transaction_states.into_iter();
    let found = listed.find(|it| it.producer_id.0 == producer);
    Ok(found.map(|it| it.transactional_id))
}
