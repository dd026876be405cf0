//! A process that sends bursts of records, in every way that a producer takes them.

use futures::future::join_all;
use steady_kafka_client::{
    Compression, Guarantee, Producer, Receipt, Record, Result, TopicPartition,
};
use tokio::time::sleep;

use super::process::{Outfit, Process};
use crate::history::{Answer, Event, Id, Partition, Topic};

const TOPICS: [Topic; 2] = [Topic::Plain, Topic::Mixed];

struct Writer<'a> {
    process: &'a mut Process,
    producer: Producer,
    /// Records that await their answer, with the sizes of their values.
    receipts: Vec<(Id, usize, Receipt)>,
    budget: usize,
    allowed: usize,
    compression: Compression,
}

pub(super) async fn run(process: &mut Process) -> Result<()> {
    let client = process.connect().await?;
    let Outfit {
        mut builder,
        budget,
        allowed,
        compression,
    } = process.producer(&client);
    let varies = process.plan().idempotence_varies;
    let insists = varies && process.rng.bool();
    if insists {
        builder = builder.require(Guarantee::Idempotence);
    }
    let producer = builder.gapless(process.rng.u8(..5) == 0).build()?;
    if insists || (!varies && is_idempotent(process, &producer).await?) {
        process.record(Event::Idempotent);
    }
    let witness = producer.clone();
    process.ask_health(move || witness.health().problems().to_vec());
    let mut writer = Writer {
        process,
        producer,
        receipts: Vec::new(),
        budget,
        allowed,
        compression,
    };
    while writer.process.is_stormy() && !writer.process.is_leaving() {
        writer.burst().await;
        writer.process.pause().await;
        writer.collect();
    }
    writer.recover().await;
    let closed = writer.producer.close(writer.process.deadline()).await;
    writer.collect();
    closed
}

async fn is_idempotent(process: &Process, producer: &Producer) -> Result<bool> {
    let mut all = true;
    for topic in TOPICS {
        all &= match producer.guarantees(topic.name()).await {
            // While a partition has no leader for good, no successor would learn more.
            Err(_) if !process.is_stormy() => false,
            guarantees => guarantees?.idempotence(),
        };
    }
    Ok(all)
}

impl Writer<'_> {
    async fn burst(&mut self) {
        let most = self.process.pick([3, 3, 8, 32]);
        for _ in 0..self.process.rng.usize(1..=most) {
            self.write_one().await;
            let gauge = self.producer.metrics().buffered_bytes();
            self.process.hold(gauge, self.allowed);
            self.process.hold(self.unsettled_bytes(), self.budget);
        }
        if self.process.misbehaves(8) {
            // Each failure that a flush counts is also on its receipt.
            let _ = self.process.fickle(self.producer.flush()).await;
        }
        self.resume();
    }

    /// What the producer must be holding, whatever its gauge says.
    fn unsettled_bytes(&self) -> usize {
        let unsettled = self.receipts.iter().filter(|(.., r)| !r.is_settled());
        match self.compression {
            Compression::None => unsettled.map(|(_, size, _)| size).sum(),
            _ => 0,
        }
    }

    async fn write_one(&mut self) {
        let Self {
            process, producer, ..
        } = self;
        let topic = process.pick(TOPICS);
        let (id, value) = process.sending(topic, None);
        let (record, key) = (Record::to(topic.name()).value(&value), [id as u8]);
        let partitions = process.plan().partitions;
        let record = match process.rng.u8(..3) {
            0 => record,
            1 => record.key(&key),
            _ => record.partition(process.rng.i32(0..partitions)),
        };
        let taken = match process.rng.u8(..16) {
            0 => {
                return match process.fickle(producer.send(record)).await {
                    Some(sent) => process.settle(id, &sent),
                    None => process.record(Event::Settled(id, Answer::Unknown)),
                };
            }
            1..4 => Some(producer.try_enqueue(record)),
            _ => process.fickle(producer.enqueue(record)).await,
        };
        match taken {
            Some(Ok(receipt)) => self.receipts.push((id, value.len(), receipt)),
            Some(Err(error)) => process.settle(id, &Err(error)),
            None => process.record(Event::Withdrawn(id)),
        }
    }

    fn collect(&mut self) {
        self.receipts.retain_mut(|(id, _, receipt)| {
            let Some(result) = receipt.try_result() else {
                return true;
            };
            self.process.settle(*id, &result);
            false
        });
    }

    fn partitions(&self) -> impl Iterator<Item = (Topic, i32)> + use<> {
        let count = self.process.plan().partitions;
        (TOPICS.into_iter()).flat_map(move |topic| (0..count).map(move |index| (topic, index)))
    }

    fn resume(&self) {
        for (topic, index) in self.partitions() {
            self.producer
                .resume(&TopicPartition::new(topic.name(), index));
        }
    }

    /// Sends to all partitions side by side, so that one which is stuck keeps no other waiting.
    async fn recover(&mut self) {
        let probes = self.partitions().map(|partition| self.probe(partition));
        if join_all(probes)
            .await
            .into_iter()
            .all(|is_stored| is_stored)
        {
            self.process.recover();
        }
    }

    /// Sends to a partition until a record is stored there, or the process is asked to close.
    async fn probe(&self, partition @ (topic, index): Partition) -> bool {
        let process = &*self.process;
        if !process.is_leaving() {
            process.record(Event::Probing(partition));
        }
        while !process.is_leaving() {
            (self.producer).resume(&TopicPartition::new(topic.name(), index));
            let (id, value) = process.sending(topic, None);
            let record = Record::to(topic.name()).partition(index).value(&value);
            let sent = tokio::select! {
                biased;
                sent = self.producer.send(record) => sent,
                () = process.leaving() => {
                    process.record(Event::Settled(id, Answer::Unknown));
                    break;
                }
            };
            process.settle(id, &sent);
            let Err(error) = sent else {
                process.record(Event::Probed(partition));
                return true;
            };
            process.note(&error);
            sleep(process.plan().pause / 10).await;
        }
        false
    }
}
