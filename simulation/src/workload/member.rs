//! A process that handles records: one at a time, in batches, or through the runner.
//!
//! It finishes them out of order, late or not at all. It answers a gap by reading that partition
//! again from its beginning, so even a truncated log must in the end be handled whole.

use std::sync::Mutex;
use std::time::Duration;

use steady_kafka_client::TopicPartition;
use steady_kafka_client::internal::lock;
use steady_kafka_client::{ErrorKind, Result};
use steady_kafka_consumer_group::{
    self as group, Batch, Consumer, Control, Delivery, HandlerError, Order, Position, Retry, Runner,
};
use tokio::time::{sleep, timeout};

use super::process::{Process, identify};
use crate::history::{Event, Group, Place};

/// How long a member waits for more before it finishes what it holds.
const DAWDLE: Duration = Duration::from_millis(30);

struct Member<'a> {
    process: &'a mut Process,
    control: Control,
    allowed: usize,
}

pub(super) async fn run(process: &mut Process) -> Result<()> {
    let client = process.connect().await?;
    let (builder, allowed) = process.consumer(&client, Group::Members);
    let consumer = builder.join().await?;
    let control = consumer.control();
    process.watch(&control);
    let (leaving, deadline) = (process.leaving(), process.deadline());
    let mut member = Member {
        process,
        control: control.clone(),
        allowed,
    };
    let work = async {
        match member.process.rng.u8(..3) {
            0 => member.singly(consumer, deadline).await,
            1 => member.in_batches(consumer, deadline).await,
            _ => member.through_runner(consumer).await,
        }
    };
    tokio::pin!(work);
    tokio::select! {
        biased;
        result = &mut work => return result,
        () = leaving => control.shutdown(deadline),
    }
    work.await
}

impl Member<'_> {
    /// `Ok(None)` if the call was cancelled or its error has been dealt with.
    fn received<T>(&mut self, result: Option<Result<T>>) -> Result<Option<T>> {
        if self.process.rng.u8(..4) == 0 {
            let held = self.control.metrics().buffered_bytes();
            self.process.hold(held, self.allowed);
        }
        if let Some(Err(error)) = &result
            && let (ErrorKind::Gap, Some(topic), Some(index)) =
                (error.kind(), error.topic(), error.partition())
        {
            // If the partition has gone meanwhile, its next owner meets the same gap.
            let _ = (self.control).seek(&TopicPartition::new(topic, index), Position::Beginning);
        }
        Ok(self.process.survive(result.transpose())?.flatten())
    }

    async fn misbehave(&mut self) -> Result<()> {
        let usual = self.process.plan().handling;
        if !usual.is_zero() && self.process.is_stormy() {
            sleep(usual.mul_f64(self.process.rng.f64())).await;
        }
        if self.process.misbehaves(300) {
            self.process.fault("slow_handler");
            let time = self
                .process
                .plan()
                .timeout
                .mul_f64(8.0 * self.process.rng.f64());
            sleep(time).await;
        }
        if self.process.misbehaves(100)
            && let Some(committed) = self.process.fickle(self.control.commit()).await
        {
            self.process.survive(committed)?;
        }
        Ok(())
    }

    async fn singly(&mut self, mut consumer: Consumer, deadline: Duration) -> Result<()> {
        self.process.record(Event::Started("recv".into()));
        let (most, mut held) = (self.process.pick([0, 4, 12]), Vec::new());
        loop {
            let result = match held.is_empty() {
                true => self.process.fickle(consumer.recv()).await,
                false => timeout(DAWDLE, consumer.recv()).await.ok(),
            };
            let keep = match self.received(result)? {
                Some(Some(delivery)) => {
                    let (place, id) = identify(&delivery.borrowed());
                    self.process.record(Event::Delivered {
                        place,
                        id,
                        in_turn: false,
                    });
                    held.push(delivery);
                    most
                }
                Some(None) => break,
                None => held.len() / 2,
            };
            self.misbehave().await?;
            while held.len() > keep {
                let delivery = held.swap_remove(self.process.rng.usize(..held.len()));
                self.finish(delivery);
            }
        }
        held.into_iter().for_each(|delivery| self.finish(delivery));
        consumer.close(deadline).await
    }

    fn fails_on(&mut self, place: Place) -> bool {
        let fails = self.process.plan().poison == Some(place) || self.process.misbehaves(25);
        if fails {
            self.process.fault("give_back");
        }
        fails
    }

    fn finish(&mut self, delivery: Delivery) {
        let (place, id) = identify(&delivery.borrowed());
        if self.fails_on(place) {
            return;
        }
        self.process.record(Event::Finished(place, id));
        delivery.ack();
    }

    async fn in_batches(&mut self, mut consumer: Consumer, deadline: Duration) -> Result<()> {
        self.process.record(Event::Started("batches".into()));
        loop {
            let result = self.process.fickle(consumer.next_event()).await;
            match self.received(result)? {
                Some(Some(group::Event::Batch(batch))) => self.handle(batch).await?,
                Some(Some(_)) => self.misbehave().await?,
                Some(None) => return consumer.close(deadline).await,
                None => {}
            }
        }
    }

    async fn handle(&mut self, batch: Batch) -> Result<()> {
        for record in &batch {
            let (place, id) = identify(&record);
            self.process.record(Event::Delivered {
                place,
                id,
                in_turn: false,
            });
            if self.fails_on(place) {
                return Ok(());
            }
            self.misbehave().await?;
            self.process.record(Event::Finished(place, id));
            if self.process.rng.bool() {
                batch.ack_through(&record);
            }
        }
        batch.ack();
        Ok(())
    }

    async fn through_runner(&mut self, consumer: Consumer) -> Result<()> {
        let process = &mut *self.process;
        let order = process.pick([Order::Partition, Order::Key, Order::None]);
        let concurrency = process.pick([1, 4, 16]);
        process.record(Event::Started(format!("runner, {order:?}, {concurrency}")));
        let (history, actor) = (process.history().clone(), process.actor);
        let (rng, is_stormy) = (Mutex::new(process.rng.fork()), process.storm_watch());
        let (limit, usual) = (process.plan().timeout, process.plan().handling);
        let poison = process.plan().poison;
        let runner = Runner::new(consumer)
            .order(order)
            .concurrency(concurrency)
            .timeout(limit * 2)
            .retry(Retry::exponential(limit / 50, limit));
        let running = runner.run(move |message| {
            let ((place, id), history) = (identify(&message.borrowed()), history.clone());
            let in_turn = order == Order::Partition;
            history.record(actor, Event::Delivered { place, id, in_turn });
            let (luck, share) = {
                let mut rng = lock(&rng);
                (rng.u8(..200), rng.f64())
            };
            let luck = if is_stormy() { luck } else { u8::MAX };
            async move {
                if (1..8).contains(&luck) || poison == Some(place) {
                    history.record(actor, Event::Fault("give_back", String::new()));
                    return Err(HandlerError::from("the handler failed"));
                }
                match luck {
                    0 => sleep(limit.mul_f64(4.0 * share)).await,
                    8..40 => sleep(DAWDLE.mul_f64(share)).await,
                    40..200 if !usual.is_zero() => sleep(usual.mul_f64(share)).await,
                    _ => {}
                }
                history.record(actor, Event::Finished(place, id));
                Ok(())
            }
        });
        tokio::pin!(running);
        loop {
            if let Ok(result) = timeout(limit, &mut running).await {
                return result;
            }
            let held = self.control.metrics().buffered_bytes();
            self.process.hold(held, self.allowed);
        }
    }
}
