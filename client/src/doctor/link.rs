//! Measures the link to each leader with real fetches.
//!
//! The fetches start small and grow until one has taken long enough to time. A batch of any size may come
//! back, so bytes are counted as they arrive, and the reply is abandoned when time is up.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::fetch::{extents, fetch};
use super::{Check, Step, Survey};
use crate::TopicPartition;
use crate::error::{Annotate, ErrorKind, Result};
use crate::net::{Broker, Lane};

const FETCH_BYTES: [i32; 5] = [16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20];
const LONG_ENOUGH: Duration = Duration::from_secs(1);
/// Recent records are in the broker's memory. Older ones would measure its disk, or remote storage.
const RECENT_RECORDS: i64 = 50_000;
/// One megabit a second, in bytes.
const LOW_BANDWIDTH: f64 = 125_000.0;

pub(super) async fn check(survey: &Survey) -> Vec<Check> {
    let mut leaders = BTreeMap::new();
    for at in survey.view.partitions(&survey.topics) {
        if let Ok((leader, _)) = survey.view.leader(&at.topic, at.partition)
            && survey.reached.contains_key(&leader.id)
        {
            leaders
                .entry(leader.id)
                .or_insert((leader, Vec::new()))
                .1
                .push(at);
        }
    }
    let checks = leaders
        .into_values()
        .map(|(leader, partitions)| async move {
            match survey.in_time(measure(survey, leader, &partitions)).await {
                Ok(check) => check,
                // Without a group this may be a producer, which needs no right to read.
                Err(error) if error.kind() == ErrorKind::Denied && survey.group.is_none() => {
                    Check::unknown(Step::Link, error)
                }
                Err(error) => Check::failed(Step::Link, error.context(leader)),
            }
        });
    join_all(Vec::from_iter(checks)).await
}

async fn measure(survey: &Survey, leader: &Broker, partitions: &[TopicPartition]) -> Result<Check> {
    let deadline = Instant::now() + survey.step_timeout.mul_f64(0.9);
    let extents = extents(&survey.admin, partitions).await?.into_iter();
    let Some((at, Range { start, end })) = extents.max_by_key(|(_, range)| range.end - range.start)
    else {
        return Ok(Check::unknown(
            Step::Link,
            format!("{leader} leads nothing to fetch"),
        ));
    };
    // A pool of its own, so that dropping it closes the connection of an abandoned reply.
    let connection = survey.cluster().pool(Lane::Fetch).connect(leader).await?;
    let deadline = deadline.min(Instant::now() + survey.step_timeout / 2);
    let round_trip = connection.link().round_trip().unwrap_or_default();
    let (mut bytes, mut took) = (0, Duration::ZERO);
    for size in FETCH_BYTES {
        let (began, before) = (Instant::now(), connection.received());
        let fetched = fetch(
            &connection,
            &at,
            start.max(end - RECENT_RECORDS),
            size,
            deadline,
        )
        .await?;
        if fetched.is_whole || connection.received() > before {
            (bytes, took) = (connection.received() - before, began.elapsed());
        }
        if !fetched.is_whole
            || began.elapsed() >= LONG_ENOUGH + round_trip
            || bytes < size as u64 / 2
        {
            break;
        }
    }
    if bytes == 0 {
        return Err(super::too_late(survey.step_timeout / 2)
            .context(format_args!("cannot fetch from {at}")));
    }
    let found = format!("{leader}: a round trip takes {round_trip:.1?}");
    if bytes < FETCH_BYTES[0] as u64 / 2 && took < LONG_ENOUGH + round_trip {
        return Ok(Check::ok(
            Step::Link,
            format!("{found}. A fetch works, but there are too few records to tell a rate"),
        ));
    }
    let rate = bytes as f64
        / took
            .saturating_sub(round_trip)
            .max(took / 2)
            .as_secs_f64()
            .max(1e-6);
    let found = format!("{found}, and {bytes} bytes came at {}", in_bits(rate));
    let mut check = match rate < LOW_BANDWIDTH && took >= LONG_ENOUGH {
        true => Check::warning(
            Step::Link,
            format!(
                "{found}. The link is thin: this client adapts, but one with a fixed timeout for a fetch may never advance"
            ),
        ),
        false => Check::ok(Step::Link, found),
    };
    check.bytes_per_second = Some(rate as u64);
    Ok(check)
}

fn in_bits(bytes_per_second: f64) -> String {
    match bytes_per_second * 8.0 {
        bits @ ..1e6 => format!("{:.0} kbit/s", bits / 1e3),
        bits => format!("{:.0} Mbit/s", bits / 1e6),
    }
}
