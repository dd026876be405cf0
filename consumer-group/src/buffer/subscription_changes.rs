//! Changes of a member's subscription, on their way from a handle to the driver.

use std::collections::BTreeMap;
use std::sync::Arc;

use steady_kafka_client::Result;
use steady_kafka_client::internal::Interest;
use tokio::sync::oneshot;

use super::Shared;

#[derive(Debug)]
pub(crate) enum SubscriptionChange {
    /// Topics that are known to exist, each with what keeps it in the view.
    Add {
        topics: BTreeMap<Arc<str>, Interest>,
        /// Whether they start at their beginning, whatever the member's own start is.
        from_earliest: bool,
    },
    Remove(Arc<str>),
}

#[derive(Debug, Default)]
pub(crate) struct SubscriptionChanges {
    pub(crate) queue: Vec<(SubscriptionChange, oneshot::Sender<Result<()>>)>,
    expected: usize,
}

impl SubscriptionChanges {
    /// Whether a caller is still checking the topics that it will add.
    pub(crate) fn is_expected(&self) -> bool {
        self.expected > 0
    }
}

/// Tells the driver that a change is on its way, for as long as it lives.
pub(crate) struct ExpectedChange<'a>(&'a Shared);

impl<'a> ExpectedChange<'a> {
    pub(crate) fn new(shared: &'a Shared) -> Self {
        shared.with(|state| state.group.changes.expected += 1);
        Self(shared)
    }
}

impl Drop for ExpectedChange<'_> {
    fn drop(&mut self) {
        self.0.with(|state| {
            state.group.changes.expected -= 1;
            state.buffer.wakers.wake_driver();
        });
    }
}
