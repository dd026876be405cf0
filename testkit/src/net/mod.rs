//! Moves bytes and time between clients and the [`Model`]. The only async code is here.

mod driver;
mod loopback;
mod memory;

use std::fmt;
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use steady_kafka_client::internal::lock;
use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) use self::loopback::Loopback;
pub(crate) use self::memory::MemoryNetwork;
use crate::model::Model;

/// The model, and the signals that tell connections to look at it again.
pub(crate) struct Shared {
    model: Mutex<Model>,
    pub(crate) clock: Clock,
    /// Something happened that a waiting request may care about.
    changed: Notify,
    /// A link or a broker's life changed.
    rewired: Notify,
}

impl Shared {
    pub(crate) fn new(model: Model, clock: Clock) -> Self {
        Self {
            model: Mutex::new(model),
            clock,
            changed: Notify::new(),
            rewired: Notify::new(),
        }
    }

    /// Runs `f` on the model as it is now, waking nobody.
    pub(crate) fn look<T>(&self, f: impl FnOnce(&mut Model) -> T) -> T {
        let mut model = lock(&self.model);
        model.advance(self.clock.now());
        f(&mut model)
    }

    /// [`look`](Self::look) for a change that may complete a waiting request.
    pub(crate) fn change<T>(&self, f: impl FnOnce(&mut Model) -> T) -> T {
        let result = self.look(f);
        self.changed.notify_waiters();
        result
    }

    /// [`change`](Self::change) for one that may also stall, free or close connections.
    pub(crate) fn rewire<T>(&self, f: impl FnOnce(&mut Model) -> T) -> T {
        let result = self.change(f);
        self.rewired.notify_waiters();
        result
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Tokio's clock, or the real one for a cluster that has a thread of its own.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    real: bool,
    started: Instant,
    started_unix_millis: i64,
}

impl Clock {
    pub(crate) fn start(real: bool) -> Self {
        let since_epoch = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let mut clock = Self {
            real,
            started: Instant::now(),
            started_unix_millis: since_epoch.as_millis() as i64,
        };
        clock.started = clock.now();
        clock
    }

    pub(crate) fn now(self) -> Instant {
        if self.real {
            std::time::Instant::now().into()
        } else {
            Instant::now()
        }
    }

    /// A wall clock that keeps pace with paused time.
    pub(crate) fn unix_millis(self) -> i64 {
        self.started_unix_millis + (self.now() - self.started).as_millis() as i64
    }
}
