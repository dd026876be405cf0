//! The flags that name partitions, and places in them.

use steady_kafka::TopicPartition;
use steady_kafka::admin::{Admin, OffsetAt, Results};

use super::listing::{Listing, row};
use crate::exit::{Failure, Result};

#[derive(clap::Args)]
pub struct Partitions {
    /// The topic
    #[arg(short, long)]
    topic: String,

    /// Only these partitions
    #[arg(
        short,
        long = "partition",
        value_name = "N[,...]",
        value_delimiter = ','
    )]
    partitions: Vec<i32>,
}

impl Partitions {
    pub async fn find(&self, admin: &Admin) -> Result<Vec<TopicPartition>> {
        find(admin, std::slice::from_ref(&self.topic), &self.partitions).await
    }
}

/// The partitions of `topics` with these indexes, or all of them.
pub async fn find(
    admin: &Admin,
    topics: &[String],
    indexes: &[i32],
) -> Result<Vec<TopicPartition>> {
    let mut found = Vec::new();
    for (name, topic) in admin.describe_topics(topics).await.all()? {
        let count = topic.partitions().len() as i32;
        if let Some(index) = indexes.iter().find(|index| !(0..count).contains(index)) {
            let message = format!(
                "topic {name:?} has no partition {index}, only 0 to {}",
                count - 1
            );
            return Err(Failure::failed(message));
        }
        let wanted = (0..count).filter(|index| indexes.is_empty() || indexes.contains(index));
        found.extend(wanted.map(|index| TopicPartition::new(&*name, index)));
    }
    Ok(found)
}

/// One row for each partition, with the word for what was done to it.
pub fn done(results: Results<TopicPartition>, word: &str) -> Listing {
    Listing::of("topic partition result", results, |rows, at, ()| {
        row!(rows, at.topic(), at.partition(), word)
    })
}

/// A place as `consume -o` writes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    At(OffsetAt),
    Offset(i64),
    BeforeEnd(i64),
}

pub const PLACES: &str = "beginning|end|N|-N|s@MILLIS";

impl Place {
    pub fn parse(text: &str) -> Result<Self, String> {
        let number = |digits: &str| {
            let number = digits.parse().ok().filter(|number| *number >= 0);
            number.ok_or_else(|| format!("give one of {PLACES}"))
        };
        match (text, text.strip_prefix("s@"), text.strip_prefix('-')) {
            ("beginning", ..) => Ok(Self::At(OffsetAt::Beginning)),
            ("end", ..) => Ok(Self::At(OffsetAt::End)),
            (_, Some(millis), _) => {
                number(millis).map(|millis| Self::At(OffsetAt::TimeMillis(millis)))
            }
            (_, _, Some(count)) => number(count).map(Self::BeforeEnd),
            _ => number(text).map(Self::Offset),
        }
    }

    /// The offset of this place in each partition. One that a partition does not hold is an error.
    pub async fn find(
        self,
        admin: &Admin,
        partitions: &[TopicPartition],
    ) -> Result<Vec<(TopicPartition, i64)>> {
        let all_at = async |place| {
            let places: Vec<_> = partitions.iter().map(|at| (at.clone(), place)).collect();
            admin.list_offsets(places).await.all()
        };
        if let Self::At(place) = self {
            return Ok(all_at(place).await?.into_iter().collect());
        }
        let (starts, ends) = (
            all_at(OffsetAt::Beginning).await?,
            all_at(OffsetAt::End).await?,
        );
        let offsets =
            starts
                .into_iter()
                .zip(ends.into_values())
                .map(|((at, start), end)| match self {
                    Self::BeforeEnd(count) => Ok((at, start.max(end - count))),
                    Self::Offset(offset) if (start..=end).contains(&offset) => Ok((at, offset)),
                    _ => Err(Failure::failed(format!(
                        "{at} holds only the offsets {start} to {end}. Nothing was changed"
                    ))),
                });
        offsets.collect()
    }
}
