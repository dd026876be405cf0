//! Re-authentication (KIP-368): when requests may go out on a login that expires.
//!
//! A broker closes the connection if it reads anything but a new login after the old one has run
//! out, and it reads a request only once it has answered the one before. So a request is held if
//! it might be read too late, the login is renewed when nothing is in flight, and the held
//! requests follow in order. A broker accepts a renewal at any later time, so an idle connection,
//! or one in a long poll, renews only when its next request comes.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// Brokers refuse two renewals within a second.
const RENEWAL_GAP: Duration = Duration::from_millis(1100);

/// The requests of one connection that are not yet in its pipeline.
pub(super) struct Reauthenticator<R> {
    held: VecDeque<R>,
    state: LoginState,
}

#[derive(Clone, Copy)]
enum LoginState {
    Unlimited,
    Limited {
        renew_at: Instant,
        not_before: Instant,
        /// Each login carries at least one request, however short its life.
        is_unused: bool,
    },
    Renewing,
}

#[derive(Debug, PartialEq)]
pub(super) enum ReauthAction<R> {
    Send(R),
    Renew,
}

impl<R> Reauthenticator<R> {
    pub(super) fn new() -> Self {
        Self {
            held: VecDeque::new(),
            state: LoginState::Unlimited,
        }
    }

    pub(super) fn push(&mut self, request: R) {
        self.held.push_back(request);
    }

    /// A login has succeeded, and is to be renewed at `renew_at` if ever.
    pub(super) fn handle_login(&mut self, renew_at: Option<Instant>, now: Instant) {
        let was_renewal = matches!(self.state, LoginState::Renewing);
        self.state = renew_at.map_or(LoginState::Unlimited, |renew_at| LoginState::Limited {
            renew_at,
            not_before: if was_renewal { now + RENEWAL_GAP } else { now },
            is_unused: was_renewal,
        });
    }

    /// `backlog` says how long the requests in flight may take, and is `None` if there are none.
    /// `now` gives the earliest time at which the broker reads again, which a throttle can delay.
    pub(super) fn poll(
        &mut self,
        backlog: impl FnOnce() -> Option<Duration>,
        now: impl FnOnce() -> Instant,
    ) -> Option<ReauthAction<R>> {
        self.held.front()?;
        match &mut self.state {
            LoginState::Unlimited => {}
            LoginState::Renewing => return None,
            LoginState::Limited {
                renew_at,
                not_before,
                is_unused,
            } => {
                let (backlog, now) = (backlog(), now());
                if !std::mem::take(is_unused) && now + backlog.unwrap_or_default() >= *renew_at {
                    if backlog.is_some() || now < *not_before {
                        return None;
                    }
                    self.state = LoginState::Renewing;
                    return Some(ReauthAction::Renew);
                }
            }
        }
        self.held.pop_front().map(ReauthAction::Send)
    }

    /// When to poll again, if nothing is in flight and requests wait only for the time to pass.
    pub(super) fn next_timeout(&self) -> Option<Instant> {
        match self.state {
            LoginState::Limited { not_before, .. } if !self.held.is_empty() => Some(not_before),
            _ => None,
        }
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = R> {
        self.held.drain(..)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn lasting(seconds: u32, now: Instant) -> Reauthenticator<u32> {
        let mut reauth = Reauthenticator::new();
        reauth.handle_login(Some(now + seconds * SECOND), now);
        reauth
    }

    #[test]
    fn an_idle_connection_renews_before_its_next_request_and_no_sooner() {
        let start = Instant::now();
        let (mut reauth, later) = (lasting(10, start), start + 500 * SECOND);
        assert_eq!(reauth.poll(|| None, || later), None);
        assert_eq!(reauth.next_timeout(), None);
        reauth.push(1);
        assert_eq!(reauth.poll(|| None, || later), Some(ReauthAction::Renew));
        assert_eq!(reauth.poll(|| None, || later), None);
        reauth.handle_login(Some(later), later);
        assert_eq!(reauth.poll(|| None, || later), Some(ReauthAction::Send(1)));
    }

    #[test]
    fn a_request_is_not_put_behind_a_long_poll_that_may_outlast_the_login() {
        let now = Instant::now();
        let mut reauth = lasting(10, now);
        reauth.push(1);
        assert_eq!(reauth.poll(|| Some(300 * SECOND), || now), None);
        assert_eq!(
            reauth.poll(|| Some(SECOND), || now),
            Some(ReauthAction::Send(1))
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Against a model of the broker. Each request comes after a gap and is kept for a time.
        #[test]
        fn every_request_is_read_in_order_and_in_time(
            life in 1u64..5000,
            requests in prop::collection::vec((0u64..1500, 0u64..4000), 1..30),
        ) {
            let ms = Duration::from_millis;
            let mut now = Instant::now();
            let (mut expiry, mut busy_until, mut last_renewal) = (now + ms(life), now, None);
            let mut reauth = Reauthenticator::new();
            reauth.handle_login(Some(expiry), now);
            let mut arrivals: VecDeque<_> = (requests.iter().enumerate())
                .scan(now, |at, (number, (gap, _))| { *at += ms(*gap); Some((*at, number)) })
                .collect();
            let mut read = 0;
            while read < requests.len() {
                while let Some((_, number)) = arrivals.pop_front_if(|(at, _)| *at <= now) {
                    reauth.push(number);
                }
                let backlog = (busy_until > now).then(|| busy_until - now);
                match reauth.poll(|| backlog, || now) {
                    Some(ReauthAction::Send(number)) => {
                        prop_assert!(number == read && busy_until.max(now) < expiry);
                        busy_until = busy_until.max(now) + ms(requests[number].1);
                        read += 1;
                    }
                    Some(ReauthAction::Renew) => {
                        prop_assert_eq!(backlog, None);
                        prop_assert!(last_renewal.replace(now).is_none_or(|at| now - at > SECOND));
                        expiry = now + ms(life);
                        reauth.handle_login(Some(expiry), now);
                    }
                    None => {
                        let own = backlog.map_or(reauth.next_timeout(), |_| Some(busy_until));
                        let next = own.into_iter().chain(arrivals.front().map(|(at, _)| *at)).min();
                        prop_assert!(next > Some(now), "stuck");
                        now = next.unwrap();
                    }
                }
            }
        }
    }
}
