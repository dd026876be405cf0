//! TCP listeners on 127.0.0.1, on a thread of their own so that a test may block.
//!
//! A stopped broker keeps its port and closes each connection at once. Were it to let go of the
//! port, something else could take it.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::BrokerId;
use tokio::net::TcpListener;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use super::Shared;
use super::driver::Connection;
use crate::model::invalid;

const HOST: &str = "127.0.0.1";

pub(crate) struct Loopback {
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl Loopback {
    pub(crate) fn start(shared: &Arc<Shared>, first_port: u16) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (stop, stopped) = oneshot::channel();
        let loopback = Self {
            runtime: runtime.handle().clone(),
            _stop: stop,
        };
        let thread = std::thread::Builder::new().name("test-cluster".to_owned());
        thread.spawn(move || runtime.block_on(stopped))?;
        for id in (0..).take(shared.look(|model| model.brokers.len())) {
            let port = if first_port == 0 {
                Some(0)
            } else {
                first_port.checked_add(id)
            };
            let port =
                port.ok_or_else(|| invalid(format!("broker {id} would need a port above 65535")))?;
            loopback.listen(shared, BrokerId(id.into()), port)?;
        }
        Ok(loopback)
    }

    /// Gives a broker a listener, and that address.
    pub(crate) fn listen(&self, shared: &Arc<Shared>, id: BrokerId, port: u16) -> io::Result<()> {
        let listener =
            std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
                let message = format!(
                    "broker {id} cannot listen on {HOST}:{port}: {error}. Choose another port"
                );
                io::Error::new(error.kind(), message)
            })?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        let _inside = self.runtime.enter();
        let listener = TcpListener::from_std(listener)?;
        shared.look(|model| {
            let broker = model.broker_mut(id);
            (broker.host, broker.port) = (HOST.to_owned(), port);
        });
        self.runtime.spawn(accept(shared.clone(), listener, port));
        Ok(())
    }
}

async fn accept(shared: Arc<Shared>, listener: TcpListener, port: u16) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                if let Some(connection) = Connection::accept(shared.clone(), HOST, port) {
                    let _ = stream.set_nodelay(true);
                    tokio::spawn(connection.run(stream));
                }
            }
            // Out of file descriptors, most likely. Some will be freed.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
