//! The public way to open connections to brokers by other means than TCP.
//!
//! Its streams have the I/O traits of `futures`, so that no type of tokio is in the API. They are
//! adapted here, and a client without such a connector never passes through the adapter.

use std::io;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::io::{AsyncRead, AsyncWrite};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use crate::address::Address;
use crate::environment::{self, Stream};

/// A byte stream that a [`Connector`] has opened. Every type with these traits is one.
///
/// For a stream of tokio's, call `compat()` from `tokio_util::compat`.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Transport for T {}

/// Opens the streams that lead to brokers, such as through an SSH tunnel or a Unix socket.
/// See [`ClientBuilder::connector`](crate::ClientBuilder::connector).
///
/// The client runs TLS and the login over the stream, with the broker's advertised name.
///
/// ```
/// # use steady_kafka_client::{BoxFuture, Client, Connector, Transport};
/// use tokio_util::compat::TokioAsyncReadCompatExt;
///
/// /// Leaves through one network interface.
/// struct Interface(std::net::IpAddr);
///
/// impl Connector for Interface {
///     fn connect<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, std::io::Result<Box<dyn Transport>>> {
///         Box::pin(async move {
///             let address = tokio::net::lookup_host((host, port)).await?.find(|it| it.is_ipv4());
///             let socket = tokio::net::TcpSocket::new_v4()?;
///             socket.bind((self.0, 0).into())?;
///             let stream = socket.connect(address.ok_or(std::io::ErrorKind::NotFound)?).await?;
///             stream.set_nodelay(true)?;
///             Ok(Box::new(stream.compat()) as _)
///         })
///     }
/// }
///
/// let settings = Client::builder().connector(Interface([10, 0, 0, 7].into()));
/// ```
pub trait Connector: Send + Sync + 'static {
    /// Opens a new stream to `host`, which is a name or an IP address without brackets.
    ///
    /// # Errors
    ///
    /// Any error is retried after a back-off. Its text goes into the client's errors and logs, so
    /// it must hold no secret.
    ///
    /// # Cancellation
    ///
    /// The future is dropped after the request timeout, or once the stream is no longer needed.
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Transport>>>;
}

/// A program's connector, as the client's own.
pub(crate) struct Adapted(pub(crate) Arc<dyn Connector>);

impl environment::Network for Adapted {
    fn connect(&self, address: &Address) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let (connector, Address { host, port }) = (self.0.clone(), address.clone());
        Box::pin(async move { Ok(Box::new(connector.connect(&host, port).await?.compat()) as _) })
    }
}
