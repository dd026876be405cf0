//! Dates, times and timestamps as ISO 8601 text, exactly.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;

use super::fault::{Checked, Fault, fail};
use super::tree::{Logical, Unit};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// The nanoseconds that 1 stands for, if this is a type of time.
pub(super) fn resolution(logical: Logical) -> Option<i128> {
    match logical {
        Logical::Date => Some(NANOS_PER_DAY),
        Logical::Time(unit) | Logical::Timestamp(unit) | Logical::LocalTimestamp(unit) => {
            Some(match unit {
                Unit::Millis => 1_000_000,
                Unit::Micros => 1_000,
                Unit::Nanos => 1,
            })
        }
        _ => None,
    }
}

/// `None` for a value outside the years 0 to 9999, or a time outside the day.
pub(super) fn to_text(logical: Logical, value: i64) -> Option<String> {
    let nanos = i128::from(value).checked_mul(resolution(logical)?)?;
    let at = (EPOCH.checked_add(SignedDuration::try_from_nanos_i128(nanos)?)).ok()?;
    match logical {
        _ if at.year() < 0 => None,
        Logical::Date => Some(at.date().to_string()),
        Logical::Time(_) => (at.date() == EPOCH.date()).then(|| at.time().to_string()),
        Logical::Timestamp(_) => Some(format!("{at}Z")),
        _ => Some(at.to_string()),
    }
}

/// It never rounds, and never assumes a time zone.
pub(super) fn from_text(logical: Logical, text: &str) -> Checked<i64> {
    let (nanos, example) = match logical {
        Logical::Date => (date(text), "a date, such as 2024-02-29"),
        Logical::Time(_) => (time(text), "a time of day, such as 13:45:00.250"),
        Logical::Timestamp(_) => (
            date_and_time(text, true),
            "a time with an offset, such as 2024-02-29T13:45:00Z",
        ),
        _ => (
            date_and_time(text, false),
            "a time without an offset, such as 2024-02-29T13:45:00",
        ),
    };
    let (Some(nanos), Some(unit)) = (nanos, resolution(logical)) else {
        fail!("expected {example}");
    };
    if nanos % unit != 0 {
        fail!("the time has more digits after the point than its type holds");
    }
    i64::try_from(nanos / unit).map_err(|_| Fault::new("the time is beyond the range of its type"))
}

fn since_epoch(at: DateTime) -> i128 {
    at.duration_since(EPOCH).as_nanos()
}

fn date(text: &str) -> Option<i128> {
    let date: Date = Pieces::parse(text)
        .ok()
        .filter(|it| it.time().is_none())?
        .date();
    Some(since_epoch(date.into()))
}

fn time(text: &str) -> Option<i128> {
    // jiff would drop a date or an offset.
    let is_bare = (text.bytes()).all(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.'));
    let time: Time = text
        .parse()
        .ok()
        .filter(|_| is_bare && text.contains(':'))?;
    Some(time.duration_since(Time::midnight()).as_nanos())
}

fn date_and_time(text: &str, with_offset: bool) -> Option<i128> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset();
    let seconds = offset.map_or(0, |offset| offset.seconds());
    let local = since_epoch(pieces.date().to_datetime(pieces.time()?));
    (offset.is_some() == with_offset).then(|| local - i128::from(seconds) * 1_000_000_000)
}
