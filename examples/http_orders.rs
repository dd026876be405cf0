//! An HTTP service on axum that stores each order in Kafka, and always answers within two seconds.
//!
//! | Answer | Meaning |
//! |---|---|
//! | 201 | The order is stored |
//! | 413, 503 | It is not stored and never will be. After 503 it is safe to send it again |
//! | 504 | It may be stored. Sending it again may make a duplicate |
//!
//! A request's `traceparent` goes on in its record, and the spans are printed.
//!
//! ```sh
//! steady mock --port 9092 --topic orders &
//! STEADY_KAFKA_CLUSTER=localhost:9092 cargo run --example http_orders --features opentelemetry -- orders 8080 &
//! curl -i localhost:8080/orders/o-17 -d paid
//! curl -i localhost:8080/ready
//! ```

mod cluster;

use std::error::Error;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use opentelemetry::context::FutureExt;
use opentelemetry::global;
use opentelemetry::trace::{SpanKind, TraceContextExt, Tracer};
use opentelemetry_sdk::trace::SdkTracerProvider;
use steady_kafka::{ErrorKind, OpenTelemetry, Outcome, Producer, Record};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

const DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Orders {
    producer: Producer,
    topic: String,
    telemetry: OpenTelemetry,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, topic, port] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: http_orders TOPIC PORT".into());
    };
    // A real service gives this the exporter of `opentelemetry-otlp`.
    let exporter = opentelemetry_stdout::SpanExporter::default();
    let spans = SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .build();
    global::set_tracer_provider(spans.clone());

    let (kafka, telemetry) = (cluster::connect().await?, OpenTelemetry::default());
    let producer = Producer::builder(&kafka)
        .intercept(telemetry.clone())
        .build()?;
    let routes = Router::new()
        .route("/orders/{id}", post(store))
        .route("/ready", get(ready))
        .with_state(Orders {
            producer: producer.clone(),
            topic: topic.clone(),
            telemetry,
        });

    let mut sigterm = signal(SignalKind::terminate())?;
    let listener = TcpListener::bind(("127.0.0.1", port.parse()?)).await?;
    println!("http://{}", listener.local_addr()?);
    let stop = async move { _ = sigterm.recv().await };
    axum::serve(listener, routes)
        .with_graceful_shutdown(stop)
        .await?;
    let closed = producer.close(DEADLINE).await;
    spans.shutdown()?;
    Ok(closed?)
}

async fn store(
    State(orders): State<Orders>,
    Path(id): Path<String>,
    headers: HeaderMap,
    order: Bytes,
) -> (StatusCode, String) {
    let headers = (headers.iter()).map(|(name, value)| (name.as_ref(), Some(value.as_bytes())));
    let (caller, tracer) = (
        orders.telemetry.extract_headers(headers),
        global::tracer("orders"),
    );
    let span = tracer
        .span_builder("POST /orders/{id}")
        .with_kind(SpanKind::Server);
    let context = caller.with_span(span.start_with_context(&tracer, &caller));

    let record = Record::to(&orders.topic)
        .key(&id)
        .value(&order)
        .deadline(DEADLINE);
    match orders.producer.send(record).with_context(context).await {
        Ok(stored) => (
            StatusCode::CREATED,
            format!("partition {}\n", stored.partition()),
        ),
        Err(error) => {
            // The error names brokers and topics, which are not the client's business.
            eprintln!("{error}");
            let (status, answer) = match (error.outcome(), error.kind()) {
                (Outcome::Unknown, _) => (StatusCode::GATEWAY_TIMEOUT, "perhaps stored\n"),
                (_, ErrorKind::TooLarge) => (StatusCode::PAYLOAD_TOO_LARGE, "not stored\n"),
                _ => (StatusCode::SERVICE_UNAVAILABLE, "not stored\n"),
            };
            (status, answer.into())
        }
    }
}

async fn ready(State(orders): State<Orders>) -> StatusCode {
    match orders.producer.ping(DEADLINE / 2).await {
        Ok(()) => StatusCode::OK,
        Err(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}
