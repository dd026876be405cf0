//! A TCP relay in front of one broker: a link that can be slow, distant, stalled or cut.
//!
//! It has a thread of its own, so it keeps its pace however busy the test's runtime is. Like a
//! bloated router it accepts writes at once, however slowly it passes them on.

mod connection;
mod fault;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use self::fault::Rule;
pub use self::fault::{Fault, Held, Request};

/// A relay on a loopback port of its own. Every change also applies to what is under way.
pub struct Relay {
    port: u16,
    link: Arc<Link>,
    _stop: oneshot::Sender<()>,
}

#[derive(Default)]
struct Link {
    state: Mutex<State>,
    stalled: watch::Sender<bool>,
    /// Marked as changed to close every open connection.
    cut: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    up: Lane,
    down: Lane,
    delay: Duration,
    cut_after: Option<usize>,
    rules: Vec<Rule>,
    requests: Vec<Request>,
    replies: Option<Vec<(Request, Bytes)>>,
    connections: usize,
}

/// One direction, over all connections.
#[derive(Default)]
struct Lane {
    rate: Option<u64>,
    busy_until: Option<Instant>,
    bytes: u64,
}

impl Link {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Relay {
    /// Starts a relay to a port on loopback. TLS passes through it, but its requests are not seen.
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (stop, stopped) = oneshot::channel();
        let relay = Self {
            port: listener.local_addr().unwrap().port(),
            link: Arc::default(),
            _stop: stop,
        };
        let link = relay.link.clone();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            runtime.spawn(async move {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                loop {
                    if let Ok((client, _)) = listener.accept().await {
                        tokio::spawn(connection::serve(link.clone(), client, target));
                    }
                }
            });
            let _ = runtime.block_on(stopped);
        });
        relay
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Limits each direction to that many bytes a second, shared by all connections.
    pub fn set_rate(&self, bytes_per_second: Option<u64>) {
        self.set_rates(bytes_per_second, bytes_per_second);
    }

    /// [`set_rate`](Self::set_rate) for a link whose directions differ.
    pub fn set_rates(&self, to_broker: Option<u64>, from_broker: Option<u64>) {
        assert!(
            to_broker != Some(0) && from_broker != Some(0),
            "a rate of 0 is `stall`"
        );
        let mut state = self.link.state();
        (state.up.rate, state.down.rate) = (to_broker, from_broker);
    }

    /// Delays each direction, so a round trip grows by twice this.
    pub fn set_delay(&self, one_way: Duration) {
        self.link.state().delay = one_way;
    }

    /// Goes on accepting connections and bytes, and passes nothing on.
    pub fn stall(&self) {
        self.link.stalled.send_replace(true);
    }

    /// Ends a stall. What has queued up is delivered.
    pub fn resume(&self) {
        self.link.stalled.send_replace(false);
    }

    /// Closes every open connection now.
    pub fn cut(&self) {
        self.link.cut.send_replace(());
    }

    /// Closes each connection once it has carried that many bytes from the broker.
    pub fn cut_after(&self, bytes: Option<usize>) {
        self.link.state().cut_after = bytes;
    }

    /// Applies a fault to the next request with this API key.
    pub fn on_next(&self, key: i16, fault: Fault) {
        self.link.state().rules.push(Rule::Once(key, fault));
    }

    /// Lets `choose` pick a fault for every request from now on.
    pub fn on_each(&self, choose: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        self.link.state().rules.push(Rule::Each(Box::new(choose)));
    }

    /// Holds back the next request with this API key, and all behind it on its connection.
    pub fn hold_next(&self, key: i16) -> Held {
        let (held, gate) = Held::new();
        self.link.state().rules.push(Rule::Hold(key, gate));
        held
    }

    /// Makes the link perfect again and forgets every rule.
    pub fn heal(&self) {
        self.set_rate(None);
        self.set_delay(Duration::ZERO);
        self.cut_after(None);
        self.link.state().rules.clear();
        self.resume();
    }

    /// Every request that has reached the relay, in order.
    pub fn requests(&self) -> Vec<Request> {
        self.link.state().requests.clone()
    }

    /// Keeps every reply from now on.
    pub fn record_replies(&self) {
        self.link.state().replies.get_or_insert_default();
    }

    /// The replies that were kept, without their lengths, each with its request.
    pub fn replies(&self) -> Vec<(Request, Bytes)> {
        self.link.state().replies.clone().unwrap_or_default()
    }

    /// How many requests with this API key have reached the relay.
    pub fn count(&self, key: i16) -> usize {
        self.link
            .state()
            .requests
            .iter()
            .filter(|request| request.key == key)
            .count()
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.link.state().connections
    }

    /// The bytes passed on to the broker.
    pub fn bytes_up(&self) -> u64 {
        self.link.state().up.bytes
    }

    /// The bytes passed on to clients.
    pub fn bytes_down(&self) -> u64 {
        self.link.state().down.bytes
    }
}
