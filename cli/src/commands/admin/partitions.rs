//! The flags that name partitions.

use steady_kafka::TopicPartition;
use steady_kafka::admin::{Admin, Results};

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

impl std::fmt::Display for Partitions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if !self.partitions.is_empty() {
            write!(f, "partitions {:?} of ", self.partitions)?;
        }
        write!(f, "topic {:?}", self.topic)
    }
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
