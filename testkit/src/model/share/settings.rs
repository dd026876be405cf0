//! The settings of a share group that take effect, with the defaults and bounds of Kafka 4.4.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::model::invalid;

/// The settings that a group has of its own, by name.
pub(crate) type GroupConfigs = BTreeMap<String, String>;

#[derive(Clone, Copy)]
pub(crate) struct ShareSettings {
    /// `None` starts at the end, and a time at the first record that is no older than that.
    pub(crate) start_at_age: Option<Duration>,
    pub(crate) reads_committed: bool,
    pub(crate) may_renew: bool,
    pub(crate) delivery_limit: i16,
    pub(crate) max_locks: i64,
    pub(crate) lock_duration: Duration,
    pub(crate) heartbeat_interval: Duration,
    pub(crate) session_timeout: Duration,
}

impl ShareSettings {
    /// [`Self::KAFKA`], as DescribeConfigs shows it.
    pub(crate) const DEFAULTS: [(&str, &str); 8] = [
        ("share.auto.offset.reset", "latest"),
        ("share.delivery.count.limit", "5"),
        ("share.heartbeat.interval.ms", "5000"),
        ("share.isolation.level", "read_uncommitted"),
        ("share.partition.max.record.locks", "2000"),
        ("share.record.lock.duration.ms", "30000"),
        ("share.renew.acknowledge.enable", "true"),
        ("share.session.timeout.ms", "45000"),
    ];

    const KAFKA: Self = Self {
        start_at_age: None,
        reads_committed: false,
        may_renew: true,
        delivery_limit: 5,
        max_locks: 2000,
        lock_duration: Duration::from_secs(30),
        heartbeat_interval: Duration::from_secs(5),
        session_timeout: Duration::from_secs(45),
    };

    pub(super) fn of(configs: Option<&GroupConfigs>) -> Self {
        let mut settings = Self::KAFKA;
        for (name, value) in configs.into_iter().flatten() {
            // Each was checked when it was set.
            let _ = settings.set(name, value);
        }
        settings
    }

    fn set(&mut self, name: &str, value: &str) -> io::Result<()> {
        let refuse = |allowed: &str| invalid(format!("{name} must be {allowed}, not {value:?}"));
        let number = |range: RangeInclusive<u16>| {
            let found = value.parse().ok().filter(|number| range.contains(number));
            found.ok_or_else(|| refuse(&format!("from {} to {}", range.start(), range.end())))
        };
        let millis = |range| number(range).map(|number| Duration::from_millis(number.into()));
        let either = |yes: &str, no: &str| match value == yes || value == no {
            true => Ok(value == yes),
            false => Err(refuse(&format!("{yes} or {no}"))),
        };
        match name {
            "share.auto.offset.reset" => {
                let age = || value.strip_prefix("by_duration:").and_then(iso_duration);
                self.start_at_age = match value {
                    "latest" => None,
                    "earliest" => Some(Duration::MAX),
                    _ => Some(age().ok_or_else(|| {
                        refuse("earliest, latest or a time such as by_duration:P1DT2H3M4S")
                    })?),
                }
            }
            "share.delivery.count.limit" => self.delivery_limit = number(2..=10)? as i16,
            "share.heartbeat.interval.ms" => self.heartbeat_interval = millis(5000..=15_000)?,
            "share.isolation.level" => {
                self.reads_committed = either("read_committed", "read_uncommitted")?;
            }
            "share.partition.max.record.locks" => self.max_locks = number(100..=4000)?.into(),
            "share.record.lock.duration.ms" => self.lock_duration = millis(15_000..=60_000)?,
            "share.renew.acknowledge.enable" => self.may_renew = either("true", "false")?,
            "share.session.timeout.ms" => self.session_timeout = millis(45_000..=60_000)?,
            _ => {}
        }
        Ok(())
    }
}

/// Only the settings that take effect are checked.
pub(crate) fn check_group_config(name: &str, value: &str) -> io::Result<()> {
    ShareSettings::of(None).set(name, value)
}

/// An ISO 8601 duration of whole days, hours, minutes and seconds.
fn iso_duration(text: &str) -> Option<Duration> {
    let text = text.strip_prefix('P').filter(|rest| !rest.is_empty())?;
    let (days, time) = match text.split_once('T') {
        Some((_, "")) => return None,
        parts => parts.unwrap_or((text, "")),
    };
    let time_units = [('H', 3600), ('M', 60), ('S', 1)];
    let mut seconds = 0;
    for (mut rest, units) in [(days, &[('D', 86_400)][..]), (time, &time_units)] {
        for &(unit, length) in units {
            if let Some((count, after)) = rest.split_once(unit) {
                seconds += u64::from(count.parse::<u32>().ok()?) * length;
                rest = after;
            }
        }
        if !rest.is_empty() {
            return None;
        }
    }
    Some(Duration::from_secs(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_read_whole_or_refused() {
        let seconds = |text| iso_duration(text).map(|time| time.as_secs());
        let good = ["P1DT2H3M4S", "PT90M", "P2D"];
        assert_eq!(good.map(seconds), [93_784, 5400, 172_800].map(Some));
        let bad = ["", "P", "PT", "P1H", "PT1S2M", "PT-1S", "PT1", "1D"];
        assert_eq!(bad.map(seconds), [None; 8]);
    }
}
