//! What the task of a connection tells its handles.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use tokio::time::Instant;

use super::Broker;
use crate::error::{Annotate, Error};
use crate::task::lock;

/// The counters of one connection and the reason why it ended. The first reason is final.
pub(super) struct ConnectionStatus {
    dialed: Broker,
    /// The broker that advertises the bootstrap address that was dialed, once the connection is reused.
    advertiser: OnceLock<Broker>,
    end: OnceLock<Error>,
    read_at: Mutex<Option<Instant>>,
    received: AtomicU64,
    delivered: AtomicU64,
}

impl ConnectionStatus {
    pub(super) fn new(broker: Broker) -> Self {
        Self {
            dialed: broker,
            advertiser: OnceLock::new(),
            end: OnceLock::new(),
            read_at: Mutex::default(),
            received: AtomicU64::new(0),
            delivered: AtomicU64::new(0),
        }
    }

    pub(super) fn broker(&self) -> &Broker {
        self.advertiser.get().unwrap_or(&self.dialed)
    }

    pub(super) fn set_advertiser(&self, broker: Broker) {
        let _ = self.advertiser.set(broker);
    }

    /// Adds the broker to an error.
    pub(super) fn locate(&self, error: Error) -> Error {
        error.context(self.broker()).with_broker(self.broker().id)
    }

    pub(super) fn end_with(&self, error: Error) -> Error {
        self.end.get_or_init(|| self.locate(error)).clone()
    }

    pub(super) fn end(&self) -> Option<&Error> {
        self.end.get()
    }

    /// `bytes` more have arrived, and `delivered` replies and batches have been handed on in all.
    pub(super) fn handle_read(&self, bytes: usize, delivered: u64, now: Instant) {
        *lock(&self.read_at) = Some(now);
        self.received.fetch_add(bytes as u64, Ordering::Relaxed);
        self.delivered.store(delivered, Ordering::Relaxed);
    }

    /// When bytes last arrived.
    pub(super) fn read_at(&self) -> Option<Instant> {
        *lock(&self.read_at)
    }

    pub(super) fn received(&self) -> u64 {
        self.received.load(Ordering::Relaxed)
    }

    pub(super) fn delivered(&self) -> u64 {
        self.delivered.load(Ordering::Relaxed)
    }
}
