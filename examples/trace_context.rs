//! Carries a W3C trace context from one topic to the next, in the `traceparent` header.
//!
//! Each record is passed on as a child of the span that sent it, and the handler's log lines name
//! the trace. With OpenTelemetry, a propagator takes the place of [`TraceParent`]: its extractor is
//! `Message::header`, and its injector `Record::header`.
//!
//! ```sh
//! steady mock --port 9092 --topic orders --topic orders.checked &
//! echo paid | steady produce -b localhost:9092 -t orders
//! STEADY_KAFKA_CLUSTER=localhost:9092 cargo run --example trace_context -- orders orders.checked
//! ```

mod cluster;

use std::error::Error;
use std::fmt;
use std::time::Duration;

use steady_kafka::{Consumer, HandlerError, Message, Producer, Record, Runner, Start};
use tracing::Instrument;

const HEADER: &str = "traceparent";

struct TraceParent {
    trace: u128,
    span: u64,
    flags: u8,
}

impl TraceParent {
    /// Version 00 only. A header that is not valid begins a new trace, as the standard says.
    fn parse(header: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(header).ok()?.strip_prefix("00-")?.split('-');
        let mut next = || u128::from_str_radix(fields.next()?, 16).ok();
        let parent = Self {
            trace: next()?,
            span: next()?.try_into().ok()?,
            flags: next()?.try_into().ok()?,
        };
        let is_canonical = parent.to_string().as_bytes() == header;
        (is_canonical && parent.trace != 0 && parent.span != 0).then_some(parent)
    }

    fn child_of(parent: Option<&Self>) -> Self {
        Self {
            trace: parent.map_or_else(|| fastrand::u128(1..), |parent| parent.trace),
            span: fastrand::u64(1..),
            flags: parent.map_or(1, |parent| parent.flags),
        }
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { trace, span, flags } = self;
        write!(f, "00-{trace:032x}-{span:016x}-{flags:02x}")
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, from, to] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: trace_context FROM_TOPIC TO_TOPIC".into());
    };
    tracing_subscriber::fmt().init();
    let kafka = cluster::connect().await?;
    let builder = Consumer::builder(&kafka, format!("{from}.checker"), Start::Earliest);
    let consumer = builder.topic(from).stop_at_end().join().await?;

    let producer = Producer::builder(&kafka).build()?;
    let (sender, to) = (producer.clone(), to.clone());
    Runner::new(consumer)
        .run(move |message| pass_on(message, sender.clone(), to.clone()))
        .await?;
    Ok(producer.close(Duration::from_secs(25)).await?)
}

/// Runs inside the runner's `handle` span, which has the topic, the partition and the offset.
async fn pass_on(message: Message, producer: Producer, to: String) -> Result<(), HandlerError> {
    let parent = message.header(HEADER).and_then(TraceParent::parse);
    let own = TraceParent::child_of(parent.as_ref()).to_string();
    // `tracestate` means nothing without its parent.
    let is_kept =
        |name: &[u8]| name != HEADER.as_bytes() && (parent.is_some() || name != b"tracestate");
    let record = Record::to(&to)
        .nullable_key(message.key())
        .nullable_value(message.value())
        .headers(message.headers().filter(|(name, _)| is_kept(name)))
        .header(HEADER, &own);
    let send = async {
        let stored = producer.send(record).await?;
        tracing::info!(partition = stored.partition(), "passed on");
        Ok(())
    };
    send.instrument(tracing::info_span!("check", traceparent = own))
        .await
}
