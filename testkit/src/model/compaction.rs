//! What Kafka's log cleaner leaves of a log.

use std::collections::{BTreeMap, BTreeSet};

use steady_kafka_protocol::compression::Codec;
use steady_kafka_protocol::record::{BatchBuilder, BatchHeader, RawBatch};

use super::{Batch, Log};

/// The offsets of the records to remove: those below the last stable offset that are aborted, have
/// no key or have given way to a later one, and tombstones unless they are kept.
pub(super) fn obsolete(log: &Log, keeps_tombstones: bool) -> BTreeSet<i64> {
    let mut latest: BTreeMap<_, _> = (log.committed_records(0))
        .filter_map(|record| Some((record.key.clone()?, record)))
        .collect();
    latest.retain(|_, record| keeps_tombstones || record.value.is_some());
    let kept: BTreeSet<_> = latest.values().map(|record| record.offset).collect();
    let (offsets, end) = (log.records().map(|record| record.offset), log.stable_end());
    (offsets.filter(|offset| *offset < end && !kept.contains(offset))).collect()
}

/// Takes records out of a batch in format 2, which goes on covering their offsets. Returns whether
/// the batch has lost its last record.
pub(super) fn remove_from(batch: &mut Batch, obsolete: &BTreeSet<i64>) -> bool {
    let mut records = batch.records();
    let removed = records.extract_if(.., |it| obsolete.contains(&it.offset));
    let raw = RawBatch::split(&mut batch.bytes.clone()).ok().flatten();
    let (1.., Some(raw)) = (removed.count(), raw) else {
        return false;
    };
    let mut builder = BatchBuilder::new(Vec::new());
    for record in &records {
        builder.push_at(
            (record.offset - batch.base_offset) as i32,
            record.timestamp.unwrap_or(-1),
            record.key(),
            record.value(),
            (record.headers.iter()).map(|(name, value)| (name.as_bytes(), value.as_deref())),
        );
    }
    let (body, summary) = builder.finish();
    let header = BatchHeader {
        base_offset: batch.base_offset,
        last_offset_delta: (batch.last_offset - batch.base_offset) as i32,
        leader_epoch: raw.leader_epoch(),
        transactional: raw.is_transactional(),
        producer_id: raw.producer_id(),
        producer_epoch: raw.producer_epoch(),
        base_sequence: raw.base_sequence(),
        ..BatchHeader::new(summary, Codec::None)
    };
    batch.bytes = [&header.encode(&body)[..], &body].concat().into();
    records.is_empty()
}
