//! When one worker makes call after call, and no other is started.
//!
//! A task for each call costs several times as much as the rest of a record's way, and more still
//! across threads. So calls that are quicker than that are made in one task. The streak ends at the
//! first call that fails or waits. Calls that block their thread hold up others for at most two checks.

use std::time::Duration;

use tokio::time::Instant;

/// A task's first call may take this long, since nothing of it is in the processor's cache.
pub(super) const QUICK_FIRST_CALL: Duration = Duration::from_micros(5);
/// Calls that take longer on average are done sooner by several threads.
pub(super) const QUICK_CALL: Duration = Duration::from_micros(2);
/// How many quick calls in a row begin a streak. It lasts while as many are made between two checks.
const BEGINS_AFTER: u32 = 16;
/// Calls that block their thread are noticed after one or two of these.
const CHECK_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StreakId(u64);

/// There is a time for the next check exactly while a streak lasts.
#[derive(Default)]
pub(super) struct Streak {
    quick_calls: u32,
    begun: u64,
    check_at: Option<Instant>,
    /// How many calls its worker has asked for since the last check.
    recent_calls: u32,
}

impl Streak {
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.check_at
    }

    pub(super) fn is_on(&self) -> bool {
        self.check_at.is_some()
    }

    #[inline(always)]
    fn is(&self, id: StreakId) -> bool {
        self.is_on() && id.0 == self.begun
    }

    /// Whether the worker of that streak, whose call has returned, may make another.
    #[inline(always)]
    pub(super) fn go_on(&mut self, id: StreakId) -> bool {
        let lasts = self.is(id);
        self.recent_calls = self.recent_calls.saturating_add(lasts.into());
        lasts
    }

    /// A worker has ended, with the streak that it was given.
    pub(super) fn handle_end(&mut self, streak: Option<StreakId>, was_quick: bool) {
        match streak {
            Some(id) => self.end(id),
            None if was_quick => self.quick_calls = self.quick_calls.saturating_add(1),
            None => self.quick_calls = 0,
        }
    }

    /// The streak for a worker that is about to start, if one is due.
    pub(super) fn try_begin(&mut self) -> Option<StreakId> {
        (self.quick_calls >= BEGINS_AFTER).then(|| {
            self.begun += 1;
            (self.check_at, self.recent_calls) = (Some(Instant::now() + CHECK_INTERVAL), 0);
            StreakId(self.begun)
        })
    }

    pub(super) fn end(&mut self, id: StreakId) {
        if self.is(id) {
            (self.check_at, self.quick_calls) = (None, 0);
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        if self.check_at.is_some_and(|at| at <= now) {
            match std::mem::take(&mut self.recent_calls) >= BEGINS_AFTER {
                true => self.check_at = Some(now + CHECK_INTERVAL),
                false => self.end(StreakId(self.begun)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin(streak: &mut Streak) -> StreakId {
        for _ in 0..BEGINS_AFTER {
            assert_eq!(streak.try_begin(), None);
            streak.handle_end(None, true);
        }
        streak.try_begin().unwrap()
    }

    #[test]
    fn a_slow_call_begins_the_count_again() {
        let mut streak = Streak::default();
        (1..BEGINS_AFTER).for_each(|_| streak.handle_end(None, true));
        streak.handle_end(None, false);
        begin(&mut streak);
    }

    #[test]
    fn a_streak_that_finishes_few_calls_is_ended_and_its_worker_cannot_end_the_next() {
        let mut streak = Streak::default();
        let stuck = begin(&mut streak);
        assert!((0..BEGINS_AFTER).all(|_| streak.go_on(stuck)));
        streak.handle_timeout(streak.poll_timeout().unwrap());
        assert!((1..BEGINS_AFTER).all(|_| streak.go_on(stuck)));
        // The end of a call that began before the streak says nothing of it.
        streak.handle_end(None, true);
        streak.handle_timeout(streak.poll_timeout().unwrap());
        assert!(!streak.is_on());
        let next = begin(&mut streak);
        streak.handle_end(Some(stuck), false);
        assert!(streak.is(next) && !streak.go_on(stuck));
        streak.handle_timeout(streak.poll_timeout().unwrap());
        assert!(!streak.is_on());
    }
}
