//! One process's network cable.
//!
//! A handle that is dropped still says goodbye to its brokers, which a process that crashes cannot.
//! While the plug is pulled no byte passes either way, and no connection opens.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

use futures::future::BoxFuture;
use steady_kafka_client::ClientBuilder;
use steady_kafka_client::internal::lock;
use steady_kafka_client::simulation::{self, Address, Network, Stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

/// Far more than any process has reason to send at one instant.
const MAX_WRITES_AT_ONCE: u32 = 2000;

#[derive(Clone, Default)]
pub(super) struct Plug {
    /// While it is pulled, the tasks that wait for it.
    waiting: Arc<Mutex<Option<Vec<Waker>>>>,
    /// The time of the last write, and how many there have been at that time.
    writes: Arc<Mutex<Option<(Instant, u32)>>>,
}

impl Plug {
    pub(super) fn fit(&self, builder: ClientBuilder) -> ClientBuilder {
        simulation::wrap_network(builder, |inner| Behind(self.clone(), inner))
    }

    pub(super) fn pull(&self) {
        lock(&self.waiting).get_or_insert_default();
    }

    pub(super) fn restore(&self) {
        let waiting = lock(&self.waiting).take();
        waiting.into_iter().flatten().for_each(Waker::wake);
    }

    /// A paused clock never moves while a client asks again and again, so no deadline would end
    /// the run. Such a client is cut off, and the panic fails the run.
    fn count_write(&self) {
        let (now, mut writes) = (Instant::now(), lock(&self.writes));
        let before = writes.filter(|&(at, _)| at == now).map_or(0, |(_, n)| n);
        *writes = Some((now, before + 1));
        if before == MAX_WRITES_AT_ONCE {
            self.pull();
        }
        assert!(
            before != MAX_WRITES_AT_ONCE,
            "a client sends request after request while no time passes"
        );
    }

    fn poll_in(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = lock(&self.waiting);
        let Some(waiting) = &mut *state else {
            return Poll::Ready(());
        };
        // Always in the order of first arrival, whatever the addresses of the tasks.
        if !waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
            waiting.push(cx.waker().clone());
        }
        Poll::Pending
    }
}

struct Behind<T>(Plug, T);

impl Network for Behind<Arc<dyn Network>> {
    fn connect(&self, address: &Address) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let (plug, connecting) = (self.0.clone(), self.1.connect(address));
        Box::pin(async move {
            poll_fn(|cx| plug.poll_in(cx)).await;
            Ok(Box::new(Behind(plug, connecting.await?)) as Box<dyn Stream>)
        })
    }
}

impl AsyncRead for Behind<Box<dyn Stream>> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.0.poll_in(cx));
        Pin::new(&mut self.1).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Behind<Box<dyn Stream>> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.0.poll_in(cx));
        self.0.count_write();
        Pin::new(&mut self.1).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.1.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.1).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.1).poll_shutdown(cx)
    }
}
