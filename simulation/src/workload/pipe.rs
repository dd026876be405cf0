//! A process that writes one record for each that it reads, to the partition of the same number.

use steady_kafka_client::{Outcome, Record, Result};
use steady_kafka_consumer_group::{Ended, Pipe, PipeTransaction};
use tokio::time::sleep;

use super::process::{Process, identify};
use crate::history::{Event, Group, Id, Topic};

pub(super) async fn run(process: &mut Process) -> Result<()> {
    let client = process.connect().await?;
    let producer = process.producer(&client).builder;
    let (input, allowed) = process.consumer(&client, Group::Pipes);
    // A scenario with brokers before 2.5 has one pipe at most.
    let producer = producer.allow_unfenced_offsets(true);
    let producer = producer.transactional(process.name()).await?;
    process.record(Event::Idempotent);
    let interval = process.plan().pause / process.pick([1, 10]);
    let mut pipe = Pipe::with_producer(input, producer)
        .await?
        .interval(interval);
    let control = pipe.control();
    process.watch(&control);
    loop {
        let leaving = process.leaving();
        let begun = tokio::select! {
            biased;
            () = leaving => break,
            begun = process.fickle(pipe.begin()) => begun,
        };
        match process.survive(begun.transpose())?.flatten() {
            Some(Some(open)) => {
                process.hold(control.metrics().buffered_bytes(), allowed);
                let result = transact(process, open).await;
                process.survive(result)?;
            }
            Some(None) => break,
            None => {}
        }
    }
    pipe.close(process.deadline()).await
}

async fn transact(process: &mut Process, mut open: PipeTransaction<'_>) -> Result<()> {
    let transaction = process.history().fresh_id();
    let filled = fill(process, &mut open, transaction).await;
    if filled.is_err() || process.misbehaves(8) {
        process.record(Event::Decided {
            transaction,
            committed: false,
        });
        return filled;
    }
    process.record(Event::Committing(transaction));
    let Some(ended) = process.fickle(open.commit()).await else {
        return Ok(());
    };
    if !matches!(&ended, Err(error) if error.outcome() == Outcome::Unknown) {
        let committed = matches!(ended, Ok(Ended::Committed));
        process.record(Event::Decided {
            transaction,
            committed,
        });
    }
    ended.map(drop)
}

async fn fill(
    process: &mut Process,
    open: &mut PipeTransaction<'_>,
    transaction: Id,
) -> Result<()> {
    // A cancelled `next` leads to a commit of what has been taken so far.
    while let Some(message) = process.fickle(open.next()).await.transpose()?.flatten() {
        let (place, id) = identify(&message.borrowed());
        process.record(Event::Delivered {
            place,
            id,
            in_turn: false,
        });
        if process.misbehaves(200) {
            process.fault("slow_handler");
            sleep(process.plan().timeout.mul_f64(8.0 * process.rng.f64())).await;
        }
        loop {
            let (id, value) = process.sending(Topic::Copies, Some(transaction));
            process.record(Event::Copying(id, place));
            let record = Record::to(Topic::Copies.name()).partition(message.partition());
            match process.fickle(open.enqueue(record.value(&value))).await {
                Some(queued) => break queued?,
                None => process.record(Event::Withdrawn(id)),
            }
        }
    }
    Ok(())
}
