//! Sends increasing integers, and reports each result in the order of sending.

use std::num::NonZeroU64;
use std::time::Duration;

use serde_json::{Value, json};
use steady_kafka::{Producer, Receipt, Record, Result};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::{CommonFlags, Shutdown, emit};

/// How many records may wait for their result to be reported.
const MAX_UNREPORTED: usize = 100_000;
/// The system tests wait 150 s for a producer to stop.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    common: CommonFlags,

    /// Send about this many records a second. Zero or a negative number sets no limit
    #[arg(long, default_value_t = -1, allow_negative_numbers = true)]
    throughput: i32,

    /// -1 or 1. The client has no acks=0
    #[arg(long, allow_negative_numbers = true)]
    acks: Option<String>,

    /// The first record's timestamp in milliseconds, or -1 for the current time
    #[arg(long, default_value_t = -1, allow_negative_numbers = true)]
    message_create_time: i64,

    /// Start each value with this number and a dot
    #[arg(long)]
    value_prefix: Option<i32>,

    /// Give the records the keys from 0 to one below this number, in turn
    #[arg(long)]
    repeating_keys: Option<NonZeroU64>,
}

/// The topic, key and value of a record as its event has them, and the result of enqueuing it.
type Sent = (Value, Result<Receipt>);

pub async fn run(flags: &Flags, shutdown: &Shutdown) -> Result<()> {
    let mut builder = flags.common.client()?;
    if let Some(acks) = &flags.acks {
        builder = builder.property("acks", acks)?;
    }
    if flags.acks.as_deref() == Some("1") {
        builder = builder.property("acks.unsafe.allow.leader.only", "true")?;
    }
    let Some(client) = shutdown.unless_requested(builder.connect()).await else {
        return Ok(());
    };
    let producer = Producer::builder(&client?).build()?;

    let start = Instant::now();
    let (sender, receiver) = mpsc::channel(MAX_UNREPORTED);
    let sending = async {
        let all = send_all(flags, &producer, sender);
        shutdown.unless_requested(all).await;
        producer.close(CLOSE_TIMEOUT).await
    };
    let (closed, (sent, acked)) = tokio::join!(sending, report(receiver));
    let summary = json!({
        "sent": sent,
        "acked": acked,
        "target_throughput": flags.throughput,
        "avg_throughput": acked as f64 / start.elapsed().as_secs_f64(),
    });
    emit("tool_data", summary);
    closed
}

/// If this is cancelled, every record that was enqueued has been passed on to be reported.
async fn send_all(flags: &Flags, producer: &Producer, reports: mpsc::Sender<Sent>) {
    let (topic, start) = (&flags.common.topic, Instant::now());
    for number in 0..flags.common.record_limit() {
        if flags.throughput > 0 {
            let due = start + Duration::from_secs_f64(number as f64 / f64::from(flags.throughput));
            if due > Instant::now() {
                sleep_until(due).await;
            }
        }
        let key = flags.repeating_keys.map(|keys| (number % keys).to_string());
        let value = match flags.value_prefix {
            Some(prefix) => format!("{prefix}.{number}"),
            None => number.to_string(),
        };
        let mut record = Record::to(topic)
            .nullable_key(key.as_deref().map(str::as_bytes))
            .value(&value);
        if flags.message_create_time >= 0 {
            let elapsed = start.elapsed().as_millis() as i64;
            record = record.original_timestamp_millis(Some(flags.message_create_time + elapsed));
        }
        let Ok(report) = reports.reserve().await else {
            return;
        };
        let receipt = producer.enqueue(record).await;
        report.send((json!({"topic": topic, "key": key, "value": value}), receipt));
    }
}

/// Returns how many records were sent, and how many of them were acknowledged.
async fn report(mut records: mpsc::Receiver<Sent>) -> (u64, u64) {
    let (mut sent, mut acked) = (0, 0);
    while let Some((mut event, receipt)) = records.recv().await {
        sent += 1;
        match async { receipt?.await }.await {
            Ok(stored) => {
                acked += 1;
                event["partition"] = json!(stored.partition());
                event["offset"] = json!(stored.offset().unwrap_or(-1));
                emit("producer_send_success", event);
            }
            Err(error) => {
                event["exception"] = json!(format!("{:?}", error.kind()));
                event["message"] = json!(error.to_string());
                emit("producer_send_error", event);
            }
        }
    }
    (sent, acked)
}
