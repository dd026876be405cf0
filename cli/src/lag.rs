//! What `top`, `groups describe` and `doctor` share about lag: flags, and figures as short text.

use std::io::{self, IsTerminal};
use std::time::Duration;

use steady_kafka::admin::{LagMonitor, LagProgress};

use crate::{duration, stderr};

/// Reads a duration of `--interval` or `--step-timeout`, in which a bare number is seconds.
pub fn duration_or_seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse::<u32>() {
        Ok(seconds) => Ok(Duration::from_secs(seconds.into())),
        Err(_) => duration::parse(text),
    }
}

/// Reads an `--interval`.
pub fn interval(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(24 * 3600);
    let time = Some(duration_or_seconds(text)?).filter(|time| allowed.contains(time));
    time.ok_or("give a time from 100ms to 1d")
}

#[derive(clap::Args, Clone, Copy)]
pub struct StuckAfter {
    /// How long an offset may stand still before it is stuck. 0s calls nothing stuck, and does not
    /// wait [default: 12s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    stuck_after: Option<Duration>,
}

impl StuckAfter {
    pub fn time(self) -> Duration {
        self.stuck_after.unwrap_or(LagMonitor::STUCK_AFTER)
    }

    /// Tells a person at a terminal why there will be a wait.
    pub fn announce(self) {
        if io::stderr().is_terminal() && !self.time().is_zero() {
            stderr::note(format!(
                "watching the group for up to about {}, if it lags. --stuck-after 0s does not wait",
                span(Some(self.time()))
            ));
        }
    }
}

/// A state that was seen some time ago is not shown as the present one.
pub fn state(progress: &LagProgress) -> String {
    match progress.stale_for() {
        Some(_) => "stale".into(),
        None => progress.state().to_string(),
    }
}

/// A count in at most five characters, and a sign: `9999`, `12.3k`, `456M`.
pub fn count(number: Option<i64>) -> String {
    match number {
        None => "-".into(),
        Some(small @ -9999..=9999) => small.to_string(),
        Some(large) => {
            let scaled = (1..).zip("kMGTPE".chars());
            let mut scaled = scaled.map(|(power, unit)| (large as f64 / 1000f64.powi(power), unit));
            let (value, unit) = scaled.find(|(it, _)| it.abs() < 999.5).unwrap_or_default();
            format!("{value:.*}{unit}", usize::from(value.abs() < 99.95))
        }
    }
}

/// A rate in at most five characters.
pub fn rate(per_second: Option<f64>) -> String {
    match per_second {
        Some(slow) if slow > 0.0 && slow < 9.95 => format!("{:.1}", slow.max(0.1)),
        rate => count(rate.map(|it| it.round() as i64)),
    }
}

/// A span in at most five characters: `45s`, `12m`, `5h`, `30d`.
pub fn span(time: Option<Duration>) -> String {
    match time.map(|it| it.as_secs()) {
        None => "-".into(),
        Some(seconds @ ..120) => format!("{seconds}s"),
        Some(seconds @ ..7200) => format!("{}m", seconds / 60),
        Some(seconds @ ..172_800) => format!("{}h", seconds / 3600),
        Some(seconds @ ..86_400_000) => format!("{}d", seconds / 86_400),
        Some(_) => ">999d".into(),
    }
}

/// The rates in and out, the age of the oldest unread record and the time to catch up.
pub fn figures(progress: &LagProgress) -> [String; 4] {
    [
        rate(progress.rate_in()),
        rate(progress.rate_out()),
        span(progress.oldest_unread()),
        span(progress.time_to_catch_up()),
    ]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn figures_are_rounded_as_people_round_them() {
        let counts = [9999, 10_000, 99_960, 999_600, -12_345].map(|it| count(Some(it)));
        assert_eq!(counts, ["9999", "10.0k", "100k", "1.0M", "-12.3k"]);
        let rates = [0.0, 0.01, 9.96, 1234.5].map(|it| rate(Some(it)));
        assert_eq!(rates, ["0", "0.1", "10", "1235"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_figure_fits_its_column(number in 0..=i64::MAX, shift in 0..63) {
            let number = number >> shift;
            let time = Duration::from_secs(number as u64);
            for text in [count(Some(number)), rate(Some(number as f64 / 7.0)), span(Some(time))] {
                prop_assert!(text.len() <= 5, "{text}");
            }
        }
    }
}
