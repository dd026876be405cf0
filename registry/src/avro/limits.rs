//! The limits on one datum. `docs/limits.md` states them.

use super::fault::{Checked, Fault};

/// Records, arrays and maps within each other.
const MAX_DEPTH: usize = 100;
/// Values that take no bytes, such as the items of an array of nulls, beyond one for each byte of
/// the datum. Nothing else bounds how many of them a few bytes can claim.
pub(super) const MAX_EMPTY_VALUES: usize = 65_536;
/// What a datum may grow to, through the names and the defaults of its schema.
const MAX_OUTPUT: usize = 128 << 20;
/// The digits of a decimal, and its scale. Converting one takes quadratic time.
pub(super) const MAX_DIGITS: usize = 1000;

/// The depth of the values within a record, an array or a map that is at `depth`.
#[inline]
pub(super) fn deeper(depth: usize) -> Checked<usize> {
    if depth < MAX_DEPTH {
        Ok(depth + 1)
    } else {
        Err(Fault::new(format_args!(
            "it nests deeper than the limit of {MAX_DEPTH} levels"
        )))
    }
}

#[inline]
pub(super) fn check_size(output: &[u8]) -> Checked {
    if output.len() <= MAX_OUTPUT {
        Ok(())
    } else {
        Err(Fault::new(format_args!(
            "it grows beyond the limit of {} MiB",
            MAX_OUTPUT >> 20
        )))
    }
}
