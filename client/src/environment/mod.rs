//! Everything that the client takes from the outside world, apart from tokio's clock.
//!
//! With all of it replaced, the production code runs repeatably on paused time.

mod tcp;

use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fmt, io};

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) use tcp::TcpNetwork;

use crate::address::Address;
use crate::task::lock;

/// A byte stream to a broker.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// Opens streams to brokers.
pub trait Network: Send + Sync + 'static {
    /// Resolves `address` afresh and connects to it.
    fn connect(&self, address: &Address) -> BoxFuture<'static, io::Result<Box<dyn Stream>>>;
}

/// The network, the wall clock and the source of randomness.
#[derive(Clone)]
pub struct Environment {
    pub(crate) network: Arc<dyn Network>,
    wall_clock: Arc<dyn Fn() -> i64 + Send + Sync>,
    rng: Arc<Mutex<fastrand::Rng>>,
    is_real: bool,
    /// Whether the network looks names up in the system's resolver.
    pub(crate) uses_resolver: bool,
}

impl Environment {
    /// `wall_clock` gives milliseconds since the Unix epoch.
    pub fn new(
        network: impl Network,
        wall_clock: impl Fn() -> i64 + Send + Sync + 'static,
        seed: u64,
    ) -> Self {
        Self {
            network: Arc::new(network),
            wall_clock: Arc::new(wall_clock),
            rng: Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))),
            is_real: false,
            uses_resolver: false,
        }
    }

    /// Milliseconds since the Unix epoch.
    #[inline]
    pub fn now_millis(&self) -> i64 {
        (self.wall_clock)()
    }

    /// Whether to use other threads and the coarse clock, which no simulation could repeat.
    pub fn is_real(&self) -> bool {
        self.is_real
    }

    /// A number that changes every few milliseconds, where there is one that is cheap to read.
    #[inline(always)]
    pub(crate) fn tick(&self) -> Option<i64> {
        #[cfg(target_os = "linux")]
        if self.is_real {
            let time = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
            return Some((time.tv_sec << 30).wrapping_add(time.tv_nsec));
        }
        None
    }

    /// A fresh random number, to seed one component. Not for secrets.
    pub fn seed(&self) -> u64 {
        lock(&self.rng).u64(..)
    }
}

impl Default for Environment {
    fn default() -> Self {
        let wall_clock = || {
            let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
            since_epoch.map_or(0, |time| time.as_millis() as i64)
        };
        // fastrand seeds itself from the time and thread id alone, which processes can share.
        let seed = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
        Self {
            is_real: true,
            uses_resolver: true,
            ..Self::new(TcpNetwork, wall_clock, seed)
        }
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").finish_non_exhaustive()
    }
}
