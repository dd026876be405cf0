//! The task that owns one socket, and moves bytes and time for its [`Pipeline`].

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use bytes::BufMut;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep};

use super::connection::Status;
use super::pipeline::{Outgoing, Pipeline};
use super::segments::Segments;
use crate::environment::Stream;
use crate::error::{Error, ErrorKind, Result};

const MAX_SLICES: usize = 64;
/// After reading this much the task lets the consumer at it, while it is still in the cache.
const READ_BEFORE_YIELD: usize = 256 << 10;

pub(super) struct Driver {
    stream: Box<dyn Stream>,
    requests: mpsc::UnboundedReceiver<Outgoing>,
    pipeline: Pipeline,
    segments: Segments,
    timer: Pin<Box<Sleep>>,
    status: Arc<Status>,
}

impl Driver {
    pub(super) fn new(
        stream: Box<dyn Stream>,
        requests: mpsc::UnboundedReceiver<Outgoing>,
        pipeline: Pipeline,
        status: Arc<Status>,
    ) -> Self {
        let timer = Box::pin(tokio::time::sleep_until(Instant::now()));
        Self {
            stream,
            requests,
            pipeline,
            segments: Segments::default(),
            timer,
            status,
        }
    }

    /// Runs until the connection fails or its last handle is dropped.
    pub(super) async fn run(mut self) {
        let error = loop {
            match poll_fn(|cx| self.poll(cx)).await {
                Ok(()) => tokio::task::yield_now().await,
                Err(error) => break self.status.end_with(error),
            }
        };
        tracing::debug!(target: "steady_kafka::net", event = "disconnected", "{error}");
        self.pipeline.fail(&error);
        self.requests.close();
        while let Ok(request) = self.requests.try_recv() {
            request.recipient.fail(error.clone(), false);
        }
    }

    /// Ready when the connection has failed, or should give other tasks a turn.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut read = 0;
        while read < READ_BEFORE_YIELD {
            self.accept_requests(cx)?;
            if let Poll::Ready(Err(error)) = self.poll_write(cx) {
                return Poll::Ready(Err(broken(error)));
            }
            // The clock is consulted last, so a process that was frozen first reads what arrived.
            match self.poll_read(cx)? {
                Poll::Ready(bytes) => read += bytes,
                Poll::Pending => ready!(self.poll_timer(cx))?,
            }
        }
        Poll::Ready(Ok(()))
    }

    fn accept_requests(&mut self, cx: &mut Context<'_>) -> Result<()> {
        while let Poll::Ready(request) = self.requests.poll_recv(cx) {
            let unused = || Error::new(ErrorKind::Closed, "the connection is no longer needed");
            self.pipeline
                .push(request.ok_or_else(unused)?, Instant::now());
        }
        Ok(())
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            let mut slices = [IoSlice::new(&[]); MAX_SLICES];
            let filled = slices.iter_mut().zip(self.pipeline.unwritten());
            let count = filled
                .map(|(slice, chunk)| *slice = IoSlice::new(chunk))
                .count();
            let stream = Pin::new(&mut self.stream);
            if count == 0 {
                return stream.poll_flush(cx);
            }
            match ready!(stream.poll_write_vectored(cx, &slices[..count]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                bytes => self.pipeline.handle_written(bytes, Instant::now()),
            }
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<usize>> {
        let (needed, remaining) = self.pipeline.needs();
        let limit = self.segments.prepare(needed, remaining);
        let mut room = (&mut self.segments.buffer).limit(limit);
        let bytes = ready!(pin!(self.stream.read_buf(&mut room)).poll(cx)).map_err(broken)?;
        if bytes == 0 {
            return Poll::Ready(Err(Error::new(
                ErrorKind::Network,
                "it closed the connection",
            )));
        }
        let parsed = self
            .pipeline
            .handle_read(&mut self.segments.buffer, bytes, Instant::now());
        self.status
            .received
            .fetch_add(bytes as u64, Ordering::Relaxed);
        self.status
            .yielded
            .store(self.pipeline.yielded, Ordering::Relaxed);
        Poll::Ready(parsed.map(|()| bytes))
    }

    fn poll_timer(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Some(due) = self.pipeline.next_timeout() else {
            return Poll::Pending;
        };
        // A deadline moves with every read. The timer only has to fire no later than it.
        if self.timer.is_elapsed() || due < self.timer.deadline() {
            self.pipeline.handle_timeout(Instant::now())?;
            self.timer
                .as_mut()
                .reset(self.pipeline.next_timeout().unwrap_or(due));
            return Poll::Ready(Ok(()));
        }
        self.timer.as_mut().poll(cx).map(Ok)
    }
}

fn broken(error: io::Error) -> Error {
    Error::new(ErrorKind::Network, format!("the connection broke: {error}"))
}
