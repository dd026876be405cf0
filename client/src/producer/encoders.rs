//! Where requests are compressed: in place if that is quick, and otherwise on tokio's blocking pool.

use std::time::Duration;

use futures::future::{BoxFuture, ready};
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use steady_kafka_protocol::compression::Codec;
use tokio::task::JoinError;

use super::batch::Encoder;
use super::request::Request;
use crate::error::{Annotate, Error, ErrorKind, Result};

/// After this much encoding the connection gets its turn, while the bytes are still in the cache.
const YIELD_AFTER: Duration = Duration::from_micros(10);
/// More encoding than this would hold up the runtime's other tasks.
const OFFLOAD_AFTER: Duration = Duration::from_millis(1);
/// The most requests that are compressed at once.
const THREADS_MAX: usize = 4;

/// A request that is encoded, with the encoder that it took to another thread.
type Finished = Result<(Request, Option<Encoder>), JoinError>;

/// Requests come out in the order in which they went in.
pub(super) struct Encoders {
    codec: Codec,
    level: Option<i32>,
    /// False in a simulation, which no other thread could repeat.
    may_offload: bool,
    idle: Vec<Encoder>,
    running: FuturesOrdered<BoxFuture<'static, Finished>>,
    should_yield: bool,
}

impl Encoders {
    pub(super) fn new(codec: Codec, level: Option<i32>, may_offload: bool) -> Self {
        Self {
            codec,
            level,
            may_offload,
            idle: Vec::new(),
            running: FuturesOrdered::new(),
            should_yield: false,
        }
    }

    /// How many requests are best encoded at once.
    pub(super) fn threads(&self) -> usize {
        // Asking for the number of cores reads files.
        let cores = (self.codec != Codec::None).then(std::thread::available_parallelism);
        THREADS_MAX.min(cores.and_then(Result::ok).map_or(1, usize::from))
    }

    /// Returns the request if it is ready at once. Otherwise [`next`](Self::next) will.
    pub(super) fn encode(&mut self, mut request: Request) -> Option<Request> {
        let effort = request.effort(self.codec) * slowdown(self.level);
        let mut encoder =
            (self.idle.pop()).unwrap_or_else(|| Encoder::new(self.codec).at_level(self.level));
        if effort >= OFFLOAD_AFTER && self.may_offload {
            let work = tokio::task::spawn_blocking(move || {
                request.encode(&mut encoder);
                (request, Some(encoder))
            });
            self.running.push_back(work.boxed());
            return None;
        }
        request.encode(&mut encoder);
        self.idle.push(encoder);
        self.should_yield |= effort >= YIELD_AFTER;
        if self.running.is_empty() {
            return Some(request);
        }
        self.running.push_back(ready(Ok((request, None))).boxed());
        None
    }

    /// The next request to be finished, or `None` if there is none. Cancelling loses nothing.
    pub(super) async fn next(&mut self) -> Option<Result<Request>> {
        let finished = self.running.next().await?.map_err(|cause| {
            let message = format!("the producer could not compress a batch: {cause}");
            Error::new(ErrorKind::Closed, message).fatal()
        });
        Some(finished.map(|(request, encoder)| {
            self.idle.extend(encoder);
            request
        }))
    }

    /// Lets other tasks run, if a request has just taken a while to encode in place.
    pub(super) async fn give_way(&mut self) {
        if std::mem::take(&mut self.should_yield) {
            tokio::task::yield_now().await;
        }
    }
}

/// Roughly how many times longer than the default a level takes, at the most.
fn slowdown(level: Option<i32>) -> u32 {
    match level {
        None | Some(..=3) => 1,
        Some(4..=6) => 3,
        Some(7..=12) => 12,
        Some(13..) => 150,
    }
}
