//! One look at everything that is wrong, and whether it adds up to a stall.

use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Finding};
use steady_kafka_client::{ErrorKind, ProblemKind};
use tokio::time::Instant;

use crate::buffer::Stall;
use crate::settings::ConsumerSettings;

/// How long each kind of trouble may last before it is a problem. Most of it heals by itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    /// Requests that keep failing.
    pub(crate) failure: Duration,
    /// A request that gets no answer.
    pub(crate) silence: Duration,
    /// A partition that does not move.
    pub(crate) standstill: Duration,
    /// A record that is not settled.
    pub(crate) handler: Duration,
    pub(crate) stall: Duration,
}

impl Timeouts {
    pub(crate) fn new(settings: &ConsumerSettings) -> Self {
        let stall = settings.stall_timeout;
        let silence = stall.min(Duration::from_secs(10));
        Self {
            failure: stall.min(Duration::from_secs(5)),
            silence,
            // Later than the others, so that a known cause is named first.
            standstill: (stall / 2).max(silence + settings.fetch_max_wait + Duration::from_secs(2)),
            handler: settings.max_poll_interval,
            stall,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Report {
    pub(crate) findings: Vec<Finding>,
    /// The oldest finding that keeps the whole consumer from working.
    blocker: Option<Finding>,
}

impl Report {
    pub(crate) fn add(&mut self, finding: Finding, blocks_everything: bool) {
        if blocks_everything {
            self.block(finding.clone());
        }
        self.findings.push(finding);
    }

    pub(super) fn block(&mut self, finding: Finding) {
        if self
            .blocker
            .as_ref()
            .is_none_or(|known| finding.since < known.since)
        {
            self.blocker = Some(finding);
        }
    }

    /// The error for a consumer that has been unable to work for `timeout`.
    pub(crate) fn stall(&self, timeout: Duration, settlements: u64, now: Instant) -> Option<Stall> {
        let blocker = self
            .blocker
            .as_ref()
            .filter(|blocker| now >= blocker.since + timeout)?;
        let seconds = (now - blocker.since).as_secs();
        let error = blocker.cause.clone().context(format_args!(
            "the consumer has been unable to work for {seconds} s"
        ));
        let is_callers = matches!(
            blocker.kind,
            ProblemKind::HandlerStuck | ProblemKind::HeldRecords
        );
        Some(Stall {
            error: error.with_kind(ErrorKind::Stalled),
            settlements: is_callers.then_some(settlements),
        })
    }
}
