//! The application's own text beside the offsets of one partition.
//!
//! A text holds from some offset on, so a commit never stores one that describes unfinished work.
//! It is stored with every later commit too, also by the partition's next owners.

use std::collections::BTreeMap;
use std::sync::Arc;

use steady_kafka_client::internal::{COMMIT_PREFIX, user_pair, user_text};
use steady_kafka_client::{Error, ErrorKind, Result};

use crate::support::Empty;

/// Kafka's default `offset.metadata.max.bytes` of 4,096, less room for this client's own keys.
const MAX_BYTES: usize = 3840;

/// The application's text, in the form in which it is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct UserText(Option<Arc<str>>);

impl UserText {
    pub(crate) fn new(text: &str) -> Self {
        Self((!text.is_empty()).then(|| user_pair(text).into()))
    }

    /// What follows this client's own keys.
    pub(crate) fn pair(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }

    /// The length of the encoded text, without its key.
    pub(crate) fn len(&self) -> usize {
        (self.pair().split_once('=')).map_or(0, |(_, value)| value.len())
    }

    pub(crate) fn decode(&self) -> Option<String> {
        let stored = format!("{COMMIT_PREFIX}{}", self.0.as_ref()?);
        Some(user_text(&stored).into_owned())
    }
}

/// The longest text that the coordinator is not known to refuse.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TextLimit(usize);

impl Default for TextLimit {
    fn default() -> Self {
        Self(MAX_BYTES)
    }
}

impl TextLimit {
    pub(crate) fn check(self, text: &UserText) -> Result<()> {
        let (len, limit) = (text.len(), self.0);
        if len <= limit {
            return Ok(());
        }
        let why = match limit {
            MAX_BYTES => {
                "which leaves room for the client's own within Kafka's default \
                          offset.metadata.max.bytes"
            }
            _ => "since the broker's offset.metadata.max.bytes has refused more",
        };
        let message = format!(
            "the commit metadata takes {len} bytes, and the most is {limit}, {why}. A space, a % \
             and each byte that is not printable ASCII take three"
        );
        Err(Error::new(ErrorKind::TooLarge, message))
    }

    /// `text`, or none if it would keep its offset from being committed.
    pub(super) fn apply(self, text: &UserText) -> UserText {
        UserText(text.0.clone().filter(|_| text.len() <= self.0))
    }

    /// The coordinator has answered OFFSET_METADATA_TOO_LARGE for a commit with this text.
    pub(crate) fn handle_refusal(&mut self, text: &UserText) {
        let len = text.len();
        if (1..=self.0).contains(&len) {
            self.0 = len - 1;
            tracing::warn!(
                target: "steady_kafka::consumer",
                event = "commit_metadata_dropped",
                bytes = len,
                "the broker has refused commit metadata of {len} bytes. Offsets are committed \
                 without any text that long. Shorten it, or raise offset.metadata.max.bytes",
            );
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct UserMetadata {
    /// The text for the offsets below all of `later`.
    text: UserText,
    /// Each text by the first offset that it holds for.
    later: BTreeMap<i64, UserText>,
    /// How often the text of an offset that was reached already has been changed, and how many of
    /// those changes are in the last commit that was sent, and in the last that was confirmed.
    changes: u32,
    sent: u32,
    stored: u32,
}

impl Empty for UserMetadata {
    const EMPTY: &'static Self = &Self {
        text: UserText(None),
        later: BTreeMap::new(),
        changes: 0,
        sent: 0,
        stored: 0,
    };

    fn is_empty(&self) -> bool {
        self == Self::EMPTY
    }
}

impl UserMetadata {
    /// The text to commit with `offset`.
    pub(crate) fn at(&self, offset: i64) -> &UserText {
        let reached = self.later.range(..=offset).next_back();
        reached.map_or(&self.text, |(_, text)| text)
    }

    /// Whether a commit is due even if the offset has not moved.
    #[inline]
    pub(super) fn has_changed(&self) -> bool {
        self.changes != self.stored
    }

    /// Takes the group's text for a partition that has just been assigned, unless this member has a
    /// newer one from before it lost the partition.
    pub(crate) fn handle_assigned(&mut self, stored: UserText) {
        if !self.has_changed() {
            self.text = stored;
        }
    }

    /// Sets the text from an offset on, or with `None` from `finished`, where the partition stands.
    pub(crate) fn set(&mut self, from: Option<i64>, text: UserText, finished: i64) {
        let is_reached = from.is_none_or(|from| from <= finished);
        self.changes = self.changes.wrapping_add(is_reached.into());
        match from {
            Some(from) => drop(self.later.insert(from, text)),
            None => {
                self.settle(finished);
                self.text = text;
            }
        }
    }

    /// Drops the texts that no commit will store. Of the offsets below `finished`, only
    /// `committable` may yet be committed.
    pub(super) fn prune(&mut self, committable: i64, finished: i64) {
        let start = |offset| Some(*self.later.range(..=offset).next_back()?.0);
        let needed = [committable, finished].map(start);
        let is_spent = |from: &i64, _: &mut UserText| !needed.contains(&Some(*from));
        self.later.extract_if(..=finished, is_spent).for_each(drop);
    }

    pub(crate) fn note_sent(&mut self) {
        self.sent = self.changes;
    }

    pub(super) fn confirm(&mut self, offset: i64) {
        self.stored = self.sent;
        self.settle(offset);
    }

    /// The records from `offset` on no longer count, and nor do the texts that follow them.
    pub(super) fn forget_after(&mut self, offset: i64) {
        self.settle(offset);
        self.later.clear();
    }

    fn settle(&mut self, offset: i64) {
        while let Some(first) = self.later.first_entry().filter(|it| *it.key() <= offset) {
            self.text = first.remove();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::buffer::{CommitMetadata, StartAt};

    #[test]
    fn the_longest_text_fits_kafkas_default_limit_beside_the_longest_of_ours() {
        let ours = CommitMetadata {
            began_with: Some(i32::MIN),
            began_at: Some(i64::MIN),
            start_at: Some(StartAt::Time(i64::MIN)),
            subscription: Some(u32::MAX),
            cluster: Some(u32::MAX),
            topic: Some(u32::MAX),
        };
        let [longest, longer] = [0, 1].map(|more| UserText::new(&"=".repeat(MAX_BYTES + more)));
        let stored = format!("{ours}{}", longest.pair());
        assert!(stored.len() <= 4096 && CommitMetadata::parse(&stored) == Some(ours));
        TextLimit::default().check(&longest).unwrap();
        TextLimit::default().check(&longer).unwrap_err();
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Each step sets a text for an offset ahead, finishes some records, and may commit.
        #[test]
        fn an_offset_has_the_text_that_was_set_for_the_last_offset_up_to_it(
            steps in prop::collection::vec((1..5i64, 0..4i64, any::<bool>()), 0..20),
        ) {
            let (mut user, mut all, mut finished) = (UserMetadata::default(), BTreeMap::new(), 0);
            for (number, (ahead, progress, commits)) in steps.into_iter().enumerate() {
                user.set(Some(finished + ahead), UserText::new(&number.to_string()), finished);
                user.prune(finished, finished);
                all.insert(finished + ahead, number.to_string());
                prop_assert!(user.later.len() <= 5);
                finished += progress;
                if commits {
                    user.confirm(finished);
                }
                let expected = all.range(..=finished).next_back().map(|(_, text)| text.clone());
                prop_assert_eq!(user.at(finished).decode(), expected);
            }
        }
    }
}
