//! The deadline of a request, which ends silence or a drip, and never a slow transfer.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use steady_kafka_client::internal::{Stopwatch, Stream};
use steady_kafka_client::{Result, codec};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The slowest reply that counts as moving, as for a broker.
const MIN_BYTES_PER_SECOND: f64 = 256.0;

/// Counts the bytes of one reply.
#[derive(Default)]
pub(super) struct Progress(Arc<AtomicU64>);

impl Progress {
    pub fn watch(&self, stream: Box<dyn Stream>) -> Box<dyn Stream> {
        let received = self.0.clone();
        Box::new(Watched { stream, received })
    }

    /// The result of `work`, unless too little arrives in some period of `timeout`.
    pub async fn unless_silent<T>(
        &self,
        timeout: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T> {
        let mut work = pin!(work);
        loop {
            if let Some(output) = Stopwatch::start().timeout(timeout, &mut work).await {
                return Ok(output);
            }
            let received = self.0.swap(0, Ordering::Relaxed);
            if received as f64 <= timeout.as_secs_f64() * MIN_BYTES_PER_SECOND {
                return Err(codec::unavailable(format_args!("no answer in {timeout:?}")));
            }
        }
    }
}

struct Watched {
    stream: Box<dyn Stream>,
    received: Arc<AtomicU64>,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        let count = buffer.filled().len() - before;
        self.received.fetch_add(count as u64, Ordering::Relaxed);
        Poll::Ready(Ok(()))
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

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    /// Reads a minute's worth of a reply that comes at this rate.
    async fn receive(bytes_per_second: usize) -> Result<usize> {
        let (ours, mut theirs) = duplex(1 << 16);
        tokio::spawn(async move {
            for _ in 0..60 {
                tokio::time::sleep(Duration::from_secs(1)).await;
                let _ = theirs.write_all(&vec![0; bytes_per_second]).await;
            }
        });
        let progress = Progress::default();
        let mut stream = progress.watch(Box::new(ours));
        let reading = async { stream.read_to_end(&mut Vec::new()).await.unwrap() };
        progress
            .unless_silent(Duration::from_secs(10), reading)
            .await
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reply_is_waited_for_and_a_drip_is_not() {
        assert_eq!(receive(1000).await.unwrap(), 60_000);
        assert!(receive(10).await.unwrap_err().is_retriable());
    }
}
