//! Measures the link to each leader with real fetches.
//!
//! They start small and grow until one has taken long enough to time. A batch of any size may come
//! back, so bytes are counted as they arrive, and the reply is abandoned when time is up.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::fetch::{extents, fetch};
use super::{Check, Step, Visit};
use crate::TopicPartition;
use crate::error::{Annotate, ErrorKind, Result};
use crate::net::{Broker, Lane};

const SIZES: [i32; 5] = [16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20];
const LONG_ENOUGH: Duration = Duration::from_secs(1);
/// Recent records are in the broker's memory. Older ones would measure its disk, or remote storage.
const RECENT: i64 = 50_000;
/// One megabit a second.
const THIN: f64 = 125_000.0;

impl Visit {
    pub(super) async fn link(&self) -> Vec<Check> {
        let mut leaders = BTreeMap::new();
        for at in self.view.partitions(&self.topics) {
            if let Ok((leader, _)) = self.view.leader(&at.topic, at.partition)
                && self.reached.contains_key(&leader.id)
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
                match self.in_time(self.measure(leader, &partitions)).await {
                    Ok(check) => check,
                    // A producer need not be able to read.
                    Err(error) if error.kind() == ErrorKind::Denied && self.group.is_none() => {
                        Check::unknown(Step::Link, error)
                    }
                    Err(error) => Check::failed(Step::Link, error.context(leader)),
                }
            });
        join_all(Vec::from_iter(checks)).await
    }

    async fn measure(&self, leader: &Broker, partitions: &[TopicPartition]) -> Result<Check> {
        let deadline = Instant::now() + self.limit.mul_f64(0.9);
        let extents = extents(&self.admin, partitions).await?.into_iter();
        let Some((at, Range { start, end })) =
            extents.max_by_key(|(_, range)| range.end - range.start)
        else {
            return Ok(Check::unknown(
                Step::Link,
                format!("{leader} leads nothing to fetch"),
            ));
        };
        // Not from a pool that others use, so that an abandoned reply ends with its connection.
        let connection = self.cluster().pool(Lane::Fetch).connect(leader).await?;
        let deadline = deadline.min(Instant::now() + self.limit / 2);
        let round_trip = connection.link().round_trip().unwrap_or_default();
        let (mut bytes, mut took) = (0, Duration::ZERO);
        for size in SIZES {
            let (began, before) = (Instant::now(), connection.received());
            let fetched = fetch(&connection, &at, start.max(end - RECENT), size, deadline).await?;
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
            return Err(
                super::too_late(self.limit / 2).context(format_args!("cannot fetch from {at}"))
            );
        }
        let found = format!("{leader}: a round trip takes {round_trip:.1?}");
        if bytes < SIZES[0] as u64 / 2 && took < LONG_ENOUGH + round_trip {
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
        let mut check = match rate < THIN && took >= LONG_ENOUGH {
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
}

fn in_bits(bytes_per_second: f64) -> String {
    match bytes_per_second * 8.0 {
        bits @ ..1e6 => format!("{:.0} kbit/s", bits / 1e3),
        bits => format!("{:.0} Mbit/s", bits / 1e6),
    }
}
