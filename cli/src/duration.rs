//! The durations that flags take: `200ms`, `3s`, `90m`, `2h` or `7d`.

use std::time::Duration;

/// A number without a unit is refused, since flags of other tools mean seconds or milliseconds by it.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    if text.contains('M') {
        return Err("write m for minutes, and ms for milliseconds");
    }
    match humantime::parse_duration(text) {
        Ok(duration) if text.contains(char::is_alphabetic) => Ok(duration),
        Err(humantime::DurationError::NumberOverflow) => Err("that is too long a time"),
        _ => Err("give a number and its unit, such as 200ms, 3s, 90m, 2h or 7d"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_duration_needs_a_unit_that_is_not_in_doubt() {
        for text in ["", "0", "200", "1.5", "s", "-3s", "5M", "5MS", "1m30"] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert_eq!(parse("1m30s"), Ok(Duration::from_secs(90)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_unit_has_its_length(count: u32) {
            for (unit, millis) in [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)] {
                let expected = Duration::from_millis(u64::from(count) * millis);
                prop_assert_eq!(parse(&format!("{count}{unit}")), Ok(expected));
            }
        }

        #[test]
        fn no_text_is_a_panic(text in "([0-9.]{0,22}(ns|ms|s|m|h|d|y|é| )){0,3}") {
            let _ = parse(&text);
        }
    }
}
