//! The codec alone, with no socket and no runtime. An item is a record, or in Metadata a partition.

#[path = "../src/payload.rs"]
mod payload;

use std::hint::black_box;
use std::sync::LazyLock;

use bytes::{Buf, Bytes, BytesMut};
use divan::Bencher;
use divan::counter::{BytesCount, ItemsCount};
use steady_kafka_protocol::compression::{Codec, Compressor, Decompressor};
use steady_kafka_protocol::fetch_stream::{FetchEvent, FetchStream};
use steady_kafka_protocol::messages::{
    FetchRequest, FetchResponse, MetadataRequest, MetadataResponse, fetch, metadata,
};
use steady_kafka_protocol::record::{BatchBuilder, BatchHeader, BatchSummary, RawBatch};
use steady_kafka_protocol::{BrokerId, Request, frame};

/// With values of 100 bytes, close to the largest batch that the producer makes.
const RECORDS: usize = 8000;
const MAX_INFLATED: usize = 1 << 24;
const CODECS: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

static PAIRS: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let keys = (0..1000).cycle().map(|n| format!("key-{n}"));
    keys.zip(payload::values(100)).take(RECORDS).collect()
});

fn main() {
    divan::main();
}

fn body(records: usize, buffer: Vec<u8>) -> (Vec<u8>, BatchSummary) {
    let mut builder = BatchBuilder::new(buffer);
    for (index, (key, value)) in (0..).zip(&PAIRS[..records]) {
        let (key, value) = (Some(key.as_bytes()), Some(value.as_bytes()));
        builder.push(
            1_700_000_000_000 + index / 1000,
            key,
            value,
            std::iter::empty(),
        );
    }
    builder.finish()
}

fn compressed(codec: Codec, plain: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Compressor::default()
        .compress(codec, plain, &mut out)
        .unwrap();
    out
}

fn sealed(records: usize) -> Bytes {
    let (body, summary) = body(records, Vec::new());
    let header = BatchHeader::new(summary, Codec::None).encode(&body);
    [&header[..], &body].concat().into()
}

/// A reply in the newest version, from after its length and correlation id.
fn reply<R: Request>(response: &R::Response) -> Bytes {
    let mut out = BytesMut::new();
    frame::encode_response::<R>(&mut out, response, R::VERSIONS.max, 0).unwrap();
    out.advance(8);
    out.freeze()
}

mod batch {
    use super::*;

    /// Records, header and checksum, into a buffer that is used again.
    #[divan::bench]
    fn build(bencher: Bencher) {
        let (mut buffer, _) = body(RECORDS, Vec::new());
        bencher.counter(ItemsCount::new(RECORDS)).bench_local(|| {
            let summary;
            (buffer, summary) = body(RECORDS, std::mem::take(&mut buffer));
            BatchHeader::new(summary, Codec::None).encode(black_box(&buffer))
        });
    }

    /// The checksum, and the check of every record.
    #[divan::bench]
    fn open(bencher: Bencher) {
        let batch = RawBatch::split(&mut sealed(RECORDS)).unwrap().unwrap();
        let mut decompressor = Decompressor::default();
        (bencher.counter(ItemsCount::new(RECORDS))).bench_local(|| {
            black_box(&batch)
                .open(&mut decompressor, MAX_INFLATED)
                .unwrap()
        });
    }

    #[divan::bench]
    fn iterate(bencher: Bencher) {
        let batch = RawBatch::split(&mut sealed(RECORDS)).unwrap().unwrap();
        let records = batch
            .open(&mut Decompressor::default(), MAX_INFLATED)
            .unwrap();
        bencher.counter(ItemsCount::new(RECORDS)).bench_local(|| {
            for record in black_box(&records).iter(records.all()) {
                black_box((record.offset(), record.key(), record.value()));
            }
        });
    }
}

/// Bytes are counted uncompressed.
mod compression {
    use super::*;

    #[divan::bench(args = CODECS)]
    fn compress(bencher: Bencher, codec: Codec) {
        let (plain, _) = body(RECORDS, Vec::new());
        let (mut compressor, mut out) = (Compressor::default(), Vec::new());
        let bencher = bencher.counter(ItemsCount::new(RECORDS));
        bencher
            .counter(BytesCount::of_slice(&plain))
            .bench_local(|| {
                out.clear();
                compressor
                    .compress(codec, black_box(&plain), &mut out)
                    .unwrap();
            });
    }

    #[divan::bench(args = CODECS)]
    fn decompress(bencher: Bencher, codec: Codec) {
        let (plain, _) = body(RECORDS, Vec::new());
        let (packed, mut decompressor) = (compressed(codec, &plain), Decompressor::default());
        let mut inflate = || {
            decompressor
                .decompress(codec, black_box(&packed), MAX_INFLATED)
                .unwrap()
        };
        assert!(inflate() == plain);
        let bencher = bencher.counter(ItemsCount::new(RECORDS));
        // Dropped at once, so that its buffer is used again as it is in a consumer.
        (bencher.counter(BytesCount::of_slice(&plain))).bench_local(|| inflate().len());
    }
}

/// Cuts a reply into batches, without opening them. Here an item is a batch.
#[divan::bench(args = [6, 1000])]
fn parse_fetch(bencher: Bencher, partitions: usize) {
    const BATCHES: usize = 6000;
    let log = Bytes::from(sealed(10).repeat(BATCHES / partitions));
    let partition = |partition_index| fetch::ResponsePartition {
        partition_index,
        records: Some(log.clone()),
        ..Default::default()
    };
    let topic = fetch::ResponseTopic {
        partitions: (0..).take(partitions).map(partition).collect(),
        ..Default::default()
    };
    let reply = reply::<FetchRequest>(&FetchResponse {
        responses: vec![topic],
        ..Default::default()
    });
    (bencher.counter(ItemsCount::new(BATCHES)))
        .with_inputs(|| BytesMut::from(&reply[..]))
        .bench_local_refs(|buffer| {
            let (mut stream, mut batches) =
                (FetchStream::new(FetchRequest::VERSIONS.max, reply.len()), 0);
            while let Some(event) = stream.next(buffer).unwrap() {
                batches += usize::from(matches!(black_box(event), FetchEvent::Batch(_)));
            }
            assert!(stream.is_done() && batches == BATCHES);
        });
}

/// 1,000 topics of 100 partitions, each on three of 100 brokers. Freeing the reply is included.
#[divan::bench(sample_count = 30)]
fn decode_metadata(bencher: Bencher) {
    let broker = |id| metadata::Broker {
        node_id: BrokerId(id),
        host: format!("broker-{id}.example.com"),
        port: 9092,
        ..Default::default()
    };
    let partition = |index| {
        let replicas: Vec<_> = (index..index + 3).map(|id| BrokerId(id % 100)).collect();
        metadata::ResponsePartition {
            partition_index: index,
            leader_id: replicas[0],
            isr_nodes: replicas.clone(),
            replica_nodes: replicas,
            ..Default::default()
        }
    };
    let topic = |index| metadata::ResponseTopic {
        name: Some(format!("topic-{index}")),
        partitions: (0..100).map(partition).collect(),
        ..Default::default()
    };
    let reply = reply::<MetadataRequest>(&MetadataResponse {
        brokers: (0..100).map(broker).collect(),
        topics: (0..1000).map(topic).collect(),
        ..Default::default()
    });
    let bencher = bencher.counter(ItemsCount::new(100_000usize));
    bencher
        .counter(BytesCount::of_slice(&reply))
        .bench_local(|| {
            let version = MetadataRequest::VERSIONS.max;
            black_box(frame::decode_response::<MetadataRequest>(reply.clone(), version).unwrap());
        });
}
