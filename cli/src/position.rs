//! The positions that flags take. Each means the same in every subcommand.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use steady_kafka::admin::{Admin, OffsetAt};
use steady_kafka::{Client, Position, TopicPartition};

use crate::exit::{Failure, Result};
use crate::{time_search, when};

const FORMS: &str = "give beginning, end, an offset N, -N from the end, a time such as \
                     2026-03-01T14:30:00Z, how long ago, such as 2h, or s@MILLIS";

/// An offset for each partition.
pub type Offsets = BTreeMap<TopicPartition, i64>;

/// A position in any partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Beginning,
    End,
    Offset(i64),
    /// This many offsets before the end, or the beginning if the partition is shorter.
    BeforeEnd(i64),
    /// The first record stamped at or after these milliseconds since 1970, or else the end.
    Time(i64),
}

impl Place {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(time) = text.strip_prefix("s@").or(text.strip_prefix("S@")) {
            return when::parse_stamp(time).map(Self::Time);
        } else if let Some(offset) = count(text) {
            return Ok(Self::Offset(offset));
        } else if let Some(back) = text.strip_prefix('-').and_then(count) {
            return Ok(Self::BeforeEnd(back));
        } else if let Some(number) = text.strip_prefix('+').and_then(count) {
            return Err(format!(
                "+N moves a group forward, in `groups reset --to`. For offset {number}, write {number}"
            ));
        }
        match text.to_ascii_lowercase().as_str() {
            "beginning" | "earliest" => Ok(Self::Beginning),
            "end" | "latest" => Ok(Self::End),
            _ => when::parse(text).map(Self::Time).map_err(|why| {
                let is_a_date = text.parse::<jiff::civil::Date>().is_ok();
                if is_a_date { why } else { FORMS.into() }
            }),
        }
    }

    /// The offset of this place in each partition, whether or not the partition holds it.
    pub async fn offsets(self, client: &Client, partitions: &[TopicPartition]) -> Result<Offsets> {
        let mut offsets = self.estimate(client, partitions).await?;
        if let Self::Time(millis) = self {
            Box::pin(time_search::move_to_records(client, &mut offsets, millis)).await?;
        }
        Ok(offsets)
    }

    /// As [`offsets`](Self::offsets), but it reads no record, so that of a time may be too early.
    pub async fn estimate(self, client: &Client, partitions: &[TopicPartition]) -> Result<Offsets> {
        let admin = Admin::new(client);
        let list = async |place| {
            let places = Vec::from_iter(partitions.iter().map(|at| (at.clone(), place)));
            admin.list_offsets(places).await.all()
        };
        Ok(match self {
            Self::Beginning => list(OffsetAt::Beginning).await?,
            Self::End => list(OffsetAt::End).await?,
            Self::Time(millis) => list(OffsetAt::TimeMillis(millis)).await?,
            Self::Offset(offset) => partitions.iter().map(|at| (at.clone(), offset)).collect(),
            Self::BeforeEnd(count) => {
                let mut offsets = list(OffsetAt::Beginning).await?;
                for (offset, end) in offsets
                    .values_mut()
                    .zip(list(OffsetAt::End).await?.values())
                {
                    *offset = (end - count).max(*offset);
                }
                offsets
            }
        })
    }

    /// As [`offsets`](Self::offsets), but an offset that a partition does not hold is an error.
    pub async fn find(self, client: &Client, partitions: &[TopicPartition]) -> Result<Offsets> {
        let offsets = self.offsets(client, partitions).await?;
        if let Self::Offset(_) = self {
            require_held(client, &offsets).await?;
        }
        Ok(offsets)
    }
}

/// Fails unless each offset is within its partition, or is the end of it.
pub async fn require_held(client: &Client, offsets: &Offsets) -> Result {
    let partitions = Vec::from_iter(offsets.keys().cloned());
    let starts = Place::Beginning.offsets(client, &partitions).await?;
    let ends = Place::End.offsets(client, &partitions).await?;
    for ((at, offset), (start, end)) in offsets.iter().zip(starts.values().zip(ends.values())) {
        if !(start..=end).contains(&offset) {
            return Err(Failure::failed(format!(
                "{at} holds only the offsets {start} to {end}, and not {offset}. Nothing was changed"
            )));
        }
    }
    Ok(())
}

/// A number that is written with digits alone. Rust would also take a sign.
pub fn count(text: &str) -> Option<i64> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| is_digits)
}

impl From<Place> for Position {
    fn from(place: Place) -> Self {
        match place {
            Place::Beginning => Self::Beginning,
            Place::End => Self::End,
            Place::Offset(offset) => Self::Offset(offset),
            Place::BeforeEnd(count) => Self::BeforeEnd(count.unsigned_abs()),
            Place::Time(millis) => {
                Self::Time(UNIX_EPOCH + Duration::from_millis(millis.unsigned_abs()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_its_place() {
        for (text, place) in [
            ("beginning", Place::Beginning),
            ("LATEST", Place::End),
            ("1700000000", Place::Offset(1_700_000_000)),
            ("-7", Place::BeforeEnd(7)),
            ("s@2500", Place::Time(2500)),
            ("s@1970-01-01T00:00:03Z", Place::Time(3000)),
            ("1970-01-01T01:00:03+01:00", Place::Time(3000)),
        ] {
            assert_eq!(Place::parse(text), Ok(place), "{text}");
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused_with_its_cause() {
        for (text, cause) in [
            ("+1", "write 1"),
            ("-+1", "give beginning"),
            ("1,000", "give beginning"),
            ("99999999999999999999", "give beginning"),
            ("s@1700000000", "seconds"),
            ("s@-5", "give a time"),
            ("2026-03-01T14:30:00", "its zone"),
            ("2026-03-01", "its zone"),
        ] {
            let why = Place::parse(text).unwrap_err();
            assert!(why.contains(cause), "{text}: {why}");
        }
    }
}
