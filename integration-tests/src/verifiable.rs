//! The verifiable producer and consumer of Apache's system tests, which report in JSON lines.

use std::ffi::OsString;

use crate::{Peer, Version, java};

impl Peer {
    /// Starts Apache's `VerifiableProducer` or `VerifiableConsumer`.
    pub async fn apache_verifiable(version: Version, class: &str, flags: &str) -> Self {
        let mut line = java::command_line(version, "WARN").await;
        line.push(format!("org.apache.kafka.tools.{class}").into());
        line.extend(flags.split_whitespace().map(OsString::from));
        Self::spawn(&line)
    }

    /// Starts this package's `verifiable` program, whose path only a test knows.
    pub fn steady_verifiable(program: &str, role: &str, flags: &str) -> Self {
        let words = [program, role].into_iter().chain(flags.split_whitespace());
        Self::spawn(&Vec::from_iter(words.map(OsString::from)))
    }
}
