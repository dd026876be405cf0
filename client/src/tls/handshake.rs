//! Runs the TLS handshake on a stream, and notes whether the peer answered at all.
//!
//! A port without TLS closes the connection in silence. One that has sent anything back must not
//! be taken for such a port, however the handshake ends.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{HandshakeError, explain};
use crate::environment::Stream;
use crate::error::{Annotate, Error, ErrorKind};

pub(super) async fn run(
    config: Arc<ClientConfig>,
    stream: Box<dyn Stream>,
    host: &str,
) -> Result<Box<dyn Stream>, HandshakeError> {
    let without_zone = host.split('%').next().unwrap_or(host);
    let name = ServerName::try_from(without_zone.to_owned()).map_err(|_| {
        let message = format!("{host:?} is not a name that a certificate can hold");
        HandshakeError {
            error: Error::new(ErrorKind::Tls, message),
            closed_in_silence: false,
        }
    })?;
    let answered = false;
    let handshake =
        tokio_rustls::TlsConnector::from(config).connect(name, Watched { stream, answered });
    match handshake.into_fallible().await {
        Ok(stream) => Ok(Box::new(stream)),
        Err((error, Watched { answered, .. })) => Err(HandshakeError {
            error: explain::failed_handshake(&error, host, answered).with_source(error),
            closed_in_silence: !answered,
        }),
    }
}

struct Watched {
    stream: Box<dyn Stream>,
    answered: bool,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let result = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.answered |= buffer.filled().len() > before;
        result
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
#[cfg(feature = "tls")]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use crate::tls::{Tls, TlsConnector};

    #[tokio::test]
    async fn only_a_peer_that_sends_nothing_may_lack_tls() {
        let ca = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
        let connector = TlsConnector::new(Tls::new().ca_pem(ca));
        let internal_error = b"\x15\x03\x03\x00\x02\x02\x50";
        let start_of_a_hello = b"\x16\x03\x03\x00\x50\x02";
        for reply in [&b""[..], internal_error, start_of_a_hello] {
            let (near, mut far) = tokio::io::duplex(4096);
            tokio::spawn(async move {
                far.read_u8().await.unwrap();
                far.write_all(reply).await.unwrap();
            });
            let tls = connector.prepare().await.unwrap();
            let failure = tls.handshake(Box::new(near), "broker").await.err().unwrap();
            assert_eq!(failure.closed_in_silence, reply.is_empty());
            assert!(failure.error.is_retriable(), "{}", failure.error);
        }
    }
}
