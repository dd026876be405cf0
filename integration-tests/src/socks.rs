//! A real SOCKS5 server, microsocks.

use tokio::net::TcpStream;

use crate::ports::Ports;
use crate::process::{Scratch, Server};
use crate::soon;

/// A proxy on loopback that runs until it is dropped.
pub struct SocksProxy {
    _server: Server,
    port: u16,
    dir: Scratch,
    _ports: Ports,
}

impl SocksProxy {
    /// Starts one that demands `login`, a user name and a password, if there is one.
    pub async fn start(login: Option<(&str, &str)>) -> Self {
        let (mut ports, dir) = (Ports::reserve(), Scratch::new());
        let (port, log) = (ports.take(), dir.path().join("log"));
        let mut line = format!("microsocks -i 127.0.0.1 -p {port}");
        line.extend(login.map(|(user, password)| format!(" -u {user} -P {password}")));
        let mut server = Server::spawn(&Vec::from_iter(line.split(' ').map(Into::into)), &log);
        soon("microsocks to listen", async || {
            assert!(
                !server.has_ended(),
                "cannot run microsocks. scripts/test installs it"
            );
            TcpStream::connect(("127.0.0.1", port)).await.is_ok()
        })
        .await;
        Self {
            _server: server,
            port,
            dir,
            _ports: ports,
        }
    }

    /// Where it listens.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Its log, which has each target as the client gave it.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.dir.path().join("log")).unwrap()
    }
}
