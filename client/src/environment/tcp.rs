//! The connector for real networks.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::BoxFuture;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::{Network, Stream};
use crate::address::Address;

/// How long one of a name's addresses may take while others are still untried.
const TIMEOUT_PER_ADDRESS: Duration = Duration::from_secs(4);
/// Short enough to keep an idle connection in the tables of common load balancers.
const KEEPALIVE: Duration = Duration::from_secs(50);

/// Resolves the name on every call, so that it follows DNS, and tries each address in turn.
pub(crate) struct TcpNetwork;

impl Network for TcpNetwork {
    fn connect(&self, address: &Address) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let Address { host, port } = address.clone();
        Box::pin(async move {
            let resolved: Vec<_> = lookup_host((&*host, port)).await?.collect();
            open_any(&resolved).await
        })
    }
}

async fn open_any(addresses: &[SocketAddr]) -> io::Result<Box<dyn Stream>> {
    let Some((&last, others)) = addresses.split_last() else {
        return Err(io::Error::other("the name has no address"));
    };
    for &address in others {
        if let Ok(Ok(stream)) = timeout(TIMEOUT_PER_ADDRESS, open(address)).await {
            return Ok(stream);
        }
    }
    open(last).await
}

async fn open(address: SocketAddr) -> io::Result<Box<dyn Stream>> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let socket = SockRef::from(&stream);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    // With little left unsent in the kernel, a write that is accepted shows that the link moves.
    // The deadline holds without that, so a kernel that lacks the option is no error.
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let _ = socket.set_tcp_notsent_lowat(384 << 10);
    Ok(Box::new(stream))
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test]
    async fn an_address_that_refuses_is_followed_by_the_next() {
        // It holds a port, and does not listen.
        let deaf = TcpSocket::new_v4().unwrap();
        deaf.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (bad, good) = (deaf.local_addr().unwrap(), listener.local_addr().unwrap());
        assert!(open_any(&[bad, bad, good]).await.is_ok());
        assert!(open_any(&[bad]).await.is_err());
    }
}
