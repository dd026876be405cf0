//! The times that flags take: an RFC 3339 time, a duration ago, or milliseconds since 1970.
//!
//! Every result is in milliseconds since 1970, as Kafka keeps a timestamp.

use std::ops::Range;

use jiff::Timestamp;

use crate::duration;

const FORMS: &str = "give a time such as 2026-03-01T14:30:00Z or 2026-03-01T15:30:00+01:00, or how \
                     long ago, such as 90m, 2h or 7d";

/// As seconds, 2001 to 2286. As milliseconds, early 1970, which retention would soon delete.
const SECONDS: Range<i64> = 1_000_000_000..10_000_000_000;

/// As microseconds, 1973. As milliseconds, the year 5138.
const FINER_THAN_MILLIS: i64 = 100_000_000_000_000;

/// 2001 to 2286. Any other bare number is more likely a count of some unit, or a date such as
/// 202603011430.
const PLAINLY_MILLIS: Range<i64> = 1_000_000_000_000..10_000_000_000_000;

/// Reads a `WHEN`.
pub fn parse(text: &str) -> Result<i64, String> {
    let millis = parse_stamp(text)?;
    match text.trim().parse::<i64>().is_ok() && !PLAINLY_MILLIS.contains(&millis) {
        true => Err(FORMS.into()),
        false => Ok(millis),
    }
}

/// Reads a `WHEN` in a place where a bare number can only be a timestamp, as after `s@`.
pub fn parse_stamp(text: &str) -> Result<i64, String> {
    parse_at(text.trim(), Timestamp::now())
}

fn parse_at(text: &str, now: Timestamp) -> Result<i64, String> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        let millis = text.parse().map_err(|_| FORMS)?;
        return match other_unit(millis) {
            Some(unit) => Err(format!(
                "that looks like {unit} since 1970. Give milliseconds, which have 13 digits, or a \
                 time such as 2026-03-01T14:30:00Z"
            )),
            None => Ok(millis),
        };
    }
    let nanos = if text.eq_ignore_ascii_case("now") {
        now.as_nanosecond()
    } else if let Ok(time) = text.parse::<Timestamp>() {
        time.as_nanosecond()
    } else if let Ok(local) = text.parse::<jiff::civil::DateTime>() {
        return Err(format!(
            "a time needs its zone. Write {local}Z for UTC, or add your offset, as in {local}+01:00"
        ));
    } else {
        let length = text.strip_suffix("ago").unwrap_or(text).trim_end();
        let length = duration::parse(length.strip_prefix('-').unwrap_or(length));
        now.as_nanosecond() - length.map_err(|_| FORMS)?.as_nanos() as i128
    };
    // Rounded up, since a time stands for the first record that is not older. None is before 1970.
    Ok(u128::try_from(nanos).unwrap_or(0).div_ceil(1_000_000) as i64)
}

/// The unit that a timestamp is in, if as milliseconds it would be no time that anybody means.
pub fn other_unit(timestamp: i64) -> Option<&'static str> {
    match timestamp {
        _ if SECONDS.contains(&timestamp) => Some("seconds"),
        FINER_THAN_MILLIS.. => Some("microseconds or nanoseconds"),
        _ => None,
    }
}

/// Appends a timestamp as RFC 3339 in UTC, or as a number if it is beyond the year 9999.
pub fn write(millis: i64, out: &mut Vec<u8>) {
    const PRINTER: jiff::fmt::temporal::DateTimePrinter =
        jiff::fmt::temporal::DateTimePrinter::new().precision(Some(3));
    match Timestamp::from_millisecond(millis) {
        // Writing to a vector cannot fail.
        Ok(time) => drop(PRINTER.print_timestamp(&time, out)),
        Err(_) => out.extend_from_slice(itoa::Buffer::new().format(millis).as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// 2023-11-14T22:13:20Z.
    const NOW: i64 = 1_700_000_000_000;

    fn read(text: &str) -> Result<i64, String> {
        parse_at(text, Timestamp::from_millisecond(NOW).unwrap())
    }

    #[test]
    fn each_way_to_write_a_time_gives_the_same_instant() {
        for text in [
            "2023-11-14T20:13:20Z",
            "2023-11-14t20:13:20z",
            "2023-11-14 20:13:20.000Z",
            "2023-11-15T01:43:20+05:30",
            "2023-11-14T12:13:20-0800",
            "2023-11-14T20:13:19.9991Z",
            "2h",
            "120m ago",
            "-2h",
            "1699992800000",
        ] {
            assert_eq!(read(text), Ok(NOW - 7_200_000), "{text}");
        }
        assert_eq!((read("now"), read("100years")), (Ok(NOW), Ok(0)));
    }

    #[test]
    fn a_time_that_could_mean_two_things_is_refused_with_the_fix() {
        for (text, fix) in [
            ("2023-11-14T20:13:20", "2023-11-14T20:13:20Z"),
            ("2023-11-14 20:13", "2023-11-14T20:13:00Z"),
            ("2023-11-14", "2023-11-14T00:00:00Z"),
            ("1700000000", "like seconds"),
            ("1700000000000000", "like microseconds"),
            ("1700000000000000000", "nanoseconds"),
            ("01/02/2024", "such as"),
            ("14:30", "such as"),
            ("5M", "such as"),
            ("+2h", "such as"),
            ("30", "such as"),
            ("20231114", "such as"),
            ("202311142013", "such as"),
            ("20231114201320", "such as"),
            ("", "such as"),
        ] {
            let why = parse(text).unwrap_err();
            assert!(why.contains(fix), "{text}: {why}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_time_that_is_written_is_read_back(millis in 0..FINER_THAN_MILLIS) {
            let mut text = Vec::new();
            write(millis, &mut text);
            prop_assert_eq!(parse(str::from_utf8(&text).unwrap()), Ok(millis));
        }

        #[test]
        fn no_input_is_a_panic(millis: i64, text in "[-+0-9]{0,22}(y|h|é| ago|-01-01T00:00Z)?") {
            write(millis, &mut Vec::new());
            prop_assert!(parse(&text).unwrap_or(0) >= 0);
        }
    }
}
