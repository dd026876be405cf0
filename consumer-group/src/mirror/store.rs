//! The groups on the target that hold a mirror's place, and that say which mirror may move it.
//!
//! Each is named after the user's group and never joined, and has one offset, in partition 0 of the
//! target topic. So the target needs no topic of the source's name, and no consumer reads them.
//!
//! Mirrors with different transactional ids do not fence each other, so they take turns through
//! the owner. A new mirror stores a token there, and then waits for a stable place (KIP-447). A
//! transaction makes its place pending, and then commits only if the token is still its own. So
//! either the transaction sees the new mirror, or the new mirror waits for the transaction.

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka_client::admin::{Admin, OffsetAt};
use steady_kafka_client::internal::{self, Annotate, FromMember, SharedName, taken_over};
use steady_kafka_client::{
    Client, Error, ErrorKind, GroupOffsets, Result, TopicPartition, TransactionalProducer,
};
use tokio::time::{Instant, sleep, timeout};

use super::place::{MARK, PARTITIONS_PER_PAGE, Page, Place};

/// How long a transaction of another id may stay open after its process has died. It is the most
/// that brokers allow by default (`transaction.max.timeout.ms`).
const LONGEST_TRANSACTION: Duration = Duration::from_secs(15 * 60);
/// After how long a wait for such a transaction is reported.
const NOTICEABLE: Duration = Duration::from_secs(5);

/// The advice for a place that is of no use.
pub(super) const ANOTHER_GROUP: &str = "To copy this source from its beginning, give another group";

pub(super) struct Store {
    admin: Admin,
    group: String,
    partition: TopicPartition,
    /// The text by which the owner's group names this mirror.
    token: String,
    /// The offset beside each text. It follows the end of the partition, so that tools which watch
    /// every group see no growing lag. Nothing reads it back.
    offset: i64,
    /// The pages as they were last committed.
    pages: Vec<String>,
}

impl Store {
    pub(super) fn new(target: &Client, topic: &str, group: &str, transactional_id: &str) -> Self {
        let id = crc32fast::hash(transactional_id.as_bytes());
        let run = internal::cluster(target).environment().seed();
        Self {
            admin: Admin::new(target),
            group: group.into(),
            partition: TopicPartition::new(topic, 0),
            token: format!("{MARK} owner={id:08x}{run:016x}"),
            offset: 0,
            pages: Vec::new(),
        }
    }

    fn group_of(&self, part: impl std::fmt::Display) -> String {
        format!("{}.{MARK}.{part}", self.group)
    }

    async fn text(&self, group: &str, is_stable: bool) -> Result<Option<String>> {
        let partitions = BTreeSet::from([self.partition.clone()]);
        let mut admin = self.admin.clone();
        if is_stable {
            admin = admin.retry_for(LONGEST_TRANSACTION);
        }
        let read = internal::committed_offsets(&admin, group, &partitions, is_stable);
        let mut read = std::pin::pin!(read);
        let mut found = match timeout(NOTICEABLE, &mut read).await {
            Ok(found) => found,
            Err(_) => {
                tracing::warn!(
                    target: "steady_kafka::mirror",
                    event = "waiting_for_place",
                    "waiting for the offset of group {group:?} on the target. If a copy with \
                     another transactional id was killed, its transaction must time out first",
                );
                read.await
            }
        }?;
        Ok(found.remove(&self.partition).map(|it| it.metadata))
    }

    /// The stored place. With `is_stable`, it waits for any transaction that is changing it.
    pub(super) async fn read(&self, is_stable: bool) -> Result<Option<Place>> {
        let Some(first) = self.page(0, is_stable).await? else {
            return Ok(None);
        };
        let (total, mut partitions) = (first.total, first.partitions);
        for index in 1..total.div_ceil(PARTITIONS_PER_PAGE) {
            let page = self.page(index, is_stable).await?;
            let page = page.ok_or_else(|| self.unreadable(index, "is gone"))?;
            partitions.extend(page.partitions);
        }
        // Without `is_stable`, a running mirror may have added a partition between two reads.
        if partitions.len() < total {
            return Err(self.unreadable(0, "names more partitions than are stored"));
        }
        let identity = first.identity;
        Ok(Some(Place {
            identity,
            partitions,
        }))
    }

    async fn page(&self, index: usize, is_stable: bool) -> Result<Option<Page>> {
        let text = self.text(&self.group_of(index), is_stable).await?;
        let page = text.as_deref().map(Page::parse).transpose();
        page.map_err(|why| self.unreadable(index, why))
    }

    fn unreadable(&self, index: usize, why: &str) -> Error {
        let message = format!(
            "it is not known how far the copy has come: the text beside the offset of group {:?} \
             {why}",
            self.group_of(index)
        );
        Error::new(ErrorKind::NoOffset, message).advice(ANOTHER_GROUP)
    }

    /// Makes this mirror the owner. From then on no other can commit.
    pub(super) async fn take_over(&mut self, producer: &mut TransactionalProducer) -> Result<()> {
        self.follow_end().await;
        let owner = self.group_of("owner");
        let transaction = producer.begin().await?;
        transaction.add_offsets(self.offsets(&owner, self.token.clone()));
        transaction.commit().await?;
        // Before Kafka 2.5 no read is stable, and a commit shows a moment after its answer.
        let deadline = Instant::now() + NOTICEABLE;
        while self.text(&owner, true).await?.as_ref() != Some(&self.token) {
            if Instant::now() >= deadline {
                return Err(taken_over(&owner).fatal());
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// Only other tools read the offset, so a failure here must not hold up the mirror.
    pub(super) async fn follow_end(&mut self) {
        let end = (self.admin).list_offsets([(self.partition.clone(), OffsetAt::End)]);
        if let Ok(ends) = timeout(Duration::from_secs(1), end).await
            && let Some(Ok(end)) = ends.get(&self.partition)
        {
            self.offset = *end;
        }
    }

    /// What a transaction commits to store `pages`. A renewal has all that could expire, and any
    /// other only the pages that have changed.
    pub(super) fn changes(&self, pages: &[String], is_renewal: bool) -> Vec<GroupOffsets> {
        let owner = self.group_of("owner");
        let pages = (pages.iter().enumerate())
            .filter(|&(index, text)| is_renewal || self.pages.get(index) != Some(text))
            .map(|(index, text)| (self.group_of(index), text));
        let texts = pages.chain(is_renewal.then(|| (owner.clone(), &self.token)));
        let guarded = |(group, text): (String, &String)| {
            let offsets = self.offsets(&group, text.clone());
            offsets.while_owner(&owner, self.partition.clone(), &self.token)
        };
        texts.map(guarded).collect()
    }

    pub(super) fn note_committed(&mut self, pages: Vec<String>) {
        self.pages = pages;
    }

    fn offsets(&self, group: &str, text: String) -> GroupOffsets {
        let topic = self.partition.name().clone();
        GroupOffsets::new(group).offset_with(topic, 0, self.offset, None, text)
    }
}
