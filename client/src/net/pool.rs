//! One owner's connections for one kind of traffic, at most one to each broker.
//!
//! A broker answers a connection's requests one at a time, so a long poll or a JoinGroup would
//! hold up whatever shared its socket. Each producer and consumer therefore has pools of its own.
//! A new connection inherits the throttle of the one that it replaces.
//!
//! A bootstrap address is often a leader's. A pool for records then takes the bootstrap connection for
//! itself, which saves a whole handshake, and the general pool opens another in the background.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use steady_kafka_protocol::BrokerId;
use tokio::time::Instant;

use super::connection::WeakConnection;
use super::throttle::{Throttle, ThrottleTracker};
use super::{Broker, Connection, Dialer};
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::health::Timings;
use crate::task::{inherit_gate, lock};

/// A connection that has been quiet for longer may have died without a word, so it is not reused.
const REUSE_WITHIN: Duration = Duration::from_secs(1);

/// What a pool's connections carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Metadata, look-ups and administration.
    General,
    /// Produce requests.
    Produce,
    /// Fetch requests.
    Fetch,
    /// Requests to a group or transaction coordinator.
    Coordinator,
}

type Dial = Shared<BoxFuture<'static, Result<Connection>>>;

/// One owner's connections, at most one to each broker. Clones share them.
#[derive(Clone, Debug)]
pub struct Pool {
    dialer: Arc<Dialer>,
    lane: Lane,
    timings: Timings,
    entries: Arc<Mutex<BTreeMap<BrokerId, PooledConnection>>>,
    /// The general pool, if this pool may take a bootstrap connection from it.
    general: Option<Box<Self>>,
    /// The throttles of the latest connection to each broker, kept after it has closed.
    throttles: Arc<Mutex<BTreeMap<BrokerId, ThrottleTracker>>>,
    /// The connections of all of the client's pools.
    opened: Arc<Mutex<Vec<WeakConnection>>>,
}

#[derive(Debug)]
struct PooledConnection {
    broker: Broker,
    dial: Dial,
    backoff: Backoff,
}

impl PooledConnection {
    fn open(&self) -> Option<&Connection> {
        let connection = self.dial.peek()?.as_ref().ok()?;
        (!connection.is_closed()).then_some(connection)
    }

    /// The connection, if it has just shown that it works.
    fn fresh(&self, now: Instant) -> Option<&Connection> {
        (self.open()).filter(|it| it.read_at().is_some_and(|at| now < at + REUSE_WITHIN))
    }

    /// Whether the connection is fresh, and only its pool has it or waits for it.
    fn is_reusable(&self, now: Instant) -> bool {
        self.fresh(now).is_some_and(|connection| {
            connection.throttle(now).is_none()
                && self.dial.strong_count() == Some(1)
                && connection.is_only_handle()
        })
    }
}

impl Pool {
    pub(crate) fn new(dialer: Arc<Dialer>, lane: Lane) -> Self {
        Self {
            dialer,
            lane,
            timings: Timings::default(),
            entries: Arc::default(),
            general: None,
            throttles: Arc::default(),
            opened: Arc::default(),
        }
    }

    /// An empty pool for another owner in the same client, whose requests are recorded in `timings`.
    pub(crate) fn sibling(&self, lane: Lane, timings: Timings) -> Self {
        Self {
            timings,
            opened: self.opened.clone(),
            ..Self::new(self.dialer.clone(), lane)
        }
    }

    /// A [`sibling`](Self::sibling) that may take this pool's bootstrap connections.
    pub(crate) fn reusing_sibling(&self, lane: Lane, timings: Timings) -> Self {
        Self {
            general: Some(Box::new(self.clone())),
            ..self.sibling(lane, timings)
        }
    }

    /// Closes the connections of this pool and of its siblings. Their owners open new ones.
    pub(crate) fn close_all(&self, reason: &Error) {
        let opened = std::mem::take(&mut *lock(&self.opened));
        (opened.iter().filter_map(WeakConnection::upgrade)).for_each(|it| it.close(reason.clone()));
    }

    /// The open connection to `broker`, or the result of one attempt to open it. Attempts are
    /// spaced by a back-off, which only a connection that delivered a reply resets.
    pub fn connect(&self, broker: &Broker) -> impl Future<Output = Result<Connection>> + use<> {
        let mut entries = lock(&self.entries);
        let Some(entry) = entries
            .get_mut(&broker.id)
            .filter(|s| s.broker.address == broker.address)
        else {
            let dial = (self.reuse(broker)).unwrap_or_else(|| self.dial(broker, Duration::ZERO));
            let backoff = Backoff::for_connecting(self.dialer.environment.seed());
            entries.insert(
                broker.id,
                PooledConnection {
                    broker: broker.clone(),
                    dial: dial.clone(),
                    backoff,
                },
            );
            return dial;
        };
        let delay = match entry.dial.peek() {
            None => return entry.dial.clone(),
            Some(Ok(connection)) if !connection.is_closed() => return entry.dial.clone(),
            Some(Ok(connection)) if connection.was_useful() => {
                entry.backoff.reset();
                Duration::ZERO
            }
            Some(_) => entry.backoff.next_delay(),
        };
        entry.dial = self.dial(broker, delay);
        entry.dial.clone()
    }

    /// The connection to `broker`, if one is open now.
    pub fn open(&self, broker: &Broker) -> Option<Connection> {
        let entries = lock(&self.entries);
        let connection = entries.get(&broker.id)?.open()?;
        (connection.broker().address == broker.address).then(|| connection.clone())
    }

    /// One of this pool's connections that has just answered, and is as wanted.
    pub(crate) fn find_fresh(&self, is_wanted: impl Fn(&Connection) -> bool) -> Option<Connection> {
        let (entries, now) = (lock(&self.entries), Instant::now());
        let mut fresh = entries.values().filter_map(|it| it.fresh(now));
        fresh.find(|it| is_wanted(it)).cloned()
    }

    /// Whether a connection of this pool or of a sibling is open now, and as wanted.
    pub(crate) fn has_open(&self, is_wanted: impl Fn(&Connection) -> bool) -> bool {
        let opened = lock(&self.opened);
        let mut alive = opened.iter().filter_map(WeakConnection::upgrade);
        alive.any(|it| !it.is_closed() && is_wanted(&it))
    }

    /// The throttle that `broker` has imposed, also while its connection is being replaced.
    pub fn throttle(&self, broker: BrokerId, now: Instant) -> Option<Throttle> {
        lock(&self.throttles).get(&broker)?.current(now)
    }

    /// The current throttles of all brokers.
    pub fn throttles(&self, now: Instant) -> Vec<Throttle> {
        let trackers = lock(&self.throttles);
        trackers.values().filter_map(|t| t.current(now)).collect()
    }

    /// Lets go of the connection to `broker`. It closes once nobody waits for a reply on it.
    pub fn forget(&self, broker: BrokerId) {
        lock(&self.entries).remove(&broker);
    }

    /// Takes a bootstrap connection to the address of `broker`, as a dial that has finished.
    fn reuse(&self, broker: &Broker) -> Option<Dial> {
        let now = Instant::now();
        let fits = |_: &_, it: &mut PooledConnection| {
            it.broker.address == broker.address && it.is_reusable(now)
        };
        let general = self.general.as_ref()?;
        let (_, taken) = (lock(&general.entries).extract_if(..BrokerId(0), fits)).next()?;
        let connection = self.dialer.reuse(taken.open()?, broker, self.lane);
        // Metadata must go on being refreshed, even if new logins are refused by the time it is due.
        tokio::spawn(inherit_gate(general.connect(&taken.broker).map(drop)));
        let dial = self.enter(broker.id, ready(Ok(connection)));
        dial.clone().now_or_never();
        Some(dial)
    }

    fn dial(&self, broker: &Broker, delay: Duration) -> Dial {
        let (dialer, broker, lane) = (self.dialer.clone(), broker.clone(), self.lane);
        self.enter(broker.id, async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            dialer.dial(&broker, lane).await
        })
    }

    /// Enters the connection that `attempt` gives in the pool's timings, throttles and list.
    fn enter(
        &self,
        broker: BrokerId,
        attempt: impl Future<Output = Result<Connection>> + Send + 'static,
    ) -> Dial {
        let (throttles, opened) = (self.throttles.clone(), self.opened.clone());
        let timings = self.timings.clone();
        let entered = attempt.map(move |dialed| {
            // If the broker cannot be reached, a quota is no longer what holds the client up.
            let mut throttles = lock(&throttles);
            let previous = throttles.remove(&broker);
            let connection = dialed?;
            connection.record_in(timings);
            if let Some(previous) = previous {
                connection.throttles().inherit(&previous);
            }
            throttles.insert(broker, connection.throttles().clone());
            let mut opened = lock(&opened);
            opened.retain(|it| !it.is_closed());
            opened.push(connection.downgrade());
            Ok(connection)
        });
        entered.boxed().shared()
    }
}
