//! What the target's settings would do to records that keep their timestamps.

use std::collections::BTreeMap;

use steady_kafka_client::internal::{self, Annotate};
use steady_kafka_client::{Client, Error, ErrorKind, Remedy, Result};

use super::endpoint::Endpoint;
use crate::message::Message;

const ALLOW_EXPIRY: &str = "use a mirror's allow_expiry or RetentionCheck::allowing_expiry";

/// What one topic does to its records. `None` is no limit.
#[derive(Debug, Default)]
struct Policy {
    restamps: bool,
    compacts: bool,
    millis: Option<i64>,
    bytes: Option<i64>,
}

impl Policy {
    fn of(settings: &BTreeMap<String, String>) -> Self {
        let has = |name: &str, word| settings.get(name).is_some_and(|it| it.contains(word));
        let limit = |name: &str| {
            let limit = settings.get(name)?.parse().ok();
            limit.filter(|&it: &i64| it >= 0 && has("cleanup.policy", "delete"))
        };
        Self {
            restamps: has("message.timestamp.type", "LogAppendTime"),
            compacts: has("cleanup.policy", "compact"),
            millis: limit("retention.ms"),
            bytes: limit("retention.bytes"),
        }
    }
}

/// Finds the records that a topic would delete at once, or restamp, if they were copied to it with
/// their timestamps.
///
/// A [`Mirror`](crate::Mirror) has one of its own. This is for a [`Pipe`](crate::Pipe) that keeps
/// timestamps.
///
/// ```no_run
/// # use steady_kafka_client::{Client, Result};
/// # use steady_kafka_consumer_group::{Pipe, RetentionCheck};
/// # async fn example(kafka: Client, mut pipe: Pipe) -> Result<()> {
/// let mut retention = RetentionCheck::new((&kafka, "orders"), (&kafka, "archive")).await?;
/// while let Some(mut transaction) = pipe.begin().await? {
///     while let Some(order) = transaction.next().await? {
///         retention.check(&order)?;
///         let copy = order.to_record("archive");
///         transaction.enqueue(copy.original_timestamp_millis(order.timestamp_millis())).await?;
///     }
///     transaction.commit().await?;
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct RetentionCheck {
    /// Its clock tells a record's age.
    client: Client,
    source: Policy,
    target: Policy,
    allows_expiry: bool,
    allows_restamping: bool,
    has_warned: bool,
}

impl RetentionCheck {
    /// Reads the settings of `source` and `target`, each a client and a topic.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if the target is compacted or limited in size where the source is not,
    /// or if its settings may not be read. Also a target that stays missing, or does not answer.
    ///
    /// # Cancellation
    ///
    /// It changes nothing.
    pub async fn new(source: (&Client, &str), target: (&Client, &str)) -> Result<Self> {
        Self::open(source, target, false).await
    }

    /// As [`new`](Self::new), but it only warns of a target that may delete what the source would
    /// keep, and of the first record that the target would delete at once.
    ///
    /// # Errors
    ///
    /// A target that stays missing, or that does not answer.
    ///
    /// # Cancellation
    ///
    /// It changes nothing.
    pub async fn allowing_expiry(source: (&Client, &str), target: (&Client, &str)) -> Result<Self> {
        Self::open(source, target, true).await
    }

    pub(super) async fn open(
        source: (&Client, &str),
        target: (&Client, &str),
        allows_expiry: bool,
    ) -> Result<Self> {
        let (check, hazards) = Self::read(source, target).await?;
        if !(allows_expiry || hazards.is_empty()) {
            let advice = format!("Change that, or {ALLOW_EXPIRY}");
            let error = Error::new(ErrorKind::Config, hazards.join(". Also, "));
            return Err(error
                .with_remedy(Remedy::AllowExpiry, advice)
                .with_topic(target.1));
        }
        hazards.iter().for_each(|it| warn(format_args!("{it}")));
        Ok(Self {
            allows_expiry,
            ..check
        })
    }

    /// Also returns the ways in which the target may lose copies that no single record would show.
    async fn read(source: (&Client, &str), target: (&Client, &str)) -> Result<(Self, Vec<String>)> {
        let ((client, topic), mut hazards) = (target, Vec::new());
        let source = Endpoint::new("the source", source);
        let target = Endpoint::new("the target", target);
        // A topic that has just been made takes a moment to reach every broker.
        (client.partition_count(topic).await).map_err(|error| target.blame(error))?;
        let target = match target.settings().await {
            Ok(settings) => Policy::of(&settings),
            Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported) => {
                hazards.push(format!(
                    "it is not known whether the target deletes or restamps old records: {error}"
                ));
                Policy::default()
            }
            Err(error) => return Err(target.blame(error)),
        };
        // A source that cannot tell is taken to keep everything, which refuses the most.
        let source = Policy::of(&source.settings().await.unwrap_or_default());
        if target.compacts && !source.compacts {
            hazards.push(format!(
                "topic {topic:?} of the target has cleanup.policy=compact and the source is not \
                 known to, so the target keeps only each key's last record"
            ));
        }
        if let Some(bytes) = target.bytes
            && source.bytes.is_none_or(|own| own > bytes)
        {
            hazards.push(format!(
                "topic {topic:?} of the target has retention.bytes={bytes}, so it deletes the \
                 oldest records of a partition that grows past that"
            ));
        }
        let check = Self {
            client: client.clone(),
            source,
            target,
            allows_expiry: false,
            allows_restamping: false,
            has_warned: false,
        };
        Ok((check, hazards))
    }

    /// Whether a record passes although the target has `message.timestamp.type=LogAppendTime`.
    #[must_use]
    pub fn allow_restamping(mut self, allows: bool) -> Self {
        self.allows_restamping = allows;
        self
    }

    /// Checks a record of the source.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if the target would restamp it, or if it is older than the target's
    /// `retention.ms` and not than the source's.
    pub fn check(&mut self, message: &Message) -> Result<()> {
        let Some(timestamp) = message.timestamp_millis() else {
            return Ok(());
        };
        let place = || format!("{} offset {}", message.batch.partition, message.offset());
        let refuse = |why: String, remedy, advice: &str| {
            let error = Error::new(ErrorKind::Config, why).with_remedy(remedy, advice);
            Err(error.with_partition(message.topic(), message.partition()))
        };
        if self.target.restamps && !self.allows_restamping {
            let why = format!(
                "{} was not copied: the target has message.timestamp.type=LogAppendTime, so it \
                 would replace the timestamp",
                place()
            );
            let advice = "Set that to CreateTime, or call allow_restamping";
            return refuse(why, Remedy::AllowRestamping, advice);
        }
        let now_millis = internal::cluster(&self.client).environment().now_millis();
        let age = now_millis.saturating_sub(timestamp);
        let Some(limit) = (self.target.millis).filter(|&it| age > it && !self.target.restamps)
        else {
            return Ok(());
        };
        let why = || {
            format!(
                "it is {age} ms old, and the target has retention.ms={limit}, so the target may \
                 delete it at once"
            )
        };
        // A log keeps expired records until their whole segment has expired, so most sources have some.
        if !self.allows_expiry && self.source.millis.is_none_or(|own| age <= own) {
            let why = format!("{} was not copied: {}", place(), why());
            let advice = format!("Raise the target's retention.ms, or {ALLOW_EXPIRY}");
            return refuse(why, Remedy::AllowExpiry, &advice);
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            let (place, why) = (place(), why());
            warn(format_args!(
                "{place} is copied, but {why}. Others like it get no warning"
            ));
        }
        Ok(())
    }
}

fn warn(message: std::fmt::Arguments<'_>) {
    tracing::warn!(target: "steady_kafka::mirror", event = "target_retention", "{message}");
}
