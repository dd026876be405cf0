//! Which brokers have refused this client's login, and when each may be asked again.
//!
//! Wrong passwords load a broker and can lock an account. So after a refusal all of a client's
//! attempts on that address fail at once, with the same error, for a time that grows.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Address;
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::retry::RetryState;

const BACKOFF_MIN: Duration = Duration::from_secs(2);
const BACKOFF_MAX: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Refusals(BTreeMap<Address, RetryState>);

impl Refusals {
    pub(super) fn check(&self, address: &Address, now: Instant) -> Result<()> {
        let backing_off = self.0.get(address).filter(|retry| !retry.is_due(now));
        backing_off
            .and_then(RetryState::error)
            .cloned()
            .map_or(Ok(()), Err)
    }

    /// Returns the back-off that begins now. Attempts that were under way together count once.
    pub(super) fn handle_refusal(
        &mut self,
        address: &Address,
        error: &Error,
        seed: u64,
        now: Instant,
    ) -> Option<Duration> {
        self.check(address, now).ok()?;
        let first = || RetryState::with_backoff(Backoff::new(BACKOFF_MIN, BACKOFF_MAX, seed));
        let retry = self.0.entry(address.clone()).or_insert_with(first);
        retry.fail(error.clone(), now);
        Some(retry.remaining(now))
    }

    pub(super) fn handle_success(&mut self, address: &Address) {
        self.0.remove(address);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusing_broker_is_asked_about_once_a_minute_and_others_as_usual() {
        let addresses = Address::parse_list("a:1,b:1").unwrap();
        let (mut refusals, start) = (Refusals::default(), Instant::now());
        let (error, mut attempts) = (crate::sasl::failure("wrong password"), 0);
        for now in (0..3600).map(|second| start + Duration::from_secs(second)) {
            if refusals.check(&addresses[0], now).is_ok() {
                assert!(
                    refusals
                        .handle_refusal(&addresses[0], &error, 1, now)
                        .is_some()
                );
                assert!(
                    refusals
                        .handle_refusal(&addresses[0], &error, 1, now)
                        .is_none()
                );
                attempts += 1;
            }
            assert!(refusals.check(&addresses[1], now).is_ok());
        }
        assert!((60..90).contains(&attempts), "{attempts}");
        refusals.handle_success(&addresses[0]);
        assert!(refusals.check(&addresses[0], start).is_ok());
    }
}
