//! Serves a runner's metrics to Prometheus. `monitoring/` has alert rules and a dashboard for them.
//! A record whose value is not text goes to the dead-letter topic.
//!
//! ```sh
//! steady mock --port 9092 --topic orders --topic orders.dead &
//! STEADY_KAFKA_CLUSTER=localhost:9092 cargo run --features metrics --example prometheus -- orders 9000
//! ```

mod cluster;

use std::error::Error;
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use steady_kafka::{Consumer, HandlerError, Message, Runner, Start};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::ctrl_c;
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
    let runner = Runner::new(builder.topic(topic).join().await?);

    let (control, grace) = (runner.control(), Duration::from_secs(25));
    tokio::spawn(async move { ctrl_c().await.map(|()| control.shutdown(grace)) });
    println!("{url}");
    tokio::select! {
        ended = runner.dead_letter(format!("{topic}.dead")).run(handle) => Ok(ended?),
        failed = serve(listener, recorder) => Ok(failed?),
    }
}

async fn handle(message: Message) -> Result<(), HandlerError> {
    let text = str::from_utf8(message.value().unwrap_or_default());
    text.map(drop).map_err(HandlerError::permanent)
}

async fn serve(listener: TcpListener, recorder: PrometheusHandle) -> std::io::Result<()> {
    loop {
        let answer = answer(listener.accept().await?.0, recorder.clone());
        tokio::spawn(timeout(Duration::from_secs(5), answer));
    }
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
