//! Whether the group's unread records are about to be deleted, or have been.

use std::collections::{BTreeMap, BTreeSet};

use super::report::{counted, some_of};
use super::settings::{self, CLEANUP, RETENTION_BYTES, RETENTION_MS, TopicSettings};
use super::{Check, Step, Survey};
use crate::TopicPartition;
use crate::admin::OffsetAt;
use crate::cluster::CoordinatorKey;
use crate::error::{Annotate, Error, ErrorKind, Result};

/// The share of the retention that unread records may use up without a warning.
const WARN_AT_SHARE: f64 = 0.75;

#[derive(Default)]
struct Risks {
    lost: Vec<TopicPartition>,
    close: Vec<TopicPartition>,
    unknown: Vec<TopicPartition>,
    safe: usize,
}

/// Does nothing unless the group `has_coordinator`, since looking for one creates the offsets topic.
pub(super) async fn check(survey: &Survey, has_coordinator: bool) -> Vec<Check> {
    let Some(key) = survey.group.as_ref().filter(|_| has_coordinator) else {
        return Vec::new();
    };
    match survey.in_time(find_risks(survey, key)).await {
        Ok(risks) => report(survey, key, &risks),
        Err(error) => vec![Check::unknown(
            Step::Retention,
            error.context(format_args!("the lag of {key} cannot be told")),
        )],
    }
}

async fn find_risks(survey: &Survey, key: &CoordinatorKey) -> Result<Risks> {
    let mut offsets = survey.admin.group_offsets(key.id()).await?;
    offsets.retain(|at, _| survey.topics.is_empty() || survey.topics.contains(&at.topic));
    let topics: BTreeSet<_> = offsets.keys().map(|at| at.topic.to_string()).collect();
    let settings = settings::of_topics(
        survey,
        Vec::from_iter(topics),
        &[CLEANUP, RETENTION_MS, RETENTION_BYTES],
    )
    .await;
    let now = survey.cluster().environment().now_millis();
    let nearly_expired = |at: &TopicPartition| {
        let millis = settings
            .get::<i64>(&at.topic, RETENTION_MS)
            .filter(|&millis| millis > 0)?;
        Some(OffsetAt::TimeMillis(
            now - (millis as f64 * WARN_AT_SHARE) as i64,
        ))
    };
    let (starts, ends, fresh) = tokio::join!(
        biased;
        list_offsets(survey, &offsets, |_| Some(OffsetAt::Beginning)),
        list_offsets(survey, &offsets, |_| Some(OffsetAt::End)),
        list_offsets(survey, &offsets, nearly_expired),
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
        let is_far_back = start > 0 && (end - offset) as f64 > (end - start) as f64 * WARN_AT_SHARE;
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
async fn list_offsets(
    survey: &Survey,
    partitions: &BTreeMap<TopicPartition, i64>,
    place: impl Fn(&TopicPartition) -> Option<OffsetAt>,
) -> BTreeMap<TopicPartition, i64> {
    let places: Vec<_> = partitions
        .keys()
        .filter_map(|at| Some((at.clone(), place(at)?)))
        .collect();
    let found = survey.admin.list_offsets(places).await.into_iter();
    found
        .filter_map(|(at, offset)| Some((at, offset.ok()?)))
        .collect()
}

fn report(survey: &Survey, key: &CoordinatorKey, risks: &Risks) -> Vec<Check> {
    let mut checks = Vec::new();
    if !risks.lost.is_empty() {
        let message = format!(
            "records that {key} has not read are gone from {}. A consumer stops there: move the group's offsets on",
            some_of(&risks.lost)
        );
        // Without named topics this only warns: a group keeps offsets in topics that it has left.
        checks.push(match survey.topics.is_empty() {
            true => Check::warning(Step::Retention, message),
            false => Check::failed(Step::Retention, Error::new(ErrorKind::Gap, message)),
        });
    }
    if !risks.close.is_empty() {
        checks.push(Check::warning(
            Step::Retention,
            format!(
                "the lag of {key} is close to retention in {}: its next records are in the last \
             quarter of their life. Speed the group up, or raise the retention",
                some_of(&risks.close)
            ),
        ));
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
                    "{key} is well ahead of retention in {}",
                    counted(count, "partition")
                ),
            },
        ));
    }
    checks
}

/// Whether retention deletes records. If the topic's settings cannot be read, it is assumed to.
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
