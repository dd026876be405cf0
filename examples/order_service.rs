//! A keyed worker with retries, a dead letter, a health endpoint and a clean shutdown.
//!
//! A record's key is a customer, and its value an amount in cents. One customer's orders are
//! charged in order, and different customers' side by side.
//!
//! ```sh
//! steady mock --port 9092 --topic orders:4 --topic orders.dead:1 &
//! printf 'ann:250\nbob:lots\n' | steady produce -b localhost:9092 -t orders -K :
//! STEADY_KAFKA_CLUSTER=localhost:9092 cargo run --example order_service -- orders 8080
//! ```

mod cluster;

use std::error::Error;
use std::io::{self, Write};
use std::time::Duration;

use steady_kafka::{Consumer, Control, HandlerError, Message, Order, Runner, Start};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, topic, port] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: order_service TOPIC HEALTH_PORT".into());
    };
    let listener = TcpListener::bind(("127.0.0.1", port.parse()?)).await?;
    let kafka = cluster::connect().await?;
    let builder = Consumer::builder(&kafka, format!("{topic}.billing"), Start::Earliest);
    let consumer = builder.topic(topic).join().await?;

    let (control, mut sigterm) = (consumer.control(), signal(SignalKind::terminate())?);
    tokio::spawn(async move {
        sigterm.recv().await;
        control.shutdown(Duration::from_secs(25));
    });
    println!("http://{}/healthz", listener.local_addr()?);
    tokio::spawn(serve_health(listener, consumer.control()));

    Runner::new(consumer)
        .order(Order::Key)
        .concurrency(64)
        .timeout(Duration::from_secs(30))
        .dead_letter(format!("{topic}.dead"))
        .run(charge)
        .await?;
    Ok(())
}

/// An order that does not parse goes to the dead letter. Any other failure is retried.
async fn charge(order: Message) -> Result<(), HandlerError> {
    let customer = String::from_utf8_lossy(order.key().unwrap_or_default());
    let amount = String::from_utf8_lossy(order.value().unwrap_or_default());
    let cents: u64 = amount.parse().map_err(HandlerError::permanent)?;
    sleep(Duration::from_millis(20)).await; // Where the payment service would be called.
    writeln!(io::stdout(), "charged {customer:?} {cents}")?;
    Ok(())
}

async fn serve_health(listener: TcpListener, control: Control) {
    loop {
        if let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(timeout(
                Duration::from_secs(5),
                answer(stream, control.clone()),
            ));
        } else {
            sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Just enough HTTP for a probe. A real service adds this route to its own server.
async fn answer(mut stream: TcpStream, control: Control) -> io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(8192)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines
        .next_line()
        .await?
        .is_some_and(|line| !line.is_empty())
    {}
    let health = control.health();
    let problems = health.problems().iter().map(|p| format!("{p}\n"));
    let (status, body) = match request.starts_with("GET /healthz ") {
        true if health.is_healthy() => ("200 OK", "ok\n".into()),
        true => ("503 Service Unavailable", problems.collect()),
        false => ("404 Not Found", String::new()),
    };
    let reply = format!("HTTP/1.0 {status}\r\nContent-Type: text/plain\r\n\r\n{body}");
    stream.write_all(reply.as_bytes()).await
}
