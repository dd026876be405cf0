//! How far a mirror has come, and the text in which that is stored.
//!
//! The text is a stored format, which `docs/transactions.md` describes: `steady-copy`, and then
//! `key=value` pairs. A reader ignores the keys and the trailing fields that it does not know, and
//! refuses another version.

use std::fmt::Write;

use crate::message::Message;

pub(super) const MARK: &str = "steady-copy";
const VERSION: &str = "1";

/// How many partitions one text holds. That keeps it under the 4,096 bytes that brokers allow by
/// default (`offset.metadata.max.bytes`), whatever the offsets and the topic's name.
pub(super) const PARTITIONS_PER_PAGE: usize = 50;

/// What a place is about. The numbers are checksums of ids, which old brokers lack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Identity {
    pub(super) source: String,
    pub(super) cluster: Option<u32>,
    pub(super) source_id: Option<u32>,
    pub(super) target_id: Option<u32>,
}

/// How far one partition of the source has been copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub(super) next: i64,
    pub(super) last: Option<LastRecord>,
}

/// The last record that was copied. It shows that a log is still the same one where no id can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LastRecord {
    pub(super) offset: i64,
    pub(super) checksum: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) identity: Identity,
    /// By the index of the source's partition.
    pub(super) partitions: Vec<Progress>,
}

/// One text of a stored place.
#[derive(Debug)]
pub(super) struct Page {
    pub(super) identity: Identity,
    /// How many partitions all pages have together.
    pub(super) total: usize,
    pub(super) partitions: Vec<Progress>,
}

impl LastRecord {
    pub(super) fn of(message: &Message) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&message.timestamp_millis().unwrap_or(-1).to_be_bytes());
        hasher.update(message.key().unwrap_or_default());
        hasher.update(message.value().unwrap_or_default());
        Self {
            offset: message.offset(),
            checksum: hasher.finalize(),
        }
    }
}

impl Place {
    /// The entry of a partition. One that the source has gained starts at offset 0.
    pub(super) fn partition(&mut self, index: i32) -> &mut Progress {
        let index = index as usize;
        if index >= self.partitions.len() {
            self.partitions.resize(index + 1, Progress::default());
        }
        &mut self.partitions[index]
    }

    /// Moves past `messages`, which are in the order of their offsets within each partition.
    pub(super) fn pass<'a>(&mut self, messages: impl DoubleEndedIterator<Item = &'a Message>) {
        for message in messages.rev() {
            let progress = self.partition(message.partition());
            if message.offset() >= progress.next {
                progress.next = message.offset() + 1;
                progress.last = Some(LastRecord::of(message));
            }
        }
    }

    pub(super) fn pages(&self) -> Vec<String> {
        let (identity, total) = (&self.identity, self.partitions.len());
        let mut head = format!("{MARK} version={VERSION} source={}", identity.source);
        for (key, checksum) in [
            ("cluster", identity.cluster),
            ("source_id", identity.source_id),
            ("target_id", identity.target_id),
        ] {
            head.extend(checksum.map(|it| format!(" {key}={it:x}")));
        }
        let page = |partitions: &[Progress]| {
            let mut text = format!("{head} partitions={total} at=");
            for Progress { next, last } in partitions {
                let _ = match last {
                    Some(last) => write!(text, "{next}/{}/{:x},", last.offset, last.checksum),
                    None => write!(text, "{next},"),
                };
            }
            text.pop();
            text
        };
        (self.partitions.chunks(PARTITIONS_PER_PAGE).map(page)).collect()
    }
}

impl Page {
    /// The error completes "the text ...".
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let mut words = text.split(' ');
        if words.next() != Some(MARK) {
            return Err("was not written by a copy");
        }
        let value = |key: &str| {
            let mut words = words.clone();
            words.find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
        };
        if value("version").is_some_and(|version| version != VERSION) {
            return Err("has a version that only a later release can read");
        }
        let checksum = |key| match value(key) {
            Some(digits) => u32::from_str_radix(digits, 16).ok().map(Some),
            None => Some(None),
        };
        let page = || {
            value("version")?;
            Some(Self {
                identity: Identity {
                    source: value("source")?.into(),
                    cluster: checksum("cluster")?,
                    source_id: checksum("source_id")?,
                    target_id: checksum("target_id")?,
                },
                total: value("partitions")?.parse().ok().filter(|&it| it > 0)?,
                partitions: (value("at")?.split(',').map(progress)).collect::<Option<_>>()?,
            })
        };
        page().ok_or("is damaged")
    }
}

fn progress(text: &str) -> Option<Progress> {
    let mut fields = text.split('/');
    let offset = |digits: &str| digits.parse().ok().filter(|&it: &i64| it >= 0);
    let next = offset(fields.next()?)?;
    let last = match fields.next() {
        None | Some("") => None,
        Some(digits) => Some(LastRecord {
            offset: offset(digits)?,
            checksum: u32::from_str_radix(fields.next()?, 16).ok()?,
        }),
    };
    Some(Progress { next, last })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SAMPLE: &str = "steady-copy version=1 source=orders cluster=5e1a07c2 source_id=9b \
                          target_id=c3d4 partitions=3 at=120/118/8f3a11c0,0,7";

    fn sample() -> Place {
        let last = Some(LastRecord {
            offset: 118,
            checksum: 0x8f3a_11c0,
        });
        let partitions = [(120, last), (0, None), (7, None)];
        Place {
            identity: Identity {
                source: "orders".into(),
                cluster: Some(0x5e1a_07c2),
                source_id: Some(0x9b),
                target_id: Some(0xc3d4),
            },
            partitions: partitions
                .map(|(next, last)| Progress { next, last })
                .into(),
        }
    }

    #[test]
    fn the_stored_form_is_fixed() {
        assert_eq!(sample().pages(), [SAMPLE]);
    }

    #[test]
    fn later_keys_and_fields_are_ignored() {
        let later = SAMPLE.replace("11c0,0,", "11c0/new,0///new,") + " new=1";
        for text in [SAMPLE, &later] {
            let page = Page::parse(text).unwrap();
            assert_eq!(page.identity, sample().identity);
            assert_eq!(page.partitions, sample().partitions);
        }
    }

    #[test]
    fn another_version_and_any_other_text_are_refused() {
        for (good, bad, why) in [
            ("version=1", "version=2", "later release"),
            ("steady-copy", "steady", "not written by a copy"),
            (" version=1", "", "damaged"),
            (",7", ",-7", "damaged"),
            ("/8f3a11c0", "", "damaged"),
            ("=9b", "=9g", "damaged"),
        ] {
            let error = Page::parse(&SAMPLE.replace(good, bad)).unwrap_err();
            assert!(error.contains(why), "{bad}: {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_place_fits_a_brokers_limit_and_is_read_back(
            source in "[a-zA-Z0-9._-]{1,249}",
            ids: [Option<u32>; 3],
            entries in prop::collection::vec((0..=i64::MAX, any::<Option<u32>>()), 1..160),
        ) {
            let [cluster, source_id, target_id] = ids;
            let entry = |&(next, checksum): &(i64, Option<u32>)| Progress {
                next,
                last: checksum.map(|checksum| LastRecord { offset: next, checksum }),
            };
            let place = Place {
                identity: Identity { source, cluster, source_id, target_id },
                partitions: entries.iter().map(entry).collect(),
            };
            let mut read = Vec::new();
            for text in place.pages() {
                prop_assert!(text.len() <= 4096);
                let page = Page::parse(&text).unwrap();
                prop_assert_eq!((&page.identity, page.total), (&place.identity, entries.len()));
                read.extend(page.partitions);
            }
            prop_assert_eq!(read, place.partitions);
        }
    }
}
