//! What the response to a `read_committed` Fetch shows of the transactions in its partitions.

use std::collections::BTreeMap;
use std::ops::Range;

use steady_kafka_client::internal::left_out;
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::messages::{FetchResponse, fetch};

use super::batch::{check, verified_batches};
use crate::TopicPartition;
use crate::fetch::Aborted;

/// What a `read_committed` Fetch has shown of one partition.
#[derive(Debug, Default)]
pub(super) struct StableLog {
    /// From the last stable offset to the high watermark.
    unstable: Range<i64>,
    /// The last offset of the last whole batch in the response.
    last_offset: Option<i64>,
    /// The first and the last offset of each batch that is neither aborted nor a marker.
    committed: BTreeMap<i64, i64>,
}

impl StableLog {
    fn new(partition: fetch::ResponsePartition) -> Result<Self> {
        check(partition.error_code, &None)?;
        let listed = partition.aborted_transactions.into_iter().flatten();
        let mut aborted =
            Aborted::new(listed.map(|it| (it.producer_id, it.first_offset)).collect());
        let mut log = Self {
            unstable: partition.last_stable_offset..partition.high_watermark,
            ..Self::default()
        };
        for batch in verified_batches(partition.records.unwrap_or_default()) {
            let batch = match batch {
                Ok(batch) => batch,
                Err(_) if log.last_offset.is_some() => break,
                Err(error) => return Err(Error::new(ErrorKind::Corrupt, error.to_string())),
            };
            let (producer, last) = (batch.producer_id(), batch.last_offset());
            let is_aborted = batch.is_transactional() && aborted.covers(producer, last);
            match (is_aborted, batch.is_control()) {
                // A producer has one transaction at a time, so its next marker ends that one.
                (true, true) => aborted.end(producer),
                (false, false) => _ = log.committed.insert(batch.base_offset(), last),
                _ => {}
            }
            log.last_offset = Some(last);
        }
        Ok(log)
    }

    /// `None` if the response ends before `offset`.
    pub fn is_committed(&self, offset: i64) -> Option<bool> {
        let batch = self.committed.range(..=offset).next_back();
        (offset <= self.last_offset?).then(|| batch.is_some_and(|(_, &last)| offset <= last))
    }

    /// How many of the offsets that follow an aborted one are known to hold no committed record.
    pub fn aborted_after(&self, offset: i64) -> i64 {
        let next_committed = self.committed.range(offset..).next();
        let last = next_committed.map(|(&first, _)| first.saturating_sub(1));
        (last.or(self.last_offset)).map_or(0, |last| last.saturating_sub(offset))
    }

    /// Whether the log has a record at `offset` that is in an open transaction, or behind one.
    pub fn is_unstable(&self, offset: i64) -> bool {
        self.unstable.contains(&offset)
    }
}

/// A Fetch response without its records. It is made outside the member's mutex.
#[derive(Debug)]
pub(super) struct TransactionOutcomes {
    logs: Result<BTreeMap<TopicPartition, Result<StableLog>>>,
    pub bytes: usize,
    pub throttle_time_ms: i32,
}

impl TransactionOutcomes {
    pub fn new(reply: FetchResponse) -> Self {
        let (mut logs, mut bytes) = (BTreeMap::new(), 0);
        for topic in reply.responses {
            for partition in topic.partitions {
                bytes += partition.records.as_ref().map_or(0, |it| it.len());
                let at = TopicPartition::new(&topic.topic, partition.partition_index);
                logs.insert(at, StableLog::new(partition));
            }
        }
        Self {
            logs: check(reply.error_code, &None).map(|()| logs),
            bytes,
            throttle_time_ms: reply.throttle_time_ms,
        }
    }

    /// For a Fetch that could not be sent.
    pub fn failed(error: Error) -> Self {
        Self {
            logs: Err(error),
            bytes: 0,
            throttle_time_ms: 0,
        }
    }

    pub fn log(&self, at: &TopicPartition) -> Result<&StableLog> {
        let log = self.logs.as_ref().map_err(Error::clone)?.get(at);
        log.ok_or_else(left_out)?.as_ref().map_err(Error::clone)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use steady_kafka_protocol::ProducerId;
    use steady_kafka_protocol::compression::Codec;
    use steady_kafka_protocol::record::{BatchBuilder, BatchHeader};

    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Entry {
        Data,
        Commit,
        Abort,
    }

    fn batch(offset: usize, (producer, entry): (i64, Entry)) -> Vec<u8> {
        let mut builder = BatchBuilder::new(Vec::new());
        builder.push(0, None, None, std::iter::empty());
        let (body, summary) = builder.finish();
        let mut header = BatchHeader::new(summary, Codec::None);
        (header.base_offset, header.producer_id) = (offset as i64, ProducerId(producer));
        (header.transactional, header.control) = (true, entry != Entry::Data);
        [&header.encode(&body)[..], &body].concat()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_response_that_is_cut_anywhere_decides_exactly_its_whole_batches(
            mut log in prop::collection::vec(
                (0..3i64, prop::sample::select(&[Entry::Data, Entry::Commit, Entry::Abort][..])),
                10..40,
            ),
            start in 0..10usize,
            max_bytes in 0..3000usize,
        ) {
            log.extend((0..3).map(|producer| (producer, Entry::Commit)));
            let (mut open, mut listed, mut committed) = (BTreeMap::new(), Vec::new(), Vec::new());
            for (offset, &(producer, entry)) in log.iter().enumerate() {
                let offsets: &mut Vec<usize> = open.entry(producer).or_default();
                match entry {
                    Entry::Data => offsets.push(offset),
                    Entry::Commit => committed.append(offsets),
                    Entry::Abort => {
                        let first = std::mem::take(offsets).first().copied();
                        listed.extend(first.filter(|_| offset >= start).map(|first| {
                            fetch::AbortedTransaction {
                                producer_id: ProducerId(producer),
                                first_offset: first as i64,
                            }
                        }));
                    }
                }
            }
            let bytes = (start..log.len()).flat_map(|offset| batch(offset, log[offset]));
            let stable = StableLog::new(fetch::ResponsePartition {
                aborted_transactions: Some(listed),
                records: Some(bytes.take(max_bytes).collect()),
                ..Default::default()
            });
            let (stable, end) = (stable.unwrap(), start + max_bytes / batch(0, log[0]).len());
            for offset in start..log.len() {
                let expected = (offset < end).then(|| committed.contains(&offset));
                prop_assert_eq!(stable.is_committed(offset as i64), expected);
                if expected == Some(false) {
                    let run = (offset + 1..end.min(log.len())).take_while(|it| !committed.contains(it));
                    prop_assert_eq!(stable.aborted_after(offset as i64), run.count() as i64);
                }
            }
        }
    }
}
