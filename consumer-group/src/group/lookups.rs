//! A member's occasional questions about the logs of its topics.
//!
//! At most one look-up of timestamps and one check for the end are in flight. Each has a reply
//! whatever fails, and no failure counts against the coordinator.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use steady_kafka_client::internal::{Cluster, Connection};

use super::commit::fetch_offsets;
use super::positions::{LastRecords, Limits, PositionInitializer, last_records};
use super::stop_at_end::{EndReply, EndRequest, Logs, StopAtEnd};
use super::subscription::Subscription;
use crate::TopicPartition;
use crate::fetch::log_ranges;
use crate::settings::ConsumerSettings;
use crate::stop_offsets::StopOffsets;
use crate::support::Pending;

pub(super) struct Lookups {
    cluster: Cluster,
    stop_offsets: StopOffsets,
    last_records: Pending<LastRecords>,
    end: Pending<EndReply>,
}

impl Lookups {
    pub(super) fn new(cluster: Cluster, settings: &ConsumerSettings) -> Self {
        Self {
            cluster,
            stop_offsets: settings.stop_offsets.clone(),
            last_records: Pending::default(),
            end: Pending::default(),
        }
    }

    pub(super) fn read_last_records(&mut self, limits: Limits) {
        self.last_records
            .start(last_records(self.cluster.clone(), limits));
    }

    pub(super) fn check_end(
        &mut self,
        request: EndRequest,
        subscription: &Subscription,
        coordinator: &Connection,
        group: Arc<str>,
    ) {
        match request {
            EndRequest::ListOffsets(_) if !subscription.missing().is_empty() => {
                self.end.start(async { EndReply::Failed });
            }
            EndRequest::ListOffsets(listed) => {
                let listed: BTreeSet<_> = listed.keys().map(TopicPartition::topic).collect();
                let mut partitions = subscription.partitions();
                partitions.retain(|partition| !listed.contains(partition.topic()));
                let (cluster, stops) = (self.cluster.clone(), self.stop_offsets.clone());
                let logs = list_logs(cluster, partitions, stops);
                (self.end).start(async { logs.await.map_or(EndReply::Failed, EndReply::Logs) });
            }
            EndRequest::FetchOffsets(logs) => {
                let coordinator = coordinator.clone();
                self.end.start(async move {
                    let partitions = logs.keys().cloned().collect();
                    let offsets = fetch_offsets(&coordinator, &group, &partitions, false).await;
                    offsets.map_or(EndReply::Failed, EndReply::Offsets)
                });
            }
        }
    }

    pub(super) fn cancel_end_check(&mut self) {
        self.end.cancel();
    }

    /// Hands a reply to the part that asked for it.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        positions: &mut PositionInitializer,
        stop_at_end: Option<&mut StopAtEnd>,
    ) -> Poll<()> {
        match (self.last_records.poll(cx), stop_at_end) {
            (Poll::Ready(found), _) => positions.handle_last_records(found),
            (_, Some(stop_at_end)) => stop_at_end.handle_reply(ready!(self.end.poll(cx))),
            (_, None) => return Poll::Pending,
        }
        Poll::Ready(())
    }
}

/// The log of every one of `partitions`, or `None` if a leader does not answer. A log ends at its
/// high watermark, because an open transaction holds the last stable offset below committed records.
async fn list_logs(
    cluster: Cluster,
    partitions: BTreeSet<TopicPartition>,
    stop_offsets: StopOffsets,
) -> Option<Logs> {
    let mut logs = log_ranges(&cluster, partitions.iter()).await;
    for (partition, log) in &mut logs {
        log.end = log.end.min(stop_offsets.of(partition).unwrap_or(i64::MAX));
    }
    (logs.len() == partitions.len()).then_some(logs)
}
