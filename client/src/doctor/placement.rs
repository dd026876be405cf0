//! Which partitioner wrote a topic's keys.
//!
//! Clients differ in their default hash. A service that changes client without saying which it
//! needs sends each key to another partition than before, and no error tells it so.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::key_sample::{self, Keys, TIME_LIMIT};
use super::report::counted;
use super::{Check, Step, Survey};
use crate::admin::Admin;
use crate::cluster::{Cluster, check_topic_name};
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::{Client, Partitioning, TopicPartition};

/// Each partitioner that goes by keys, its name as a property, and what it is best known as.
const KNOWN: [(Partitioning, &str, &str); 4] = [
    (Partitioning::Murmur2, "murmur2", "the default of Java"),
    (Partitioning::Fnv1a, "fnv1a", "the default of sarama"),
    (
        Partitioning::ConsistentRandom,
        "consistent_random",
        "the default of librdkafka",
    ),
    (
        Partitioning::Fnv1aReference,
        "fnv1a_reference",
        "the reference hash of sarama",
    ),
];

/// A verdict needs so many keys that chance would give it less often than this.
const BY_CHANCE: f64 = 1e-3;
/// The same for a producer's refusal, which nobody has asked for.
const REFUSAL_BY_CHANCE: f64 = 1e-6;
/// A partitioner still counts as a topic's own if one key in this many is elsewhere.
const KEYS_PER_STRAY: usize = 20;

/// A sample of a topic's newest keyed records, held against each known partitioner.
///
/// ```no_run
/// # async fn example(kafka: steady_kafka_client::Client) -> steady_kafka_client::Result<()> {
/// # use steady_kafka_client::{Partitioning, doctor::KeyPlacement};
/// KeyPlacement::sample(&kafka, "orders").await?.require(Partitioning::Murmur2)?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct KeyPlacement {
    topic: String,
    partitions: usize,
    keys: usize,
    /// How many keys are where each of [`KNOWN`] would put them.
    matching: [usize; KNOWN.len()],
}

impl KeyPlacement {
    /// Takes the same sample as a producer without a chosen partitioner: up to 256 of the newest
    /// keys, in 5 s at most. It joins no group.
    ///
    /// # Errors
    ///
    /// If the topic is missing, or no key was found and a partition has no leader or may not be read.
    /// [`ErrorKind::Timeout`] if the link is too slow for any key to arrive.
    ///
    /// # Cancellation
    ///
    /// Dropping the future closes the connections that it opened.
    pub async fn sample(client: &Client, topic: &str) -> Result<Self> {
        Self::take(client, &Admin::new(client), topic, TIME_LIMIT).await
    }

    /// How many different keys were seen.
    pub fn keys(&self) -> usize {
        self.keys
    }

    /// The partitioner that accounts for every key, if there were enough of them to rule out chance.
    pub fn written_by(&self) -> Option<Partitioning> {
        // Among two partitions, both of sarama's hashes place every key alike.
        let mut fitting = KNOWN
            .iter()
            .filter(|(known, ..)| self.partitions != 2 || *known != Partitioning::Fnv1aReference)
            .filter(|(known, ..)| self.misplaced(*known) == 0);
        let only = fitting.next().filter(|_| fitting.next().is_none())?;
        let by_chance = (self.partitions as f64).powf(-(self.keys as f64));
        (by_chance < BY_CHANCE).then_some(only.0)
    }

    /// Guards a producer that is about to write with `partitioning`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if it would put any sampled key in another partition. The message
    /// names the partitioner that fits, if one does. Round robin is refused only if one does.
    pub fn require(&self, partitioning: Partitioning) -> Result<()> {
        let misplaced = self.misplaced(partitioning);
        let is_round_robin = partitioning == Partitioning::RoundRobin;
        if misplaced == 0 || (is_round_robin && self.written_by().is_none()) {
            return Ok(());
        }
        let remedy = match self.written_by() {
            Some(right) => format!("Set partitioner={}", names(right).0),
            None => "Find out how its producers place keys before you write to it".into(),
        };
        let effect = match is_round_robin {
            true => "ignores keys".to_owned(),
            false => format!("would put {misplaced} of them elsewhere"),
        };
        let message = format!(
            "{self}. The configured partitioner, {}, {effect}, and \
             their records would lose their order. {remedy}",
            names(partitioning).0
        );
        Err(Error::new(ErrorKind::Config, message).with_topic(&self.topic))
    }

    /// Guards a producer for which nobody chose a partitioner. Unlike [`require`](Self::require), it
    /// refuses only if another known one clearly accounts for the sample. Topics that grew, mixed
    /// writers and explicit partitions fit none.
    fn allow_default(&self) -> Result<()> {
        let default = Partitioning::default();
        let is_clear =
            |other| self.misplaced(other) < self.misplaced(default) && self.clearly_follows(other);
        let clear = KNOWN.iter().filter(|(known, ..)| is_clear(*known));
        let Some(&(other, name, user)) = clear.min_by_key(|(known, ..)| self.misplaced(*known))
        else {
            return Ok(());
        };
        let message = format!(
            "no partitioner was chosen, and {} of {} in topic {:?} are where {name}, \
             {user}, puts them. This producer's default, murmur2, would move {} of them to another \
             partition. Set partitioner={name} to keep them in place, or partitioner=murmur2 to \
             move them",
            self.keys - self.misplaced(other),
            counted(self.keys, "sampled key"),
            self.topic,
            self.misplaced(default),
        );
        Err(Error::new(ErrorKind::Config, message).with_topic(&self.topic))
    }

    /// Whether `rule` accounts for nearly every key, and for too many to be chance.
    pub(super) fn clearly_follows(&self, rule: Partitioning) -> bool {
        let strays = self.misplaced(rule);
        strays * KEYS_PER_STRAY <= self.keys && rules_out_chance(self.keys, strays, self.partitions)
    }

    pub(super) fn partitions(&self) -> usize {
        self.partitions
    }

    fn misplaced(&self, partitioning: Partitioning) -> usize {
        let found = KNOWN
            .iter()
            .zip(self.matching)
            .find(|((known, ..), _)| *known == partitioning);
        self.keys - found.map_or(0, |(_, matching)| matching)
    }

    fn of(topic: &str, partitions: usize, keys: &Keys) -> Self {
        let matching = KNOWN.map(|(known, ..)| {
            let place =
                |key: &[u8]| Some((known.key_hash(Some(key))? % partitions.max(1) as u32) as i32);
            keys.iter()
                .filter(|(index, key)| place(key) == Some(*index))
                .count()
        });
        Self {
            topic: topic.into(),
            partitions,
            keys: keys.len(),
            matching,
        }
    }

    async fn take(client: &Client, admin: &Admin, topic: &str, time: Duration) -> Result<Self> {
        check_topic_name(topic)?;
        let view = admin.view(Some(vec![topic.into()])).await?;
        let partitions = view.topic(topic)?.partitions.len();
        let keys = key_sample::take(&client.cluster, &view, topic, None, time).await?;
        Ok(Self::of(topic, partitions, &keys))
    }

    /// Samples a topic that is in the cluster's view. Whatever goes wrong only makes the sample smaller.
    pub(super) async fn of_tracked(
        cluster: &Cluster,
        topic: &str,
        ends: Option<&BTreeMap<TopicPartition, i64>>,
        time: Duration,
    ) -> Self {
        let view = cluster.view();
        let keys = key_sample::take(cluster, &view, topic, ends, time.min(TIME_LIMIT)).await;
        Self::of(
            topic,
            view.partition_count(topic),
            &keys.unwrap_or_default(),
        )
    }
}

/// Fails if the newest keys of `topic` were clearly placed by another rule than the default.
pub(crate) async fn check_default_partitioner(
    cluster: &Cluster,
    topic: Arc<str>,
    time: Duration,
) -> Result<()> {
    KeyPlacement::of_tracked(cluster, &topic, None, time)
        .await
        .allow_default()
}

/// Whether so many keys fit a partitioner, apart from `strays`, that a refusal may rest on them.
pub(super) fn rules_out_chance(keys: usize, strays: usize, partitions: usize) -> bool {
    // An upper bound on the chance that so many keys of an unrelated rule would fit.
    let log_chance =
        strays as f64 * (keys as f64).ln() - (keys - strays) as f64 * (partitions as f64).ln();
    log_chance < REFUSAL_BY_CHANCE.ln()
}

pub(super) fn names(partitioning: Partitioning) -> (&'static str, &'static str) {
    let found = KNOWN.iter().find(|(known, ..)| *known == partitioning);
    found.map_or(("round_robin", "which ignores keys"), |&(_, name, user)| {
        (name, user)
    })
}

impl fmt::Display for KeyPlacement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (topic, keys) = (&self.topic, counted(self.keys, "sampled key"));
        match self.written_by().map(names) {
            _ if self.partitions == 1 => write!(
                f,
                "topic {topic:?} has one partition, so any partitioner fits"
            ),
            _ if self.keys == 0 => write!(f, "the newest records of topic {topic:?} have no keys"),
            Some((name, user)) => write!(
                f,
                "topic {topic:?} was written with {name}, {user}, going by {keys}"
            ),
            None if self.matching.contains(&self.keys) => write!(
                f,
                "topic {topic:?} has only {keys}, too few to name its partitioner"
            ),
            None => {
                let fits = KNOWN
                    .iter()
                    .zip(self.matching)
                    .map(|((_, name, _), n)| format!("{name} fits {n}"));
                write!(
                    f,
                    "no one partitioner accounts for the {keys} of topic {topic:?} ({}): its producers \
                     differ or have a rule of their own, or partitions were added",
                    fits.collect::<Vec<_>>().join(", ")
                )
            }
        }
    }
}

pub(super) async fn check(survey: &Survey) -> Vec<Check> {
    let configured = survey.cluster().settings().producer.partitioning;
    let configured = configured.unwrap_or_default();
    let checks = survey.named().into_iter().map(|topic| async move {
        let sample = KeyPlacement::take(
            &survey.client,
            &survey.admin,
            &topic.name,
            survey.step_timeout / 2,
        );
        match survey.in_time(sample).await {
            Ok(sample) => match sample.require(configured) {
                Ok(()) => Check::ok(Step::Partitioner, sample),
                Err(error) => Check::warning(Step::Partitioner, error),
            },
            Err(error) => {
                let error = error.context(format_args!(
                    "the keys of topic {:?} cannot be sampled",
                    topic.name
                ));
                Check::unknown(Step::Partitioner, error)
            }
        }
    });
    join_all(Vec::from_iter(checks)).await
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_writer_always_passes_and_no_other_is_ever_named(
            writer in prop::sample::select(KNOWN.map(|(known, ..)| known).to_vec()),
            partitions in 1..50usize,
            keys in prop::collection::btree_set("[a-z0-9]{1,12}", 0..60),
        ) {
            let place = |key: &String| writer.key_hash(Some(key.as_bytes())).unwrap() % partitions as u32;
            let placed = keys.iter().map(|key| (place(key) as i32, key.clone().into_bytes()));
            let sample = KeyPlacement::of("t", partitions, &placed.collect());
            prop_assert!(sample.require(writer).is_ok());
            let is_saramas = [Partitioning::Fnv1a, Partitioning::Fnv1aReference].contains(&writer);
            // sarama's two hashes agree on at least half of all keys.
            let enough = if is_saramas { 40 } else { 20 };
            prop_assert_eq!(sample.require(Partitioning::RoundRobin).is_err(), sample.written_by().is_some());
            match sample.written_by() {
                Some(Partitioning::Fnv1a) if partitions == 2 => prop_assert!(is_saramas),
                Some(named) => prop_assert_eq!(named, writer),
                None => prop_assert!(partitions == 1 || keys.len() < enough),
            }
            match sample.allow_default() {
                Ok(()) => prop_assert!(writer == Partitioning::Murmur2 || partitions == 1 || keys.len() < 20),
                Err(_) => prop_assert_ne!(writer, Partitioning::Murmur2),
            }
        }

        #[test]
        fn the_default_is_not_refused_for_growth_mixed_writers_or_explicit_partitions(
            partitions in 2..50u32,
            keys in 0..300u32,
            prefix in "[a-z]{0,6}",
        ) {
            let hash = |rule: Partitioning, key: &[u8]| rule.key_hash(Some(key)).unwrap();
            type Writer<'a> = &'a dyn Fn(u32, &[u8]) -> u32;
            let writers: [Writer<'_>; 4] = [
                &|_, key| hash(Partitioning::Murmur2, key) % (partitions / 2),
                &|n, key| hash(KNOWN[n as usize % 2 * 2].0, key) % partitions,
                &|n, _| n % partitions,
                &|_, _| 0,
            ];
            for place in writers {
                let keys = (0..keys).map(|n| (n, format!("{prefix}{n}").into_bytes()));
                let placed = keys.map(|(n, key)| (place(n, &key) as i32, key)).collect();
                prop_assert!(KeyPlacement::of("t", partitions as usize, &placed).allow_default().is_ok());
            }
        }
    }
}
