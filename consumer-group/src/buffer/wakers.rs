//! Who is to be woken once the consumer's lock is released.

use std::task::Waker;

#[derive(Default)]
pub(crate) struct Wakers {
    /// The receiver, if it has asked for a record and found none.
    waiting: Option<Waker>,
    due: Wakeups,
}

#[derive(Default)]
pub(super) struct Wakeups {
    pub(super) receiver: Option<Waker>,
    pub(super) driver: bool,
    /// Whoever waits for a revocation, a pause, a seek or the consumer's end.
    pub(super) watchers: bool,
}

impl Wakers {
    #[inline]
    pub(super) fn wake_receiver(&mut self) {
        if let Some(waker) = self.waiting.take() {
            self.due.receiver = Some(waker);
        }
    }

    pub(crate) fn wake_driver(&mut self) {
        self.due.driver = true;
    }

    pub(crate) fn wake_watchers(&mut self) {
        self.due.watchers = true;
    }

    pub(super) fn wake_all(&mut self) {
        self.wake_receiver();
        (self.due.driver, self.due.watchers) = (true, true);
    }

    pub(super) fn park_receiver(&mut self, waker: &Waker) {
        self.waiting = Some(waker.clone());
    }

    /// Whether the receiver has asked for a record and found none.
    pub(crate) fn is_receiver_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    #[inline]
    pub(super) fn take_due(&mut self) -> Option<Wakeups> {
        let due = &self.due;
        (due.driver | due.watchers | due.receiver.is_some()).then(|| std::mem::take(&mut self.due))
    }
}
