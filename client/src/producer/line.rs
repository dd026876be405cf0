//! The way to one broker: its connection, the requests in flight, and the partitions that wait.
//!
//! Only a few seconds' worth of bytes are in flight, and partitions take turns, so a thin link is
//! shared and little is lost with a connection. Idle partitions are not listed and cost nothing.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::Key;
use super::guarantees::Dialect;
use crate::error::{Error, Result};
use crate::net::{Broker, Connection};

/// A broker takes a connection's requests one at a time, so more small ones would only queue there
/// when they could have grown here.
const SMALL_REQUESTS_IN_FLIGHT: usize = 8;
const SMALL_REQUEST: usize = 128 << 10;
/// A request that is cut off sooner says nothing about the link's rate.
const TELLING_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Line {
    pub(super) broker: Broker,
    connection: Option<(Connection, Dialect)>,
    dialing: bool,
    pub(super) asking_for_identity: bool,
    /// Why the last dial or request failed, until a request is answered.
    pub(super) failure: Option<Error>,
    /// Partitions that have records and room in their window.
    pub(super) waiting: VecDeque<Key>,
    /// When the first of them is to be sent.
    pub(super) due: Option<Instant>,
    /// Whether a caller waits for one of them, which need not linger while the line is free.
    pub(super) awaited: bool,
    flights: VecDeque<Flight>,
    bytes_in_flight: usize,
    small_in_flight: usize,
    turn: Option<Turn>,
    pub(super) last_stored: Option<Instant>,
}

/// A request in flight.
pub(super) struct Flight {
    pub(super) number: u64,
    /// In order, each with the size of its batch before compression.
    pub(super) batches: Vec<(Key, usize)>,
    pub(super) wire_bytes: usize,
}

/// The request that the broker is to answer next.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) began: Instant,
    /// How long its bytes may take to get there.
    pub(super) allowance: Duration,
}

impl Flight {
    fn is_small(&self) -> bool {
        self.batches.iter().map(|(_, size)| size).sum::<usize>() < SMALL_REQUEST
    }
}

impl Line {
    pub(super) fn new(broker: Broker) -> Self {
        Self {
            broker,
            connection: None,
            dialing: false,
            asking_for_identity: false,
            failure: None,
            waiting: VecDeque::new(),
            due: None,
            awaited: false,
            flights: VecDeque::new(),
            bytes_in_flight: 0,
            small_in_flight: 0,
            turn: None,
            last_stored: None,
        }
    }

    /// The connection, if it is open and leads to where the broker now is.
    pub(super) fn connection(&self) -> Option<&(Connection, Dialect)> {
        let usable = |c: &Connection| !c.is_closed() && c.broker().address == self.broker.address;
        self.connection
            .as_ref()
            .filter(|(connection, _)| usable(connection))
    }

    /// Whether to dial now. The old connection's requests end first, which keeps replies in order.
    pub(super) fn poll_dial(&mut self) -> bool {
        let dial =
            !self.dialing && self.is_wanted() && self.is_free() && self.connection().is_none();
        self.dialing |= dial;
        dial
    }

    pub(super) fn handle_dialed(&mut self, dialed: Result<Connection>) {
        self.dialing = false;
        match dialed.and_then(|connection| Ok((Dialect::of(&connection)?, connection))) {
            Ok((dialect, connection)) => self.connection = Some((connection, dialect)),
            Err(error) => (self.connection, self.failure) = (None, Some(error)),
        }
    }

    pub(super) fn is_wanted(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn is_free(&self) -> bool {
        self.flights.is_empty()
    }

    pub(super) fn is_unused(&self) -> bool {
        self.is_free() && !self.dialing && !self.asking_for_identity
    }

    /// When to gather the next request, unless that has to wait for a reply or a connection.
    pub(super) fn next_request(&self, now: Instant) -> Option<Instant> {
        let due = if self.awaited && self.is_free() {
            now
        } else {
            self.due?
        };
        let size = self.connection()?.0.link().upload_size();
        let has_room = self.bytes_in_flight < size + size / 2;
        (has_room && self.small_in_flight < SMALL_REQUESTS_IN_FLIGHT).then_some(due)
    }

    pub(super) fn turn(&self) -> Option<Turn> {
        self.turn
    }

    /// `timeout` is the request timeout.
    pub(super) fn handle_sent(&mut self, flight: Flight, timeout: Duration, now: Instant) {
        self.bytes_in_flight += flight.wire_bytes;
        self.small_in_flight += usize::from(flight.is_small());
        self.flights.push_back(flight);
        if self.turn.is_none() {
            self.next_turn(timeout, now);
        }
    }

    /// The connection has ended under the oldest request. If that was long on its way, the next is
    /// smaller, or none might ever cross between two cuts.
    pub(super) fn handle_cut(&self, now: Instant) {
        if let Some((head, (connection, _))) = self.flights.front().zip(self.connection.as_ref())
            && let Some(turn) = self.turn.filter(|turn| now >= turn.began + TELLING_WAIT)
        {
            connection
                .link()
                .request_timed_out(head.wire_bytes, now - turn.began);
        }
    }

    /// Takes the oldest request off the line.
    pub(super) fn handle_reply(&mut self, timeout: Duration, now: Instant) -> Option<Flight> {
        let flight = self.flights.pop_front()?;
        self.bytes_in_flight -= flight.wire_bytes;
        self.small_in_flight -= usize::from(flight.is_small());
        self.next_turn(timeout, now);
        Some(flight)
    }

    fn next_turn(&mut self, timeout: Duration, now: Instant) {
        self.turn =
            self.flights
                .front()
                .zip(self.connection.as_ref())
                .map(|(head, (connection, _))| Turn {
                    began: now,
                    allowance: connection.link().upload_allowance(head.wire_bytes, timeout),
                });
    }
}
