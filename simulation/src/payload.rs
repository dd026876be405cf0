//! A record's value, which is its id and a filler that follows from the id.
//!
//! It is one line of ASCII, so that any tool can read a log for the checker.

use crate::history::Id;

/// No value is longer.
pub const LONGEST: usize = 600;

/// The value of the record with this id. One in eight is long.
pub fn of(id: Id) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(id);
    let longest = if rng.u8(..8) == 0 { LONGEST } else { 120 };
    let mut value = format!("{id}-").into_bytes();
    value.resize(rng.usize(24..=longest), rng.lowercase() as u8);
    value
}

/// The id of a value, if every byte of it is as it was written.
pub fn id(value: &[u8]) -> Option<Id> {
    let digits = value.split(|&byte| byte == b'-').next()?;
    let id = str::from_utf8(digits).ok()?.parse().ok()?;
    (of(id) == value).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_intact_value_has_an_id() {
        let mut value = of(17);
        assert_eq!(id(&value), Some(17));
        assert_eq!(id(&value[..value.len() - 1]), None);
        value[10] ^= 1;
        assert_eq!(id(&value), None);
    }
}
