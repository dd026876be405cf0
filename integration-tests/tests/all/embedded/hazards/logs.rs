//! Logs as upgrades, compaction and transactions leave them.

use bytes::Bytes;
use steady_kafka::Reader;
use steady_kafka_protocol::ProducerId;
use steady_kafka_protocol::compression::{Codec, Compressor};
use steady_kafka_protocol::messages::{FetchRequest, fetch};
use steady_kafka_protocol::record::{BatchBuilder, BatchHeader, RawBatch};
use steady_kafka_testkit::Release;

use super::proxy::Proxy;
use super::*;
use crate::consuming::*;

const ABORT: [u8; 4] = [0, 0, 0, 0];
const COMMIT: [u8; 4] = [0, 0, 0, 1];

/// A batch that covers `first..=last`, of which the records at `kept` are left.
fn batch(
    first: i64,
    last: i64,
    kept: &[i64],
    key: &[u8],
    edit: impl FnOnce(&mut BatchHeader),
) -> Bytes {
    let mut builder = BatchBuilder::new(Vec::new());
    for offset in kept {
        let (delta, value) = ((offset - first) as i32, offset.to_string());
        builder.push_at(
            delta,
            0,
            Some(key),
            Some(value.as_bytes()),
            std::iter::empty(),
        );
    }
    let (plain, summary) = builder.finish();
    let mut header = BatchHeader::new(summary, Codec::None);
    (header.base_offset, header.last_offset_delta) = (first, (last - first) as i32);
    edit(&mut header);
    let mut body = Vec::new();
    Compressor::default()
        .compress(header.codec, &plain, &mut body)
        .unwrap();
    [&header.encode(&body)[..], &body].concat().into()
}

fn plain(first: i64, last: i64, kept: &[i64]) -> Bytes {
    batch(first, last, kept, b"", |_| ())
}

fn written(producer: i64, at: i64) -> Bytes {
    batch(at, at, &[at], b"", |header| {
        (header.producer_id, header.transactional) = (ProducerId(producer), true);
    })
}

/// Without a `kind`, compaction has removed the marker and left its batch.
fn marker(producer: i64, at: i64, kind: Option<[u8; 4]>, codec: Codec) -> Bytes {
    let kept = Vec::from_iter(kind.map(|_| at));
    batch(at, at, &kept, &kind.unwrap_or_default(), |header| {
        (header.producer_id, header.codec) = (ProducerId(producer), codec);
        (header.transactional, header.control) = (true, true);
    })
}

/// What a reader gets from `log`, if a reply holds `per_reply` batches and lists `aborted`.
async fn delivered(
    log: Vec<Bytes>,
    per_reply: usize,
    aborted: &'static [(i64, i64)],
) -> Vec<String> {
    let last = |batch: &Bytes| {
        RawBatch::split(&mut batch.clone())
            .unwrap()
            .unwrap()
            .last_offset()
    };
    let cluster = filled(Release::V0_11, last(log.last().unwrap()) as usize + 1);
    let proxy = Proxy::to(&cluster);
    proxy.rewrite::<FetchRequest>(move |asked, reply| {
        let from = asked.request.topics[0].partitions[0].fetch_offset;
        let served = log
            .iter()
            .filter(|batch| last(batch) >= from)
            .take(per_reply);
        let partition = &mut reply.responses[0].partitions[0];
        partition.records = Some(served.flatten().copied().collect());
        let listed = aborted
            .iter()
            .map(|&(id, first_offset)| fetch::AbortedTransaction {
                producer_id: ProducerId(id),
                first_offset,
            });
        partition.aborted_transactions = Some(listed.collect());
    });
    let reader = Reader::builder(&proxy.client().await)
        .topic("t")
        .stop_at_end();
    read(&mut reader.open().await.unwrap(), usize::MAX).await
}

#[tokio::test(start_paused = true)]
async fn batches_that_lost_their_tail_or_all_their_records_are_passed() {
    for per_reply in [1, usize::MAX] {
        let log = vec![
            plain(0, 4, &[0, 2]),
            plain(5, 9, &[]),
            marker(1, 10, None, Codec::None),
            plain(15, 19, &[17]),
            plain(20, 21, &[]),
        ];
        assert_eq!(delivered(log, per_reply, &[]).await, ["0", "2", "17"]);
    }
}

#[tokio::test(start_paused = true)]
async fn markers_of_every_kind_are_hidden_and_passed() {
    let kinds = [COMMIT, ABORT, [0, 0, 0, 99]];
    let markers = (1..)
        .zip(kinds)
        .map(|(at, kind)| marker(1, at, Some(kind), Codec::None));
    let log = [written(1, 0)]
        .into_iter()
        .chain(markers)
        .chain([written(1, 4)]);
    assert_eq!(delivered(log.collect(), 1, &[]).await, ["0", "4"]);
}

#[tokio::test(start_paused = true)]
async fn an_unsorted_list_and_odd_abort_markers_hide_exactly_what_was_aborted() {
    let log = vec![
        marker(9, 0, Some(ABORT), Codec::None),
        written(1, 1),
        written(2, 2),
        written(9, 3),
        written(3, 4),
        marker(2, 5, Some(ABORT), Codec::Gzip),
        written(2, 6),
        marker(1, 7, None, Codec::None),
        written(1, 8),
        marker(1, 9, Some(ABORT), Codec::None),
        marker(3, 10, Some(ABORT), Codec::None),
        written(1, 11),
    ];
    let aborted = &[(2, 2), (3, 4), (1, 1)];
    assert_eq!(delivered(log, usize::MAX, aborted).await, ["3", "6", "11"]);
}

#[tokio::test(start_paused = true)]
async fn one_reply_may_hold_all_three_record_formats() {
    let cluster = filled(Release::V0_9, 10);
    for (release, values) in [(Release::V0_10_2, 10..20), (Release::V2_8, 20..30)] {
        cluster.broker(0).restart_as(release);
        cluster.partition("t", 0).append(numbers(values));
    }
    let (proxy, (sender, formats)) = (Proxy::to(&cluster), std::sync::mpsc::channel());
    proxy.rewrite::<FetchRequest>(move |_, reply| {
        let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
        for mut log in partitions.filter_map(|partition| partition.records.clone()) {
            let batches = std::iter::from_fn(|| RawBatch::split(&mut log).unwrap());
            let _ = sender.send(std::collections::BTreeSet::from_iter(
                batches.map(|b| b.magic()),
            ));
        }
    });
    let mut reader = reader(&proxy.client().await).await;
    assert_eq!(read(&mut reader, 30).await, numbers(0..30));
    assert_eq!(formats.try_recv(), Ok([0, 1, 2].into()));
}

#[tokio::test(start_paused = true)]
async fn a_last_batch_that_is_cut_at_any_byte_is_fetched_again() {
    let cluster = filled(Release::V0_11, 0);
    cluster
        .partition("t", 0)
        .append_in_batches(1, numbers(0..100));
    let (proxy, mut cuts) = (Proxy::to(&cluster), (1..68).cycle());
    proxy.rewrite::<FetchRequest>(move |_, reply| {
        let log = reply.responses[0].partitions[0].records.as_mut().unwrap();
        if let Some(first) = RawBatch::split(&mut log.clone()).unwrap() {
            log.truncate(first.size() + cuts.next().unwrap());
        }
    });
    let mut reader = reader(&proxy.client().await).await;
    assert_eq!(read(&mut reader, 100).await, numbers(0..100));
    assert!(count(&cluster, Api::FETCH) >= 100);
}
