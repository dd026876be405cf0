//! A place for at most one operation under way.

use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;

/// Cancelling drops the future, so a stale result can never arrive.
pub(crate) struct Pending<T>(Option<BoxFuture<'static, T>>);

impl<T> Default for Pending<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Pending<T> {
    pub(crate) fn start(&mut self, work: impl Future<Output = T> + Send + 'static) {
        self.0 = Some(Box::pin(work));
    }

    pub(crate) fn cancel(&mut self) {
        self.0 = None;
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.0.is_none()
    }

    /// Pending for ever while idle.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<T> {
        let Some(work) = &mut self.0 else {
            return Poll::Pending;
        };
        let result = ready!(work.as_mut().poll(cx));
        self.0 = None;
        Poll::Ready(result)
    }
}
