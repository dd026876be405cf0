//! Whether the group's unread records are about to be deleted, or have been.

use std::collections::{BTreeMap, BTreeSet};

use super::report::{counted, some_of};
use super::settings::{CLEANUP, RETENTION_BYTES, RETENTION_MS, TopicSettings};
use super::{Check, Step, Visit};
use crate::TopicPartition;
use crate::admin::OffsetAt;
use crate::cluster::CoordinatorKey;
use crate::error::{Annotate, Error, ErrorKind, Result};

/// The share of the retention that unread records may use up without a warning.
const CLOSE: f64 = 0.75;

#[derive(Default)]
struct Risks {
    lost: Vec<TopicPartition>,
    close: Vec<TopicPartition>,
    unknown: Vec<TopicPartition>,
    safe: usize,
}

impl Visit {
    /// `is_served` says that asking for the coordinator cannot create the offsets topic.
    pub(super) async fn retention(&self, is_served: bool) -> Vec<Check> {
        let Some(key) = self.group.as_ref().filter(|_| is_served) else {
            return Vec::new();
        };
        match self.in_time(self.risks(key)).await {
            Ok(risks) => self.judge(key, &risks),
            Err(error) => vec![Check::unknown(
                Step::Retention,
                error.context(format_args!("the lag of {key} cannot be told")),
            )],
        }
    }

    async fn risks(&self, key: &CoordinatorKey) -> Result<Risks> {
        let mut offsets = self.admin.group_offsets(key.id()).await?;
        offsets.retain(|at, _| self.topics.is_empty() || self.topics.contains(&at.topic));
        let topics: BTreeSet<_> = offsets.keys().map(|at| at.topic.to_string()).collect();
        let settings = self
            .settings_of(
                Vec::from_iter(topics),
                &[CLEANUP, RETENTION_MS, RETENTION_BYTES],
            )
            .await;
        let now = self.cluster().environment().now_millis();
        let nearly_expired = |at: &TopicPartition| {
            let millis = settings
                .get::<i64>(&at.topic, RETENTION_MS)
                .filter(|&millis| millis > 0)?;
            Some(OffsetAt::TimeMillis(now - (millis as f64 * CLOSE) as i64))
        };
        let (starts, ends, fresh) = tokio::join!(
            biased;
            self.find(&offsets, |_| Some(OffsetAt::Beginning)),
            self.find(&offsets, |_| Some(OffsetAt::End)),
            self.find(&offsets, nearly_expired),
        );
        let mut risks = Risks::default();
        for (at, offset) in offsets {
            let Some((&start, &end)) = starts.get(&at).zip(ends.get(&at)) else {
                risks.unknown.push(at);
                continue;
            };
            let is_old = fresh
                .get(&at)
                .is_some_and(|&first_fresh| offset < first_fresh);
            let is_far_back = start > 0 && (end - offset) as f64 > (end - start) as f64 * CLOSE;
            match () {
                () if offset < start => risks.lost.push(at),
                () if !deletes(&settings, &at) => risks.safe += 1,
                () if is_old || is_far_back && may_delete_by_size(&settings, &at) => {
                    risks.close.push(at)
                }
                () => risks.safe += 1,
            }
        }
        Ok(risks)
    }

    /// The offset at `place` in each partition that has one and answers.
    async fn find(
        &self,
        partitions: &BTreeMap<TopicPartition, i64>,
        place: impl Fn(&TopicPartition) -> Option<OffsetAt>,
    ) -> BTreeMap<TopicPartition, i64> {
        let places: Vec<_> = partitions
            .keys()
            .filter_map(|at| Some((at.clone(), place(at)?)))
            .collect();
        let found = self.admin.list_offsets(places).await.into_iter();
        found
            .filter_map(|(at, offset)| Some((at, offset.ok()?)))
            .collect()
    }

    fn judge(&self, key: &CoordinatorKey, risks: &Risks) -> Vec<Check> {
        let mut checks = Vec::new();
        if !risks.lost.is_empty() {
            let message = format!(
                "records that {key} has not read are gone from {}. A consumer stops there: move the group's offsets on",
                some_of(&risks.lost)
            );
            // A group keeps its offsets in a topic that it has long stopped reading.
            checks.push(match self.topics.is_empty() {
                true => Check::warning(Step::Retention, message),
                false => Check::failed(Step::Retention, Error::new(ErrorKind::Gap, message)),
            });
        }
        if !risks.close.is_empty() {
            checks.push(Check::warning(Step::Retention, format!(
                "the lag of {key} is close to retention in {}: its next records are in the last \
                 quarter of their life. Speed the group up, or raise the retention",
                some_of(&risks.close)
            )));
        }
        if !risks.unknown.is_empty() {
            checks.push(Check::unknown(
                Step::Retention,
                format!(
                    "the lag of {key} cannot be told in {}",
                    some_of(&risks.unknown)
                ),
            ));
        }
        if checks.is_empty() {
            checks.push(Check::ok(
                Step::Retention,
                match risks.safe {
                    0 => format!("{key} has no offsets here yet"),
                    count => format!(
                        "{key} is well ahead of it in {}",
                        counted(count, "partition")
                    ),
                },
            ));
        }
        checks
    }
}

/// Where settings cannot be read, the worst is assumed.
fn deletes(settings: &TopicSettings, at: &TopicPartition) -> bool {
    settings
        .get::<String>(&at.topic, CLEANUP)
        .is_none_or(|policy| policy.contains("delete"))
}

fn may_delete_by_size(settings: &TopicSettings, at: &TopicPartition) -> bool {
    settings
        .get::<i64>(&at.topic, RETENTION_BYTES)
        .is_none_or(|bytes| bytes >= 0)
}
