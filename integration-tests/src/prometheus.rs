//! A real Prometheus on loopback, and its `promtool`.

use std::ffi::OsString;
use std::{fs, io};

use serde_json::{Value as Json, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::ports::Ports;
use crate::process::{self, Scratch, Server};
use crate::soon;

/// Runs `promtool`, and returns what it printed. The error holds that too.
pub async fn promtool(args: &[&str]) -> Result<Vec<u8>, String> {
    let line = Vec::from_iter(["promtool"].iter().chain(args).map(OsString::from));
    process::run(&line, b"").await
}

/// A Prometheus that scrapes one address five times a second, as the job `service`.
pub struct Prometheus {
    address: String,
    _server: Server,
    _dir: Scratch,
    _ports: Ports,
}

impl Prometheus {
    /// Starts it, and waits for its first scrape.
    pub async fn scraping(target: &str) -> Self {
        let (dir, mut ports) = (Scratch::new(), Ports::reserve());
        let [config, data, log] = ["config.yml", "data", "log"].map(|it| dir.path().join(it));
        let settings = json!({
            "global": { "scrape_interval": "200ms" },
            "scrape_configs": [{ "job_name": "service", "static_configs": [{ "targets": [target] }] }],
        });
        fs::write(&config, settings.to_string()).unwrap();
        let address = format!("127.0.0.1:{}", ports.take());
        let line = [
            "prometheus".to_owned(),
            format!("--web.listen-address={address}"),
            format!("--config.file={}", config.display()),
            format!("--storage.tsdb.path={}", data.display()),
        ];
        let mut server = Server::spawn(&line.map(OsString::from), &log);
        soon("a scrape", async || {
            assert!(!server.has_ended(), "{}", fs::read_to_string(&log).unwrap());
            query(&address, "up == 1")
                .await
                .is_ok_and(|it| !it.is_empty())
        })
        .await;
        Self {
            address,
            _server: server,
            _dir: dir,
            _ports: ports,
        }
    }

    /// The labels and the present value of each series that an expression gives.
    pub async fn query(&self, expression: &str) -> Vec<(Json, f64)> {
        let result = query(&self.address, expression).await;
        result.unwrap_or_else(|why| panic!("{expression}: {why}"))
    }
}

async fn query(address: &str, expression: &str) -> io::Result<Vec<(Json, f64)>> {
    let escaped = String::from_iter(expression.bytes().map(|it| format!("%{it:02X}")));
    let request = format!("GET /api/v1/query?query={escaped} HTTP/1.0\r\n\r\n");
    let (mut stream, mut reply) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(request.as_bytes()).await?;
    stream.read_to_string(&mut reply).await?;
    let (_, body) = reply.split_once("\r\n\r\n").unwrap_or_default();
    let body: Json = serde_json::from_str(body).unwrap_or_default();
    let series = (body["data"]["result"].as_array()).ok_or_else(|| io::Error::other(reply))?;
    let value = |it: &Json| it["value"][1].as_str().unwrap().parse().unwrap();
    Ok(Vec::from_iter(
        series.iter().map(|it| (it["metric"].clone(), value(it))),
    ))
}
