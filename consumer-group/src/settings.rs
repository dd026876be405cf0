//! The settings of a consumer, a reader or a share consumer.
//!
//! They start from the client's properties, and a builder may then change them. After
//! [`ConsumerSettings::validate`], each is within the range of its property.

use std::time::Duration;

use steady_kafka_client::internal::ConsumerProperties;
use steady_kafka_client::{Isolation, Result};

use crate::custom_assignor::CustomAssignor;
use crate::stop_offsets::StopOffsets;

/// How the members of a group agree on who reads what.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// One member assigns the partitions. Every broker has it.
    Classic,
    /// The broker assigns them (KIP-848). Needs brokers from 4.0.
    Consumer,
}

/// How a classic group divides its partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Assignor {
    /// Each topic in consecutive runs, so that a member gets the same indexes of every topic.
    Range,
    /// All partitions in turn. It is also offered under the name that kafkajs gives it.
    RoundRobin,
    /// Evenly, moving as few as it can. Members still give up everything during a rebalance.
    Sticky,
    /// The same, but partitions that stay with a member flow on during a rebalance.
    CooperativeSticky,
}

impl Assignor {
    /// The name that Java, librdkafka, sarama and franz-go know it by on the wire.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
            Self::Sticky => "sticky",
            Self::CooperativeSticky => "cooperative-sticky",
        }
    }

    fn named(name: &str) -> Option<Self> {
        let all = [
            Self::Range,
            Self::RoundRobin,
            Self::Sticky,
            Self::CooperativeSticky,
        ];
        all.into_iter().find(|assignor| assignor.name() == name)
    }
}

/// Settings for a consumer or a reader.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ConsumerSettings {
    /// Which transactional records are delivered.
    pub(crate) isolation: Isolation,
    /// The budget for records that are fetched and not yet settled, decompressed bytes included.
    pub(crate) memory_max_bytes: usize,
    /// The most that one batch may decompress to.
    pub(crate) inflated_max_bytes: usize,
    /// The most that one fetch asks for. Fetches start smaller and follow the bandwidth.
    pub(crate) fetch_max_bytes: usize,
    /// The most that one fetch asks of one partition.
    pub(crate) partition_fetch_max_bytes: usize,
    /// How much a broker gathers before it answers a fetch.
    pub(crate) fetch_min_bytes: usize,
    /// How long a broker may wait for `fetch_min_bytes`.
    pub(crate) fetch_max_wait: Duration,
    /// The most records in one delivered batch.
    pub(crate) batch_max_records: usize,
    /// How many records of a partition may be delivered past its lowest unacknowledged one.
    pub(crate) run_ahead: usize,
    /// How long the consumer may be unable to work before that is an error.
    pub(crate) stall_timeout: Duration,
    /// How long the group waits for a silent member. `None` is 45 s or the nearest allowed.
    pub(crate) session_timeout: Option<Duration>,
    /// The time between heartbeats, at most a third of the session timeout. `None` is 3 s.
    pub(crate) heartbeat_interval: Option<Duration>,
    /// `None` follows a live group's members, and else takes the best that the broker has.
    pub(crate) group_protocol: Option<GroupProtocol>,
    /// The built-in assignors on offer to a classic group, best first. If there are neither these
    /// nor custom ones, all of them.
    pub(crate) assignors: Vec<Assignor>,
    /// The application's own assignors, which are offered first.
    pub(crate) custom_assignors: Vec<CustomAssignor>,
    /// The broker's assignor to ask for under KIP-848. `None` leaves the choice to the group.
    pub(crate) remote_assignor: Option<String>,
    /// The identity that makes a member static (KIP-345).
    pub(crate) instance_id: Option<String>,
    /// How long a member may make no progress before it lets another one try.
    pub(crate) max_poll_interval: Duration,
    /// How often acknowledged records are committed.
    pub(crate) commit_interval: Duration,
    /// The offsets from which nothing is delivered.
    pub(crate) stop_offsets: StopOffsets,
}

impl From<&ConsumerProperties> for ConsumerSettings {
    fn from(properties: &ConsumerProperties) -> Self {
        // The properties that are read through this have a default.
        let duration = |name| properties.duration(name).unwrap_or_default();
        let assignors = properties.text("partition.assignment.strategy");
        let assignors = assignors.into_iter().flat_map(|list| list.split(','));
        Self {
            stop_offsets: StopOffsets::default(),
            isolation: match properties.text("isolation.level") {
                Some("read_uncommitted") => Isolation::ReadUncommitted,
                _ => Isolation::ReadCommitted,
            },
            memory_max_bytes: properties.size("consumer.memory.max.bytes"),
            inflated_max_bytes: properties.size("inflated.max.bytes"),
            fetch_max_bytes: properties.size("fetch.max.bytes"),
            partition_fetch_max_bytes: properties.size("max.partition.fetch.bytes"),
            fetch_min_bytes: properties.size("fetch.min.bytes"),
            fetch_max_wait: duration("fetch.max.wait.ms"),
            batch_max_records: properties.size("max.poll.records"),
            run_ahead: properties.size("run.ahead.records"),
            stall_timeout: duration("stall.timeout.ms"),
            session_timeout: properties.duration("session.timeout.ms"),
            heartbeat_interval: properties.duration("heartbeat.interval.ms"),
            group_protocol: match properties.text("group.protocol") {
                Some("classic") => Some(GroupProtocol::Classic),
                Some("consumer") => Some(GroupProtocol::Consumer),
                _ => None,
            },
            assignors: assignors.filter_map(Assignor::named).collect(),
            custom_assignors: Vec::new(),
            remote_assignor: properties.text("group.remote.assignor").map(String::from),
            instance_id: properties.text("group.instance.id").map(String::from),
            max_poll_interval: duration("max.poll.interval.ms"),
            commit_interval: duration("auto.commit.interval.ms"),
        }
    }
}

impl Default for ConsumerSettings {
    fn default() -> Self {
        Self::from(&ConsumerProperties::default())
    }
}

impl ConsumerSettings {
    /// Checks the values that a builder can set, so that none overflows a timer or a field of the
    /// protocol.
    pub(crate) fn validate(&self) -> Result<()> {
        for (name, size) in [
            ("consumer.memory.max.bytes", self.memory_max_bytes),
            ("max.poll.records", self.batch_max_records),
            ("run.ahead.records", self.run_ahead),
        ] {
            ConsumerProperties::check(name, size)?;
        }
        for (name, time) in [
            ("stall.timeout.ms", Some(self.stall_timeout)),
            ("session.timeout.ms", self.session_timeout),
            ("heartbeat.interval.ms", self.heartbeat_interval),
            ("max.poll.interval.ms", Some(self.max_poll_interval)),
            ("auto.commit.interval.ms", Some(self.commit_interval)),
        ] {
            time.map_or(Ok(()), |time| {
                ConsumerProperties::check(name, time.as_millis())
            })?;
        }
        for (name, text) in [
            ("group.instance.id", &self.instance_id),
            ("group.remote.assignor", &self.remote_assignor),
        ] {
            (text.iter()).try_for_each(|text| ConsumerProperties::check(name, text))?;
        }
        Ok(())
    }

    /// The protocol that is set, or else the one that some other setting belongs to.
    pub(crate) fn required_protocol(&self) -> Option<GroupProtocol> {
        let is_classic = self.session_timeout.or(self.heartbeat_interval).is_some()
            || !self.assignors.is_empty()
            || !self.custom_assignors.is_empty();
        (self.group_protocol)
            .or(is_classic.then_some(GroupProtocol::Classic))
            .or(self
                .remote_assignor
                .as_ref()
                .map(|_| GroupProtocol::Consumer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Option<ConsumerSettings> {
        let mut properties = ConsumerProperties::default();
        properties.set(name, value).ok()?;
        Some(ConsumerSettings::from(&properties))
    }

    #[test]
    fn every_consumer_property_changes_a_setting() {
        for name in ConsumerProperties::names() {
            let values = ["7", "read_uncommitted", "consumer", "range"];
            let settings = values.iter().find_map(|value| with(name, value)).unwrap();
            assert_ne!(settings, ConsumerSettings::default(), "{name}");
            settings.validate().unwrap();
        }
    }

    #[test]
    fn assignors_keep_the_order_of_their_property() {
        use Assignor::*;
        let list =
            "org.apache.kafka.clients.consumer.CooperativeStickyAssignor,roundrobin,sticky,range";
        let settings = with("partition.assignment.strategy", list).unwrap();
        assert_eq!(
            settings.assignors,
            [CooperativeSticky, RoundRobin, Sticky, Range]
        );
    }

    #[test]
    fn a_value_from_a_builder_has_the_range_of_its_property() {
        for time in [Duration::ZERO, Duration::MAX] {
            let settings = ConsumerSettings {
                session_timeout: Some(time),
                ..Default::default()
            };
            let error = settings.validate().unwrap_err();
            assert!(error.to_string().contains("session.timeout.ms"), "{error}");
        }
    }
}
