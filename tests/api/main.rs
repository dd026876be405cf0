//! What the library promises to the program around it: threads, streams, metrics, spans and TLS.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod log;
mod observing;
mod provider;
mod records;
mod telemetry;
mod threads;
