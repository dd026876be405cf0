//! A request while it is being gathered from the partitions that are ready for one broker.

use super::topic::TopicSender;
use crate::producer::PartitionKey;
use crate::producer::partition::Attempt;
use crate::producer::request::{Part, Request};
use crate::producer::window::InFlightRequest;
use crate::producer::window::tuning::REQUEST_MAX;

/// A batch's header and its place in the request.
const BATCH_OVERHEAD: usize = 72;

/// It stays within its limits, except that its first batch may be of any size.
pub(super) struct Draft {
    request: Request,
    /// The partitions that have had their turn.
    visited: Vec<PartitionKey>,
    sealed: Option<PartitionKey>,
    size: usize,
    wire_size: usize,
}

impl Draft {
    pub(super) fn new(request: Request) -> Self {
        Self {
            request,
            visited: Vec::new(),
            sealed: None,
            size: 0,
            wire_size: 0,
        }
    }

    pub(super) fn request(&self) -> &Request {
        &self.request
    }

    /// Whether a partition's open batch has yet to be sealed for this request.
    pub(super) fn should_seal(&mut self, key: PartitionKey) -> bool {
        self.sealed.replace(key) != Some(key)
    }

    pub(super) fn visit(&mut self, key: PartitionKey) {
        self.visited.push(key);
    }

    /// Whether `size` bytes of records fit, if the request may have `wire_max` bytes on the wire.
    pub(super) fn fits(&self, topic: &TopicSender, size: usize, wire_max: usize) -> bool {
        let wire_size = self.wire_size + topic.wire_size(size) + BATCH_OVERHEAD;
        self.request.parts.is_empty() || (self.size + size <= REQUEST_MAX && wire_size <= wire_max)
    }

    pub(super) fn add(&mut self, key: PartitionKey, topic: &TopicSender, attempt: Attempt) {
        self.size += attempt.payload.size();
        self.wire_size += topic.wire_size(attempt.payload.size()) + BATCH_OVERHEAD;
        let part = Part::new(key, topic.name().clone(), attempt);
        self.request.parts.push(part);
    }

    /// The partitions that had their turn, and the request unless it is empty.
    pub(super) fn finish(self) -> (Vec<PartitionKey>, Option<(Request, InFlightRequest)>) {
        let mut request = self.request;
        request.parts.sort_unstable_by_key(|part| part.key);
        let parts = request.parts.iter();
        let in_flight = InFlightRequest {
            number: request.number,
            batches: parts.map(|p| (p.key, p.attempt.payload.size())).collect(),
            wire_bytes: self.wire_size,
        };
        let has_batches = !request.parts.is_empty();
        (self.visited, has_batches.then_some((request, in_flight)))
    }
}
