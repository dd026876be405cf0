//! Settings for a re-drive, and opening it.

use std::collections::BTreeSet;
use std::sync::Arc;

use steady_kafka_client::internal::{self, check_topic_name};
use steady_kafka_client::{Client, Error, ErrorKind, Producer, ProducerBuilder, Result};

use super::expiry::check_unsent;
use super::input::Input;
use super::output::Output;
use super::place::Place;
use super::router::{Router, Routing};
use super::{Redrive, RedriveSummary, Work};

/// Settings for a [`Redrive`]. Those for fetching and producing start from its client's.
///
/// ```no_run
/// # use steady_kafka_client::{Client, Result};
/// # use steady_kafka_consumer_group::Redrive;
/// # async fn example(kafka: Client) -> Result<()> {
/// let mut redrive = Redrive::builder(&kafka, "orders.dead", "orders.redrive-billing")
///     .only_group("billing")
///     .dry_run(true)
///     .open()
///     .await?;
/// redrive.run().await?;
/// println!("{} would be sent", redrive.summary().sent());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RedriveBuilder {
    client: Client,
    topic: Arc<str>,
    group: String,
    routing: Routing,
    producer: ProducerBuilder,
    transactional_id: Option<String>,
    is_dry_run: bool,
}

impl RedriveBuilder {
    pub(super) fn new(client: &Client, topic: &str, group: &str) -> Self {
        Self {
            client: client.clone(),
            topic: topic.into(),
            group: group.into(),
            routing: Routing::default(),
            producer: Producer::builder(client),
            transactional_id: Some(format!("steady-redrive-{group}-{topic}")),
            is_dry_run: false,
        }
    }

    /// Whether it only reads, and its summary says what would go where. It then writes nothing,
    /// commits nothing and fences nobody.
    pub fn dry_run(mut self, is_dry_run: bool) -> Self {
        self.is_dry_run = is_dry_run;
        self
    }

    /// Sends every dead letter to this topic instead, placed by its key.
    pub fn to(mut self, topic: impl Into<String>) -> Self {
        self.routing.to = Some(topic.into());
        self
    }

    /// Sends only the dead letters that this group gave up, from a topic that several share.
    ///
    /// The place moves past the others, so each such choice needs a group of its own to keep the
    /// place. That is checked.
    pub fn only_group(mut self, group: impl Into<String>) -> Self {
        self.routing.only_group = Some(group.into());
        self
    }

    /// Whether to pass over, with a warning for each, the records that are not dead letters or whose
    /// topic or partition is gone. By default the first of them ends the run.
    pub fn skip_invalid(mut self, skips: bool) -> Self {
        self.routing.skips_invalid = skips;
        self
    }

    /// Replaces the id `steady-redrive-GROUP-TOPIC`. All runs for a group and topic must have the
    /// same, or two at a time double records.
    pub fn transactional_id(mut self, id: impl Into<String>) -> Self {
        self.transactional_id = Some(id.into());
        self
    }

    /// Goes without transactions, as it does by itself on a cluster that has none. It then commits
    /// after each record, so a run that is killed may have one sent twice. Two runs at a time may
    /// each send all of them.
    pub fn without_transactions(mut self) -> Self {
        self.transactional_id = None;
        self
    }

    /// Changes the producer's settings, for example to add an interceptor.
    pub fn producer(mut self, change: impl FnOnce(ProducerBuilder) -> ProducerBuilder) -> Self {
        self.producer = change(self.producer);
        self
    }

    /// Fences any earlier run, reads the group's offsets, and notes where the topic ends.
    ///
    /// # Errors
    ///
    /// A bad setting, a topic that stays missing for 10 s, a denial, or a coordinator that is not
    /// reached. [`ErrorKind::Config`] if the group has members, or has kept the place for another
    /// [`only_group`](Self::only_group). [`ErrorKind::NoOffset`] if the group has no offset for a
    /// partition whose dead letters are so old that a run may have sent them before its offset expired.
    ///
    /// # Cancellation
    ///
    /// An earlier run may have been fenced. Nothing has been sent.
    pub async fn open(self) -> Result<Redrive> {
        self.validate()?;
        let (cluster, mut topics) = (internal::cluster(&self.client), BTreeSet::new());
        topics.extend(
            [&*self.topic]
                .into_iter()
                .chain(self.routing.to.as_deref())
                .map(Arc::from),
        );
        let _interests = cluster.follow(&topics).await?;
        let partitions = cluster.view().partitions([&self.topic]);

        let place = Place::new(
            &self.client,
            self.group.clone(),
            self.routing.only_group.as_deref(),
        );
        place.check_vacancy().await?;
        let output = match self.is_dry_run {
            true => Output::dry_run(place),
            false => Output::open(place, self.producer, self.transactional_id).await?,
        };
        let committed = output.place().read(&partitions, !self.is_dry_run).await?;
        let unstarted = Vec::from_iter(partitions.iter().filter(|at| !committed.contains_key(at)));
        check_unsent(&self.client, &self.group, &unstarted).await?;
        let summary = RedriveSummary::new(!committed.is_empty());
        let work = Work {
            input: Input::open(&self.client, partitions, &committed).await?,
            router: Router::new(cluster.clone(), self.routing),
            output,
        };
        Ok(Redrive {
            work: Some(work),
            summary,
        })
    }

    fn validate(&self) -> Result<()> {
        check_topic_name(&self.topic)?;
        self.routing
            .to
            .as_deref()
            .map_or(Ok(()), check_topic_name)?;
        let mistake = if self.group.is_empty() || self.group.len() > i16::MAX as usize {
            "a group id must have 1 to 32,767 bytes"
        } else if self.routing.to.as_deref() == Some(&self.topic) {
            "dead letters cannot be re-driven to the topic that holds them"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, mistake))
    }
}
