//! Which of the records that are read the user wants.

use std::ops::Range;
use std::sync::Once;

use steady_kafka::MessageRef;
use steady_kafka::doctor::KeyRule;

/// By default it admits every record.
#[derive(Default)]
pub struct Filter {
    pub key: Option<Box<[u8]>>,
    pub timestamps: Option<Range<i64>>,
    /// The topics of which only the key's partition is read, and the rule that chose it.
    pub rules: Vec<(String, KeyRule)>,
}

impl Filter {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.key.is_some() || self.timestamps.is_some()
    }

    #[inline]
    pub fn admits(&self, record: &MessageRef<'_>) -> bool {
        !self.is_on() || self.has_key(record) && self.is_in_time(record)
    }

    fn has_key(&self, record: &MessageRef<'_>) -> bool {
        // Another key that is out of place here shows what the sample has missed.
        if let Some((topic, rule)) = self.rules.iter().find(|(it, _)| it == record.topic())
            && let Some(proper) = record.key().and_then(|key| rule.partition_of(key))
            && proper != record.partition()
        {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                tracing::warn!(
                    "offset {} of {topic} partition {} has a key that {rule} puts elsewhere, so \
                     other partitions may have your key too. Leave out --one-partition",
                    record.offset(),
                    record.partition(),
                );
            });
        }
        self.key.is_none() || record.key() == self.key.as_deref()
    }

    fn is_in_time(&self, record: &MessageRef<'_>) -> bool {
        let Some(wanted) = &self.timestamps else {
            return true;
        };
        let Some(millis) = record.timestamp_millis() else {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                tracing::warn!(
                    "records without a timestamp are in no span of time, and are left out. The \
                     first is offset {} of {} partition {}",
                    record.offset(),
                    record.topic(),
                    record.partition(),
                );
            });
            return false;
        };
        wanted.contains(&millis)
    }
}
