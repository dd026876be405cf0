//! Requests that are larger than every service takes, which only a large record or a raised
//! `max.request.size` can cause.
//!
//! A broker gives no error for a request over its limit. It reads the length and closes the
//! connection. So nothing is sent behind a request of a size that the broker has never answered, and
//! a few quick hang-ups in a row fail it. Otherwise it would hold up every record behind it until the
//! delivery timeout, and then take them with it.

use super::tuning::{HANG_UPS_BEFORE_REFUSAL, REQUEST_MAX};

/// A request is measured here by its batches, so this leaves room for its headers, ids and topic name.
const SURELY_TAKEN: usize = REQUEST_MAX - (4 << 10);

/// What one broker has done with outsize requests.
#[derive(Default)]
pub(super) struct OutsizeRequests {
    largest_answered: usize,
    /// A request of this size or more is given up at its first hang-up.
    smallest_refused: Option<usize>,
    hang_ups: u32,
}

impl OutsizeRequests {
    /// Whether the broker may have a limit below `wire_bytes`.
    pub(super) fn is_untried(&self, wire_bytes: usize) -> bool {
        wire_bytes > SURELY_TAKEN.max(self.largest_answered)
    }

    pub(super) fn handle_answer(&mut self, wire_bytes: usize) {
        if self.is_untried(wire_bytes) {
            (self.largest_answered, self.hang_ups) = (wire_bytes, 0);
            self.smallest_refused.take_if(|size| *size <= wire_bytes);
        }
    }

    /// Returns whether to give up on a request that has failed, perhaps by a quick hang-up.
    pub(super) fn handle_failure(&mut self, wire_bytes: usize, is_hang_up: bool) -> bool {
        if !self.is_untried(wire_bytes) {
            return false;
        }
        if is_hang_up && self.smallest_refused.is_some_and(|size| size <= wire_bytes) {
            return true;
        }
        self.hang_ups = if is_hang_up { self.hang_ups + 1 } else { 0 };
        let is_refused = self.hang_ups == HANG_UPS_BEFORE_REFUSAL;
        if is_refused {
            (self.smallest_refused, self.hang_ups) = (Some(wire_bytes), 0);
        }
        is_refused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGE: usize = 2 * REQUEST_MAX;

    #[test]
    fn only_hang_ups_in_a_row_end_an_untried_request() {
        let mut requests = OutsizeRequests::default();
        let ends = [true, true, false, true, true, true, true]
            .map(|is_hang_up| requests.handle_failure(LARGE, is_hang_up));
        assert_eq!(ends, [false, false, false, false, false, true, true]);
        assert!(!requests.handle_failure(SURELY_TAKEN, true));
    }

    #[test]
    fn a_refusal_counts_against_no_smaller_request_and_ends_with_an_answer() {
        let mut requests = OutsizeRequests::default();
        assert!((0..3).any(|_| requests.handle_failure(LARGE, true)));
        assert!(!requests.handle_failure(LARGE - 1, true));
        requests.handle_answer(LARGE);
        assert!(!requests.handle_failure(LARGE + 1, true));
    }

    #[test]
    fn a_size_that_was_answered_is_never_given_up() {
        let mut requests = OutsizeRequests::default();
        requests.handle_answer(LARGE);
        assert!((0..10).all(|_| !requests.handle_failure(LARGE, true)));
        assert!(requests.is_untried(LARGE + 1));
    }
}
