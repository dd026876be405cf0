//! What the task of a connection tells its handles.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Broker;
use crate::error::{Annotate, Error};

/// The counters of one connection and the reason why it ended. The first reason is final.
pub(super) struct ConnectionStatus {
    broker: Broker,
    end: OnceLock<Error>,
    received: AtomicU64,
    delivered: AtomicU64,
}

impl ConnectionStatus {
    pub(super) fn new(broker: Broker) -> Self {
        Self {
            broker,
            end: OnceLock::new(),
            received: AtomicU64::new(0),
            delivered: AtomicU64::new(0),
        }
    }

    pub(super) fn broker(&self) -> &Broker {
        &self.broker
    }

    /// Adds the broker to an error.
    pub(super) fn locate(&self, error: Error) -> Error {
        error.context(&self.broker).with_broker(self.broker.id)
    }

    pub(super) fn end_with(&self, error: Error) -> Error {
        self.end.get_or_init(|| self.locate(error)).clone()
    }

    pub(super) fn end(&self) -> Option<&Error> {
        self.end.get()
    }

    /// `bytes` more have arrived, and `delivered` replies and batches have been handed on in all.
    pub(super) fn handle_read(&self, bytes: usize, delivered: u64) {
        self.received.fetch_add(bytes as u64, Ordering::Relaxed);
        self.delivered.store(delivered, Ordering::Relaxed);
    }

    pub(super) fn received(&self) -> u64 {
        self.received.load(Ordering::Relaxed)
    }

    pub(super) fn delivered(&self) -> u64 {
        self.delivered.load(Ordering::Relaxed)
    }
}
