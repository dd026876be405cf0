//! One owner's connections for one kind of traffic, at most one to each broker.
//!
//! A broker answers a connection's requests one at a time, so a long poll or a JoinGroup would
//! hold up whatever shared its socket. Each producer and consumer therefore has pools of its own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use steady_kafka_protocol::BrokerId;

use super::{Broker, Connection, Dialer};
use crate::backoff::Backoff;
use crate::error::Result;
use crate::task::lock;

const REDIAL_MIN: Duration = Duration::from_millis(50);
const REDIAL_MAX: Duration = Duration::from_secs(2);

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

/// See the module's documentation. Clones share the connections.
#[derive(Clone, Debug)]
pub struct Pool {
    dialer: Arc<Dialer>,
    lane: Lane,
    slots: Arc<Mutex<BTreeMap<BrokerId, Slot>>>,
}

#[derive(Debug)]
struct Slot {
    broker: Broker,
    dial: Dial,
    backoff: Backoff,
}

impl Pool {
    pub(crate) fn new(dialer: Arc<Dialer>, lane: Lane) -> Self {
        Self {
            dialer,
            lane,
            slots: Arc::default(),
        }
    }

    /// The open connection to `broker`, or the result of one attempt to open it. Attempts are
    /// spaced by a back-off, which only a connection that was of use resets.
    pub fn connect(&self, broker: &Broker) -> impl Future<Output = Result<Connection>> + use<> {
        let mut slots = lock(&self.slots);
        let Some(slot) = slots
            .get_mut(&broker.id)
            .filter(|s| s.broker.address == broker.address)
        else {
            let dial = self.dial(broker, Duration::ZERO);
            let backoff = Backoff::new(REDIAL_MIN, REDIAL_MAX, self.dialer.environment.seed());
            slots.insert(
                broker.id,
                Slot {
                    broker: broker.clone(),
                    dial: dial.clone(),
                    backoff,
                },
            );
            return dial;
        };
        let delay = match slot.dial.peek() {
            None => return slot.dial.clone(),
            Some(Ok(connection)) if !connection.is_closed() => return slot.dial.clone(),
            Some(Ok(connection)) if connection.was_useful() => {
                slot.backoff.reset();
                Duration::ZERO
            }
            Some(_) => slot.backoff.next_delay(),
        };
        slot.dial = self.dial(broker, delay);
        slot.dial.clone()
    }

    /// The connection to `broker`, if one is open now.
    pub fn open(&self, broker: &Broker) -> Option<Connection> {
        let slots = lock(&self.slots);
        let connection = slots.get(&broker.id)?.dial.peek()?.as_ref().ok()?;
        let usable = !connection.is_closed() && connection.broker().address == broker.address;
        usable.then(|| connection.clone())
    }

    /// Lets go of the connection to `broker`. It closes once nobody waits for a reply on it.
    pub fn forget(&self, broker: BrokerId) {
        lock(&self.slots).remove(&broker);
    }

    fn dial(&self, broker: &Broker, delay: Duration) -> Dial {
        let (dialer, broker, lane) = (self.dialer.clone(), broker.clone(), self.lane);
        let attempt = async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            dialer.dial(&broker, lane).await
        };
        attempt.boxed().shared()
    }
}
