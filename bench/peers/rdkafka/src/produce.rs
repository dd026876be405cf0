//! `bench produce`.

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use crate::{Common, METADATA_TIMEOUT, report};

const MOMENT: Duration = Duration::from_millis(1);

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    common: Common,
    #[arg(long)]
    payload: PathBuf,
    #[arg(long)]
    keys: usize,
    #[arg(short = 'z', default_value = "none")]
    codec: String,
    #[arg(long)]
    rate: Option<u32>,
}

struct Reports {
    began: Instant,
    latencies: Mutex<Vec<Duration>>,
    first_error: OnceLock<KafkaError>,
}

impl ClientContext for Reports {}

impl ProducerContext for Reports {
    /// Nanoseconds from `began` to the send, or 0 if it is not timed. A number needs no allocation.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, sent: usize) {
        match result {
            Err((error, _)) => drop(self.first_error.set(error.clone())),
            Ok(_) if sent == 0 => {}
            Ok(_) => {
                let latency = self.began.elapsed() - Duration::from_nanos(sent as u64);
                self.latencies.lock().unwrap().push(latency);
            }
        }
    }
}

pub fn run(flags: &Flags) -> Result<()> {
    let Common { topic, records, .. } = &flags.common;
    let text = std::fs::read_to_string(&flags.payload)?;
    let values: Vec<_> = text.lines().collect();
    let keys: Vec<_> = (0..flags.keys).map(|n| format!("key-{n}")).collect();

    let began = Instant::now();
    let config = flags.common.config(&[
        ("acks", "all"),
        ("enable.idempotence", "true"),
        ("compression.type", &flags.codec),
        ("linger.ms", "5"),
        // The default counts of records would cap batches and the queue before their sizes do.
        ("batch.num.messages", "100000"),
        ("queue.buffering.max.messages", "500000"),
        ("enable.sparse.connections", "false"),
    ])?;
    let producer: BaseProducer<_> = config.create_with_context(Reports {
        began,
        latencies: Mutex::default(),
        first_error: OnceLock::new(),
    })?;
    // Without metadata from a broker that it already knows, librdkafka waits half a second
    // before it asks for a producer id.
    let client = producer.client();
    client.fetch_metadata(Some(topic), METADATA_TIMEOUT)?;
    client.fetch_metadata(Some(topic), METADATA_TIMEOUT)?;

    let (first, mut bytes) = (Instant::now(), 0);
    let pairs = keys.iter().cycle().zip(values.iter().cycle());
    for (index, (key, &value)) in (0..).zip(pairs.take(*records)) {
        let mut sent = 0;
        if let Some(rate) = flags.rate {
            let due = first + Duration::from_secs(index) / rate;
            if let Some(early) = due.checked_duration_since(Instant::now()) {
                producer.poll(early);
            }
            sent = began.elapsed().as_nanos() as usize;
        }
        if index % 1000 == 0 {
            producer.poll(Duration::ZERO);
        }
        let mut record = BaseRecord::with_opaque_to(topic, sent)
            .key(key)
            .payload(value);
        loop {
            match producer.send(record) {
                Ok(()) => break,
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), again)) => {
                    record = again;
                    producer.poll(MOMENT);
                }
                Err((error, _)) => bail!(error),
            }
        }
        bytes += value.len();
    }
    // `flush` would round the time up to 100 ms.
    while producer.in_flight_count() > 0 {
        producer.poll(MOMENT);
    }
    let reports = producer.context();
    if let Some(error) = reports.first_error.get() {
        bail!("a record was not stored: {error}");
    }
    report(
        began,
        *records,
        bytes,
        &mut reports.latencies.lock().unwrap(),
    );
    Ok(())
}
