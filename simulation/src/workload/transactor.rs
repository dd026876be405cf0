//! A process that writes transactions, and commits, aborts, drops or outsleeps them.

use steady_kafka_client::{Outcome, Receipt, Record, Result, Transaction, TransactionalProducer};
use tokio::time::sleep;

use super::process::Process;
use crate::history::{Event, Id, Topic};

pub(super) async fn run(process: &mut Process) -> Result<()> {
    let client = process.connect().await?;
    let outfit = process.producer(&client);
    let mut producer = outfit.builder.transactional(process.name()).await?;
    process.record(Event::Idempotent);
    while !process.is_leaving() && !process.has_recovered {
        let was_calm = !process.is_stormy();
        if transact(process, &mut producer).await? && was_calm {
            process.recover();
        }
        process.hold(producer.metrics().buffered_bytes(), outfit.allowed);
        process.pause().await;
    }
    producer.close(process.deadline()).await
}

/// Says whether the transaction is known to have committed.
async fn transact(process: &mut Process, producer: &mut TransactionalProducer) -> Result<bool> {
    let Some(begun) = process.fickle(producer.begin()).await else {
        return Ok(false);
    };
    let Some(open) = process.survive(begun)? else {
        return Ok(false);
    };
    let (transaction, mut receipts) = (process.history().fresh_id(), Vec::new());
    fill(process, &open, transaction, &mut receipts).await;
    if process.misbehaves(5) {
        process.record(Event::Decided {
            transaction,
            committed: false,
        });
        if process.rng.bool()
            && let Some(aborted) = process.fickle(open.abort()).await
        {
            process.survive(aborted)?;
        }
        return Ok(false);
    }
    // Even after a record has failed, which must make the commit fail too.
    process.record(Event::Committing(transaction));
    let outcome = match process.fickle(open.commit()).await {
        Some(outcome) => outcome,
        None if process.rng.bool() => producer.outcome().await,
        None => producer.outcome_so_far(),
    };
    if !matches!(&outcome, Err(error) if error.outcome() == Outcome::Unknown) {
        let committed = outcome.is_ok();
        process.record(Event::Decided {
            transaction,
            committed,
        });
    }
    for (id, mut receipt) in receipts {
        if let Some(result) = receipt.try_result() {
            process.settle(id, &result);
        }
    }
    Ok(process.survive(outcome)?.is_some())
}

async fn fill(
    process: &mut Process,
    open: &Transaction<'_>,
    transaction: Id,
    receipts: &mut Vec<(Id, Receipt)>,
) {
    let (partitions, limit) = (process.plan().partitions, process.plan().timeout);
    for _ in 0..process.rng.usize(1..=10) {
        let (id, value) = process.sending(Topic::Mixed, Some(transaction));
        let record = Record::to(Topic::Mixed.name()).value(&value);
        let record = record.partition(process.rng.i32(0..partitions));
        if process.rng.u8(..4) == 0 {
            let sent = open.send(record).await;
            process.settle(id, &sent);
        } else {
            match process.fickle(open.enqueue(record)).await {
                Some(Ok(receipt)) => receipts.push((id, receipt)),
                Some(Err(error)) => process.settle(id, &Err(error)),
                None => process.record(Event::Withdrawn(id)),
            }
        }
        if process.misbehaves(40) {
            process.fault("slow_handler");
            sleep(limit.mul_f64(4.0 * process.rng.f64())).await;
        }
    }
}
