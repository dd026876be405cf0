//! Stores orders in SQLite in batches, with retry topics, a dead letter, health and SIGTERM.
//! A key is a customer, and a value an amount. An order of a customer who is not known yet is retried.

mod cluster;

use std::{error::Error, sync::Arc, time::Duration};

use axum::{http::StatusCode, routing::get};
use rusqlite::{Connection, ErrorCode::ConstraintViolation};
use steady_kafka::{Consumer, HandlerError, Message, Runner, Start};
use tokio::{signal::unix::SignalKind, signal::unix::signal, sync::Mutex};

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS customers (name TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS orders (place TEXT UNIQUE, customer REFERENCES customers, cents);";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, topic, path, address] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: batch_sink TOPIC DATABASE HEALTH_ADDRESS".into());
    };
    let db = Arc::new(Mutex::new(Connection::open(path)?));
    db.lock().await.execute_batch(SCHEMA)?;
    let (kafka, group) = (cluster::connect().await?, format!("{topic}.batch-sink"));
    let member = Consumer::builder(&kafka, group, Start::Earliest).topic(topic);
    let runner = Runner::new(member.join().await?);

    let (control, probe) = (runner.control(), runner.control());
    let health = async move || match probe.health().is_healthy() {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    };
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("http://{}/healthz", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, get(health)).into_future());
    let (mut sigterm, grace) = (signal(SignalKind::terminate())?, Duration::from_secs(25));
    tokio::spawn(async move { sigterm.recv().await.map(|()| control.shutdown(grace)) });

    let tier = |secs| (format!("{topic}.retry-{secs}s"), Duration::from_secs(secs));
    let run = runner
        .batches(500, Duration::from_millis(200))
        .retry_topics([2, 10, 600].map(tier))
        .allow_reordering()
        .dead_letter(format!("{topic}.dead"))
        .run_batches(move |batch, _| store(db.clone(), batch));
    Ok(run.await?)
}

/// An order's place in the log is unique, so one that comes again is stored once.
async fn store(db: Arc<Mutex<Connection>>, batch: Vec<Message>) -> Result<(), HandlerError> {
    let mut db = db.lock().await;
    tokio::task::block_in_place(|| {
        let rows = db.transaction().map_err(HandlerError::unavailable)?;
        for (index, order) in batch.iter().enumerate() {
            let place = format!("{}/{}", order.partition(), order.offset());
            let customer = String::from_utf8_lossy(order.key().unwrap_or_default());
            let cents = String::from_utf8_lossy(order.value().unwrap_or_default()).parse::<i64>();
            let cents = cents.map_err(|error| HandlerError::permanent(error).at(index))?;
            let insert = "INSERT INTO orders VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
            let inserted = rows.execute(insert, (place, customer, cents));
            inserted.map_err(|error| match error.sqlite_error_code() {
                Some(ConstraintViolation) => HandlerError::from(error).at(index),
                _ => HandlerError::unavailable(error),
            })?;
        }
        rows.commit().map_err(HandlerError::unavailable)
    })
}
