//! Every integration test, in one binary so that it links once and shares its brokers.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod assignor;
mod consuming;
mod embedded;
mod irregular_batches;
mod oracle;
mod portable;
mod real;
mod sharing;
