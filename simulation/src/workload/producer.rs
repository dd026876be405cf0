//! A process that sends bursts of records, in every way that a producer takes them.

use steady_kafka_client::{
    Compression, Error, Guarantee, Outcome, Producer, Receipt, Record, Result, Stored,
    TopicPartition,
};

use super::process::{Outfit, Process};
use crate::history::{Answer, Event, Id, Topic};

const TOPICS: [Topic; 2] = [Topic::Plain, Topic::Mixed];

pub(super) fn answer(result: &Result<Stored>) -> Answer {
    match result.as_ref().map_err(Error::outcome) {
        Ok(stored) => Answer::Stored(stored.partition(), stored.offset()),
        Err(Outcome::NotStored) => Answer::NotStored,
        Err(Outcome::Unknown) => Answer::Unknown,
    }
}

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
    if insists || (!varies && is_idempotent(&producer).await?) {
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

async fn is_idempotent(producer: &Producer) -> Result<bool> {
    let mut all = true;
    for topic in TOPICS {
        all &= producer.guarantees(topic.name()).await?.idempotence();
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
                let sent = process.fickle(producer.send(record)).await;
                let answer = sent.as_ref().map_or(Answer::Unknown, answer);
                return process.record(Event::Settled(id, answer));
            }
            1..4 => Some(producer.try_enqueue(record)),
            _ => process.fickle(producer.enqueue(record)).await,
        };
        match taken {
            Some(Ok(receipt)) => self.receipts.push((id, value.len(), receipt)),
            Some(Err(error)) => process.record(Event::Settled(id, answer(&Err(error)))),
            None => process.record(Event::Withdrawn(id)),
        }
    }

    fn collect(&mut self) {
        self.receipts.retain_mut(|(id, _, receipt)| {
            let Some(result) = receipt.try_result() else {
                return true;
            };
            self.process.record(Event::Settled(*id, answer(&result)));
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

    /// Sends to each partition until a record is stored there.
    async fn recover(&mut self) {
        for (topic, index) in self.partitions() {
            loop {
                if self.process.is_leaving() {
                    return;
                }
                self.resume();
                let (id, value) = self.process.sending(topic, None);
                let record = Record::to(topic.name()).partition(index).value(&value);
                let sent = self.producer.send(record).await;
                self.process.record(Event::Settled(id, answer(&sent)));
                let Err(error) = sent else { break };
                self.process.note(&error);
                self.process.pause().await;
            }
        }
        self.process.recover();
    }
}
