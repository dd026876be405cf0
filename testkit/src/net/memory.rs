//! In-memory connections, served on the runtime of the client that opens them.

use std::io;
use std::sync::Arc;

use futures::future::BoxFuture;
use steady_kafka_client::simulation::{Address, Network, Stream};

use super::Shared;
use super::driver::{Connection, pause};

/// Stands for the kernel's buffers: a write of this size returns before the link has carried it.
const SOCKET_BUFFER: usize = 256 << 10;

pub(crate) struct MemoryNetwork(pub(crate) Arc<Shared>);

impl Network for MemoryNetwork {
    fn connect(&self, address: &Address) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let (shared, address) = (self.0.clone(), address.clone());
        Box::pin(async move {
            let connection = Connection::accept(shared, &address.host, address.port);
            let connection = connection.ok_or(io::ErrorKind::ConnectionRefused)?;
            pause(connection.delay().saturating_mul(2)).await;
            let (client, server) = tokio::io::duplex(SOCKET_BUFFER);
            tokio::spawn(connection.run(server));
            Ok(Box::new(client) as Box<dyn Stream>)
        })
    }
}
