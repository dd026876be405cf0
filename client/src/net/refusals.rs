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

const PAUSE_MIN: Duration = Duration::from_secs(2);
const PAUSE_MAX: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Refusals(BTreeMap<Address, Refusal>);

#[derive(Debug)]
struct Refusal {
    error: Error,
    until: Instant,
    pauses: Backoff,
}

impl Refusals {
    pub(super) fn check(&self, address: &Address, now: Instant) -> Result<()> {
        match self.0.get(address) {
            Some(refusal) if now < refusal.until => Err(refusal.error.clone()),
            _ => Ok(()),
        }
    }

    /// Returns the pause that begins now. Attempts that were under way together count once.
    pub(super) fn handle_refusal(
        &mut self,
        address: &Address,
        error: &Error,
        seed: u64,
        now: Instant,
    ) -> Option<Duration> {
        self.check(address, now).ok()?;
        let earlier = self.0.remove(address).map(|refusal| refusal.pauses);
        let mut pauses = earlier.unwrap_or_else(|| Backoff::new(PAUSE_MIN, PAUSE_MAX, seed));
        let pause = pauses.next_delay();
        let refusal = Refusal {
            error: error.clone(),
            until: now + pause,
            pauses,
        };
        self.0.insert(address.clone(), refusal);
        Some(pause)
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
