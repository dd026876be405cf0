//! `bench consume`.

use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::{Common, METADATA_TIMEOUT, report};

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    common: Common,
    #[arg(short = 'G')]
    group: Option<String>,
}

pub fn run(flags: &Flags) -> Result<()> {
    let Common { topic, records, .. } = &flags.common;
    let in_group = flags.group.is_some();

    let began = Instant::now();
    let config = flags.common.config(&[
        ("isolation.level", "read_committed"),
        ("check.crcs", "true"),
        ("auto.offset.reset", "earliest"),
        // Even a consumer that never joins needs a group's name.
        ("group.id", flags.group.as_deref().unwrap_or(topic)),
        ("enable.auto.commit", "false"),
        // Noting each record's offset stands for acknowledging it.
        ("enable.auto.offset.store", &in_group.to_string()),
        // The default rests for a second whenever the prefetch queue is full.
        ("fetch.queue.backoff.ms", "5"),
    ])?;
    let consumer: BaseConsumer = config.create()?;
    if in_group {
        consumer.subscribe(&[topic])?;
    } else {
        let metadata = consumer.fetch_metadata(Some(topic), METADATA_TIMEOUT)?;
        let mut all = TopicPartitionList::new();
        for partition in metadata.topics().iter().flat_map(|it| it.partitions()) {
            all.add_partition_offset(topic, partition.id(), Offset::Beginning)?;
        }
        consumer.assign(&all)?;
    }

    let (mut count, mut bytes) = (0, 0);
    while count < *records {
        // A poll with a timeout costs more for each record than sleeping when there is none.
        let Some(message) = consumer.poll(Duration::ZERO) else {
            std::thread::sleep(Duration::from_millis(1));
            continue;
        };
        bytes += message?.payload().map_or(0, <[u8]>::len);
        count += 1;
    }
    if in_group {
        consumer.commit_consumer_state(CommitMode::Sync)?;
    }
    report(began, count, bytes, &mut []);
    Ok(())
}
