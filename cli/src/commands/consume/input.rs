//! What `consume` reads: the topics and partitions that its flags come to, as a reader or a member.

use steady_kafka::admin::Admin;
use steady_kafka::{Client, Consumer, OnGap, Reader, TopicPartition};

use super::filter::Filter;
use super::key;
use super::pattern::{self, Pattern};
use super::span::Span;
use crate::exit::{Failure, Result};
use crate::position::{Offsets, Place};
use crate::time_search;

pub struct Input {
    /// Each with the one partition that is read of it, or `None` for all.
    pub topics: Vec<(String, Option<i32>)>,
    pub patterns: Vec<Pattern>,
    /// The topics that no pattern matches.
    pub exceptions: Vec<String>,
    pub span: Span,
    /// Where a reader starts in these partitions, whatever `span` says.
    pub starts: Offsets,
    /// The offsets at which `span` ends, if it has an end.
    pub stops: Offsets,
    pub stops_at_end: bool,
    pub on_gap: OnGap,
}

impl Input {
    /// A job that has an end reads the topics that match at its start.
    pub async fn fix_topics(&mut self, client: &Client) -> Result {
        if self.stops_at_end {
            let patterns = std::mem::take(&mut self.patterns);
            let matches = pattern::matches(client, &patterns, &self.exceptions).await?;
            self.topics.extend(matches.into_iter().map(|it| (it, None)));
        }
        self.topics.sort();
        self.topics.dedup();
        Ok(())
    }

    /// Keeps of each topic only the partition of the filter's key, where that can be told.
    pub async fn narrow(&mut self, client: &Client, filter: &mut Filter) -> Result {
        let Some(key) = &filter.key else {
            return Ok(());
        };
        for (topic, only) in self.topics.iter_mut().filter(|(_, only)| only.is_none()) {
            let found = key::partition_of(client, topic, key, self.span.start()).await?;
            if let Some((partition, rule)) = found {
                *only = Some(partition);
                filter.rules.push((topic.clone(), rule));
                if !self.stops_at_end {
                    tokio::spawn(key::warn_of_growth(client.clone(), topic.clone(), rule));
                }
            }
        }
        Ok(())
    }

    /// Has reading start where the flags say, or fails if it would not.
    pub async fn fix_start(
        &mut self,
        client: &Client,
        group: Option<&str>,
        is_share: bool,
    ) -> Result {
        let is_read = |topic: &str| self.has_topic(topic);
        if let Some(group) = group
            && !self.span.applies_to(client, group, is_read).await?
        {
            return Ok(());
        }
        // Only the library can create a share group, so that starts at the broker's answer.
        if let Some(millis) = self.span.start_time().filter(|_| !is_share) {
            return self.start_at_time(client, group, millis).await;
        }
        let Place::Offset(start) = self.span.start() else {
            return Ok(());
        };
        if group.is_none() && !self.span.has_end() {
            return Ok(());
        }
        let partitions = self.partitions(client).await?;
        let ends = Place::End.offsets(client, &partitions).await?;
        // A group would commit the start, and later pass over the records that come before it.
        let (decisive, advice) = match group {
            Some(_) => (
                ends.iter().min_by_key(|(_, end)| **end),
                "A group starts there in every partition. To place each, use `steady groups reset -p`",
            ),
            None => (
                ends.iter().max_by_key(|(_, end)| **end),
                "`steady topics offsets` lists what each partition holds",
            ),
        };
        match decisive {
            Some((at, &end)) if end < start => Err(Failure::failed(format!(
                "{at} has no offset {start}: its log ends at {end}. {advice}"
            ))),
            _ => Ok(()),
        }
    }

    /// The library would start at the broker's answer for a time, which may be too early.
    async fn start_at_time(&mut self, client: &Client, group: Option<&str>, millis: i64) -> Result {
        let partitions = self.partitions(client).await?;
        let answers = Place::Time(millis).estimate(client, &partitions).await?;
        self.starts = answers.clone();
        time_search::move_to_records(client, &mut self.starts, millis).await?;
        let Some(group) = group.filter(|_| self.starts != answers) else {
            // A topic that a reader is given by name may not be deleted, unlike one that matches.
            if !self.patterns.is_empty() {
                self.starts.retain(|at, start| *start != answers[at]);
            }
            return Ok(());
        };
        let admin = Admin::new(client);
        let committed = admin.alter_group_offsets(group, self.starts.clone()).await;
        if let Err(error) = committed.all() {
            // Another member that was started with the same flags may have been first.
            let offsets = admin.group_offsets(group).await?;
            if !partitions.iter().all(|at| offsets.contains_key(at)) {
                return Err(Failure::from(error).context("cannot start the group at that time"));
            }
        }
        Ok(())
    }

    pub async fn fix_stops(&mut self, client: &Client) -> Result {
        if self.span.has_end() {
            let partitions = self.partitions(client).await?;
            self.stops = self.span.stops(client, &partitions).await?;
        }
        Ok(())
    }

    pub async fn open(&self, client: &Client) -> Result<Reader> {
        let mut builder = Reader::builder(client)
            .from(self.span.start())
            .on_gap(self.on_gap);
        for (topic, only) in &self.topics {
            builder = match only {
                Some(partition) => builder.partition(topic, *partition),
                None => builder.topic(topic),
            };
        }
        for (at, &offset) in &self.starts {
            builder = builder.partition_from(at.topic(), at.partition(), offset);
        }
        for pattern in &self.patterns {
            builder = builder.pattern(pattern.for_whole_names());
        }
        for topic in &self.exceptions {
            builder = builder.except_topic(topic);
        }
        if self.stops_at_end {
            builder = builder.stop_before(self.stops.clone());
        }
        Ok(builder.open().await?)
    }

    pub async fn join(&self, client: &Client, group: &str) -> Result<Consumer> {
        let mut builder = Consumer::builder(client, group, self.span.group_start())
            .topics(self.names())
            .on_gap(self.on_gap);
        for pattern in &self.patterns {
            builder = builder.pattern(pattern.for_whole_names());
        }
        for topic in &self.exceptions {
            builder = builder.except_topic(topic);
        }
        if self.stops_at_end {
            builder = builder.stop_before(self.stops.clone());
        }
        Ok(builder.join().await?)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().map(|(name, _)| name.as_str())
    }

    fn has_topic(&self, topic: &str) -> bool {
        self.names().any(|name| name == topic) || self.patterns.iter().any(|it| it.matches(topic))
    }

    /// The partitions that are read of the topics that exist now.
    async fn partitions(&self, client: &Client) -> Result<Vec<TopicPartition>> {
        let mut partitions = Vec::new();
        let matches = pattern::existing(client, &self.patterns, &self.exceptions).await?;
        let matches = Vec::from_iter(matches.into_iter().map(|topic| (topic, None)));
        for (topic, only) in self.topics.iter().chain(&matches) {
            let count = client.partition_count(topic).await?;
            let indexes = match *only {
                None => 0..count,
                Some(index) if index < count => index..index + 1,
                Some(index) => {
                    let last = count - 1;
                    return Err(Failure::failed(format!(
                        "topic {topic:?} has no partition {index}. Give -p one from 0 to {last}"
                    )));
                }
            };
            partitions.extend(indexes.map(|index| TopicPartition::new(topic, index)));
        }
        partitions.sort();
        partitions.dedup();
        Ok(partitions)
    }
}
