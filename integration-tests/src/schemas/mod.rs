//! Schema registries on loopback, and Confluent's serializers as a witness.

mod confluent;

use std::ffi::OsString;
use std::fs;
use std::sync::Mutex;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

pub use self::confluent::{Confluent, Encoded};
use crate::peer::programs;
use crate::ports::Ports;
use crate::process::{Scratch, Server};
use crate::{Peer, jars, java, soon};

const RELEASE: &str = "2.3.1.Final";
const PATH: &str = "/apis/ccompat/v6";

/// A real registry, Apicurio, with version 6 of Confluent's API. It has no GUIDs and no contexts,
/// checks no compatibility until it is told to, and takes a JSON Schema only if it has `$schema`.
pub struct Apicurio {
    process: Mutex<Server>,
    port: u16,
    dir: Scratch,
    _ports: Ports,
}

impl Apicurio {
    /// The one that all tests share, which is started on first use. Give subjects [unique](crate::unique) names.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Apicurio> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    /// Starts one for a test that disturbs it. The first use on a machine downloads it.
    pub async fn start() -> Self {
        let artifact = ("io.apicurio", "apicurio-registry-app", RELEASE);
        let home = tokio::task::spawn_blocking(move || jars::unpacked(artifact, "tar.gz", "all"));
        let jar = home
            .await
            .unwrap()
            .join(format!("apicurio-registry-app-{RELEASE}-runner.jar"));
        let (mut ports, dir) = (Ports::reserve(), Scratch::new());
        let port = ports.take();
        let mut line = java::bare_command_line();
        let options = [
            "-Dquarkus.http.host=127.0.0.1".into(),
            format!("-Dquarkus.http.port={port}"),
            format!("-Djava.io.tmpdir={}", dir.path().display()),
            // Its storage in memory fails registrations that overlap.
            "-Dquarkus.thread-pool.max-threads=1".into(),
            "-jar".into(),
        ];
        line.extend(options.map(OsString::from));
        line.push(jar.into());
        let registry = Self {
            process: Server::spawn(&line, &dir.path().join("log")).into(),
            port,
            dir,
            _ports: ports,
        };
        soon("the schema registry to answer", async || {
            let has_ended = registry.process.lock().unwrap().has_ended();
            assert!(
                !has_ended,
                "the schema registry has ended:\n{}",
                registry.log()
            );
            registry.succeeds("GET", "/subjects", "").await
        })
        .await;
        registry
    }

    /// The URL of its Confluent API.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}{PATH}", self.port)
    }

    /// Makes it refuse a version of `subject` that cannot read what the one before has written.
    /// The subject must exist, and its name must need no escaping.
    pub async fn require_backward_compatibility(&self, subject: &str) {
        let (target, body) = (
            format!("/config/{subject}"),
            r#"{"compatibility":"BACKWARD"}"#,
        );
        assert!(self.succeeds("PUT", &target, body).await, "{}", self.log());
    }

    /// Stops its process, so that it takes connections and answers nothing.
    pub fn freeze(&self) {
        self.process.lock().unwrap().signal("STOP");
    }

    /// Undoes [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        self.process.lock().unwrap().signal("CONT");
    }

    async fn succeeds(&self, method: &str, target: &str, body: &str) -> bool {
        let request = format!(
            "{method} {PATH}{target} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut status = [0; 12];
        let exchange = async {
            let mut stream = TcpStream::connect(("127.0.0.1", self.port)).await?;
            stream.write_all(request.as_bytes()).await?;
            stream.read_exact(&mut status).await
        };
        exchange.await.is_ok() && status == *b"HTTP/1.1 200"
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }
}

/// The URL of franz-go's model of Confluent's registry, which all tests share. It has GUIDs and
/// contexts, starts at once, and validates next to nothing.
pub async fn srfake_url() -> String {
    static SHARED: OnceCell<Peer> = OnceCell::const_new();
    let start = async || {
        let host = Peer::spawn(&[programs::srfake().await.into()]);
        soon("srfake to listen", async || !host.values().is_empty()).await;
        host
    };
    SHARED.get_or_init(start).await.values().remove(0)
}
