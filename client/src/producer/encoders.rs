//! Where requests are compressed: in place if that is quick, and otherwise on threads of their own.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;

use super::batch::Encoder;
use super::request::Request;
use super::shared::Shared;
use crate::error::{Annotate, Error, ErrorKind, Result};

/// More encoding than this would hold up the runtime's other tasks.
const OFFLOAD_AFTER: Duration = Duration::from_millis(1);
/// The most requests that are compressed at once.
const THREADS_MAX: usize = 4;

pub(super) struct Encoders {
    shared: Arc<Shared>,
    idle: Vec<Encoder>,
    /// Asked for once it matters, since that reads files.
    cores: Option<usize>,
}

impl Encoders {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: shared.clone(),
            idle: Vec::new(),
            cores: None,
        }
    }

    fn offloads(&self, effort: Duration) -> bool {
        effort >= OFFLOAD_AFTER && self.shared.cluster.environment().is_real()
    }

    /// How many requests that each take `effort` are best encoded together.
    pub(super) fn threads_for(&mut self, effort: Duration) -> usize {
        if !self.offloads(effort) {
            return 1;
        }
        let count = || std::thread::available_parallelism().map_or(1, usize::from);
        THREADS_MAX.min(*self.cores.get_or_insert_with(count))
    }

    /// Encodes requests that each take about `effort`, and keeps their order.
    pub(super) async fn encode(
        &mut self,
        mut requests: Vec<Request>,
        effort: Duration,
    ) -> Result<Vec<Request>> {
        if !self.offloads(effort) {
            let mut encoder = self.take();
            requests.iter_mut().for_each(|r| r.encode(&mut encoder));
            self.idle.push(encoder);
            return Ok(requests);
        }
        let work = requests.into_iter().map(|mut request| {
            let mut encoder = self.take();
            tokio::task::spawn_blocking(move || {
                request.encode(&mut encoder);
                (request, encoder)
            })
        });
        let done = try_join_all(work).await.map_err(|cause| {
            let message = format!("the producer could not compress a batch: {cause}");
            Error::new(ErrorKind::Closed, message).fatal()
        })?;
        let (requests, encoders): (_, Vec<_>) = done.into_iter().unzip();
        self.idle.extend(encoders);
        Ok(requests)
    }

    fn take(&mut self) -> Encoder {
        let fresh = || Encoder::new(self.shared.codec, self.shared.budget.clone());
        self.idle.pop().unwrap_or_else(fresh)
    }
}
