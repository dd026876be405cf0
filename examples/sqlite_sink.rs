//! Copies a topic into SQLite exactly once, by keeping the offsets in the same database.
//!
//! A batch and the offset after it are written in one transaction, so a crash at any moment loses
//! nothing and doubles nothing. The group only shares out the partitions.
//!
//! ```sh
//! STEADY_KAFKA_CLUSTER=localhost:9092 cargo run --example sqlite_sink -- orders orders.db
//! ```

mod cluster;

use std::error::Error;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use steady_kafka::{Batch, Consumer, Event, Position, Start};

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS records (
        topic TEXT NOT NULL, part INTEGER NOT NULL, position INTEGER NOT NULL, key BLOB, value BLOB);
    CREATE TABLE IF NOT EXISTS offsets (
        topic TEXT NOT NULL, part INTEGER NOT NULL, next INTEGER NOT NULL, PRIMARY KEY (topic, part));";

// SQLite blocks this thread. The consumer's heartbeats go on, on the runtime's worker threads.
#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, topic, path] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: sqlite_sink TOPIC DATABASE".into());
    };
    let mut db = Connection::open(path)?;
    db.execute_batch(SCHEMA)?;

    let kafka = cluster::connect().await?;
    let mut consumer = Consumer::builder(&kafka, format!("{topic}.sqlite-sink"), Start::Earliest)
        .topic(topic)
        .external_offsets()
        .join()
        .await?;
    let control = consumer.control();
    tokio::spawn(async move {
        if tokio::signal::ctrl_c().await.is_ok() {
            control.shutdown(Duration::from_secs(25));
        }
    });

    while let Some(event) = consumer.next_event().await? {
        match event {
            Event::Assigned(assigned) => {
                let mut positions = Vec::new();
                for partition in assigned.partitions() {
                    let next = next_offset(&db, partition.topic(), partition.partition())?;
                    let position = next.map_or(Position::Beginning, Position::Offset);
                    positions.push((partition.clone(), position));
                }
                assigned.resume_from(positions);
            }
            Event::Batch(batch) => {
                store(&mut db, &batch)?;
                batch.ack();
            }
            _ => {}
        }
    }
    Ok(consumer.close(Duration::from_secs(25)).await?)
}

fn next_offset(db: &Connection, topic: &str, partition: i32) -> rusqlite::Result<Option<i64>> {
    let query = "SELECT next FROM offsets WHERE topic = ? AND part = ?";
    db.query_row(query, (topic, partition), |row| row.get(0))
        .optional()
}

fn store(db: &mut Connection, batch: &Batch) -> rusqlite::Result<()> {
    let (topic, partition) = (batch.topic(), batch.partition());
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // A member that has lost the partition may not know it yet, so the database has the last word.
    let mut next = next_offset(&transaction, topic, partition)?.unwrap_or(0);
    let mut insert = transaction.prepare_cached("INSERT INTO records VALUES (?, ?, ?, ?, ?)")?;
    for record in batch {
        if record.offset() >= next {
            insert.execute((
                topic,
                partition,
                record.offset(),
                record.key(),
                record.value(),
            ))?;
            next = record.offset() + 1;
        }
    }
    drop(insert);
    transaction.execute(
        "REPLACE INTO offsets VALUES (?, ?, ?)",
        (topic, partition, next),
    )?;
    transaction.commit()
}
