//! Serves a consumer's lag, counters and problems to Prometheus.
//!
//! ```sh
//! steady mock --port 9092 --topic orders &
//! STEADY_KAFKA_CLUSTER=localhost:9092 cargo run --features metrics --example prometheus -- orders 9000
//! ```

mod cluster;

use std::error::Error;
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use steady_kafka::{Consumer, Start};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, topic, port] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: prometheus TOPIC METRICS_PORT".into());
    };
    // This is all that it takes. It must come before any producer or consumer is built.
    let recorder = PrometheusBuilder::new().install_recorder()?;

    let listener = TcpListener::bind(("127.0.0.1", port.parse()?)).await?;
    let url = format!("http://{}/metrics", listener.local_addr()?);
    let kafka = cluster::connect().await?;
    let builder = Consumer::builder(&kafka, format!("{topic}.watched"), Start::Earliest);
    let mut consumer = builder.topic(topic).join().await?;
    println!("{url}");

    let mut interrupted = std::pin::pin!(tokio::signal::ctrl_c());
    loop {
        tokio::select! {
            biased;
            _ = &mut interrupted => break,
            accepted = listener.accept() => {
                let answer = answer(accepted?.0, recorder.clone());
                tokio::spawn(timeout(Duration::from_secs(5), answer));
            }
            received = consumer.recv() => match received? {
                Some(delivery) => delivery.ack(),
                None => break,
            },
        }
    }
    Ok(consumer.close(Duration::from_secs(25)).await?)
}

/// Just enough HTTP for a scrape. A real service adds this route to its own server, or turns on
/// the exporter's `http-listener` feature.
async fn answer(mut stream: TcpStream, recorder: PrometheusHandle) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(8192)).lines();
    while (lines.next_line().await?).is_some_and(|line| !line.is_empty()) {}
    let head = "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n";
    let reply = format!("{head}{}", recorder.render());
    stream.write_all(reply.as_bytes()).await
}
