//! `-o`, `--since` and `--until`: where reading starts and ends.
//!
//! `-o` takes positions, and what lies between two of them is an unbroken run of offsets. `--since`
//! and `--until` go by each record's own timestamp, which differs where timestamps are out of order.
//! A group cannot leave a record out without committing over it, so there they are positions too.

use std::ops::Range;
use std::time::Duration;

use steady_kafka::admin::Admin;
use steady_kafka::{Client, Start, TopicPartition};

use crate::exit::{Failure, Result};
use crate::position::{Offsets, Place};
use crate::when;

/// From this many records after `--until`, the user is told why the command goes on reading.
const LONG_TAIL: i64 = 1_000_000;

/// How long the coordinator may take to say whether a group has offsets. Joining reports its faults.
const COORDINATOR_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(next_help_heading = "Where to read")]
#[group(id = "span_flags")]
pub struct Args {
    /// Where to start: beginning (the default), end, an offset N, -N from the end, s@WHEN, or stored
    ///
    /// START..END also exits before END, as in 100..200. A second -o e@WHEN exits before the first
    /// record that is stamped WHEN or later. WHEN is as for --since, or milliseconds since 1970.
    ///
    /// With -G the start is that of a new group, and `stored` refuses a group that has no offsets.
    /// A range, like --since, refuses a group whose offsets are elsewhere.
    #[arg(short, long = "offset", value_name = "POSITION")]
    #[arg(allow_hyphen_values = true, value_parser = Bounds::parse)]
    offsets: Vec<Bounds>,

    /// Only records stamped WHEN or later: 2026-03-01T14:30:00Z, or how long ago, such as 90m
    #[arg(long, value_name = "WHEN", value_parser = when::parse, allow_hyphen_values = true)]
    since: Option<i64>,

    /// Only records stamped before WHEN, and then exit
    #[arg(long, value_name = "WHEN", value_parser = when::parse, allow_hyphen_values = true)]
    until: Option<i64>,
}

/// What one `-o` says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Bounds {
    start: Option<Origin>,
    end: Option<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Origin {
    At(Place),
    Stored,
}

impl Bounds {
    fn parse(text: &str) -> Result<Self, String> {
        let side = |text: &str| (!text.is_empty()).then(|| Place::parse(text)).transpose();
        let (start, end) = if text.eq_ignore_ascii_case("stored") {
            (Some(Origin::Stored), None)
        } else if let Some(time) = text.strip_prefix("e@").or(text.strip_prefix("E@")) {
            (None, Some(Place::Time(when::parse_stamp(time)?)))
        } else if let Some((start, end)) = text.split_once("..") {
            (side(start)?.map(Origin::At), side(end)?)
        } else {
            (Some(Origin::At(Place::parse(text)?)), None)
        };
        Ok(Self { start, end })
    }
}

impl Args {
    /// Finds the mistakes that need no broker.
    pub fn span(&self, has_group: bool) -> Result<Span> {
        let since = self.since.map(|time| Origin::At(Place::Time(time)));
        let mut starts = self.offsets.iter().filter_map(|it| it.start).chain(since);
        let mut ends =
            (self.offsets.iter().filter_map(|it| it.end)).chain(self.until.map(Place::Time));
        let (start, end) = (starts.next(), ends.next());
        let is_backwards = match (start, end) {
            (Some(Origin::At(Place::Time(start))), Some(Place::Time(end)))
            | (Some(Origin::At(Place::Offset(start))), Some(Place::Offset(end)))
            | (Some(Origin::At(Place::BeforeEnd(end))), Some(Place::BeforeEnd(start))) => {
                start >= end
            }
            _ => false,
        };
        let mistake = if starts.next().is_some() {
            "the start is given twice: give one -o, or --since"
        } else if ends.next().is_some() {
            "the end is given twice: give one of -o START..END, -o e@WHEN and --until"
        } else if is_backwards {
            "the start must be before the end, which is not included. A duration counts back from \
             now, as in --since 2h --until 1h"
        } else if start == Some(Origin::Stored) && !has_group {
            "-o stored needs a group: give -G GROUP"
        } else {
            let by_stamp = |time: Option<i64>| time.filter(|_| !has_group);
            let is_edge = matches!(start, Some(Origin::At(Place::Beginning | Place::End)));
            return Ok(Span {
                start,
                end,
                is_start_binding: since.is_some() || end.is_some() && !is_edge,
                since: by_stamp(self.since),
                until: by_stamp(self.until),
            });
        };
        Err(Failure::usage(mistake))
    }
}

pub struct Span {
    start: Option<Origin>,
    end: Option<Place>,
    /// Whether the start says which records are wanted, and not only where a new group begins.
    is_start_binding: bool,
    /// The bounds that each record's own timestamp is held against.
    since: Option<i64>,
    until: Option<i64>,
}

impl Span {
    pub fn has_end(&self) -> bool {
        self.end.is_some()
    }

    /// Where a reader starts.
    pub fn start(&self) -> Place {
        match self.start {
            Some(Origin::At(place)) => place,
            Some(Origin::Stored) | None => Place::Beginning,
        }
    }

    /// The time that the start is given as, unless each record's own timestamp is held against it.
    pub fn start_time(&self) -> Option<i64> {
        match self.start() {
            Place::Time(millis) if self.since.is_none() => Some(millis),
            _ => None,
        }
    }

    /// Where a new group starts.
    pub fn group_start(&self) -> Start {
        match (self.start, self.start()) {
            (Some(Origin::Stored), _) => Start::Committed,
            (_, Place::Beginning) => Start::Earliest,
            (_, Place::End) => Start::Latest,
            (_, place) => Start::At(place.into()),
        }
    }

    /// The timestamps that are wanted, if records are chosen by theirs.
    pub fn timestamps(&self) -> Option<Range<i64>> {
        (self.since.or(self.until))
            .map(|_| self.since.unwrap_or(i64::MIN)..self.until.unwrap_or(i64::MAX))
    }

    /// The offset to stop before in each partition. No end is waited for.
    pub async fn stops(&self, client: &Client, partitions: &[TopicPartition]) -> Result<Offsets> {
        let Some(end) = self.end else {
            return Ok(Offsets::new());
        };
        let mut stops = match self.until {
            Some(_) => end.estimate(client, partitions).await?,
            None => end.offsets(client, partitions).await?,
        };
        let log_ends = Place::End.offsets(client, partitions).await?;
        let is_ahead = match end {
            Place::Time(millis) => millis > jiff::Timestamp::now().as_millisecond() + 1,
            Place::Offset(offset) => log_ends.values().all(|&log_end| log_end < offset),
            _ => false,
        };
        if is_ahead {
            tracing::warn!(
                "the end that you gave is still to come, so reading stops where each partition ends \
                 now. To wait for new records, give no end"
            );
        }
        // So a partition that is too short for a range is not read at all.
        for (stop, log_end) in stops.values_mut().zip(log_ends.values()) {
            *stop = (*stop).min(*log_end);
        }
        if self.until.is_none() {
            return Ok(stops);
        }
        let tails = log_ends.values().zip(stops.values());
        if let tail @ LONG_TAIL.. = tails.map(|(log_end, stop)| log_end - stop).sum() {
            tracing::warn!(
                "the {tail} later records are read too, since any of them may be stamped before \
                 --until. To stop at the first that is not, give -o e@WHEN instead"
            );
        }
        Ok(log_ends)
    }

    /// Whether a start was given, and `group` is known to have no offsets, which would outrank it.
    ///
    /// A service restarts with the `-o` that it first had, so to outrank that is only a warning. It
    /// is an error for a binding start, and for an offset that the group has yet to reach anywhere.
    pub async fn applies_to(
        &self,
        client: &Client,
        group: &str,
        is_read: impl Fn(&str) -> bool,
    ) -> Result<bool> {
        let Some(Origin::At(start)) = self.start else {
            return Ok(false);
        };
        let admin = match self.is_start_binding {
            true => Admin::new(client),
            false => Admin::new(client).retry_for(COORDINATOR_PATIENCE),
        };
        let mut offsets = match admin.group_offsets(group).await {
            Err(_) if !self.is_start_binding => return Ok(false),
            offsets => offsets?,
        };
        offsets.retain(|at, _| is_read(at.topic()));
        if offsets.is_empty() {
            return Ok(true);
        }
        if self.is_start_binding || matches!(start, Place::Offset(_)) {
            let partitions = Vec::from_iter(offsets.keys().cloned());
            let starts = start.offsets(client, &partitions).await?;
            offsets.retain(|at, offset| starts.get(at) != Some(offset));
            let is_short = |(at, offset)| starts.get(at) > Some(offset);
            let is_unreached = offsets.len() == starts.len() && offsets.iter().all(is_short);
            if let Some((at, offset)) = offsets.first_key_value()
                && (self.is_start_binding || is_unreached)
            {
                return Err(Failure::usage(format!(
                    "group {group:?} would go on from its offsets, such as {offset} in {at}, and not \
                     from the start that you gave. Leave out the start to go on, leave out -G to \
                     read without the group, or move it with `steady groups reset --to`"
                )));
            }
        }
        if let Some((at, offset)) = offsets.first_key_value() {
            tracing::warn!(
                "group {group:?} goes on from its offsets, such as {offset} in {at}. -o says only \
                 where a new group starts. To move this one, use `steady groups reset --to`"
            );
        }
        Ok(false)
    }
}
