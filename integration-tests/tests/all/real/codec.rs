//! The Produce writer and the Fetch parser on a bare socket, against what brokers really do.

use bytes::{Bytes, BytesMut};
use steady_kafka::{Client, Producer, Record};
use steady_kafka_integration_tests::{
    Cluster, V0_9, V0_10_2, V3_9, V4_4, Version, in_time, unique,
};
use steady_kafka_protocol::compression::{Codec, Compressor, Decompressor};
use steady_kafka_protocol::fetch_stream::{FetchEvent, FetchStream};
use steady_kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest, fetch};
use steady_kafka_protocol::produce_writer::{self, PartitionData, ProduceHead, TopicData};
use steady_kafka_protocol::record::{BatchBuilder, BatchHeader, Records, legacy};
use steady_kafka_protocol::{BrokerId, ErrorCode, Message, TopicId, frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const VALUES: [&[u8]; 3] = [b"first", b"", &[7; 70_000]];

/// A connection, and a topic of one partition.
struct Log {
    socket: TcpStream,
    topic: String,
}

impl Log {
    async fn on(release: Version) -> Self {
        let kafka = Cluster::shared(release).await;
        // The records are dated long ago.
        let topic = kafka.topic(&unique("codec")).config("retention.ms", -1);
        let topic = topic.create().await;
        let socket = TcpStream::connect(kafka.address(0)).await.unwrap();
        Self { socket, topic }
    }

    /// Returns what follows the correlation id.
    async fn call(&mut self, request: &[u8]) -> Bytes {
        in_time("a response", async {
            self.socket.write_all(request).await.unwrap();
            let mut response = vec![0; self.socket.read_u32().await.unwrap() as usize];
            self.socket.read_exact(&mut response).await.unwrap();
            Bytes::from(response).slice(4..)
        })
        .await
    }

    async fn produce(&mut self, version: i16, records: Vec<u8>) {
        let head = ProduceHead {
            transactional_id: None,
            acks: -1,
            timeout_ms: 30_000,
        };
        let partitions = vec![PartitionData {
            index: 0,
            header: &[],
            body: records.into(),
        }];
        let topic = TopicData {
            name: &self.topic,
            id: TopicId::NONE,
            partitions,
        };
        let chunks = produce_writer::encode(&head, &[topic], version, 1, "codec").unwrap();
        let response = self.call(&chunks.concat()).await;
        let response = frame::decode_response_exactly::<ProduceRequest>(response, version).unwrap();
        assert_eq!(
            response.responses[0].partition_responses[0].error_code,
            ErrorCode::NONE
        );
    }

    async fn fetch(&mut self, version: i16, replica_id: BrokerId) -> Bytes {
        let partitions = vec![fetch::RequestPartition {
            partition_max_bytes: 1 << 20,
            ..Default::default()
        }];
        let topics = vec![fetch::RequestTopic {
            topic: self.topic.clone(),
            partitions,
            ..Default::default()
        }];
        let request = FetchRequest {
            replica_id,
            topics,
            min_bytes: 1,
            max_wait_ms: 10_000,
            ..Default::default()
        };
        let mut out = BytesMut::new();
        frame::encode_request(&mut out, &request, version, 1, "codec").unwrap();
        self.call(&out).await
    }
}

fn batch(magic: i8, codec: Codec, header: Option<&[u8]>) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Vec::new());
    for value in VALUES {
        builder.push(
            1_700_000_000_000,
            None,
            Some(value),
            header.map(|name| (name, None)).into_iter(),
        );
    }
    let (plain, summary) = builder.finish();
    let mut compressor = Compressor::default();
    if magic < 2 {
        let records = Records::from_body(plain.into(), summary).unwrap();
        return legacy::encode(records.iter(records.all()), magic, codec, &mut compressor).unwrap();
    }
    let mut body = Vec::new();
    compressor.compress(codec, &plain, &mut body).unwrap();
    [&BatchHeader::new(summary, codec).encode(&body)[..], &body].concat()
}

fn events(response: &[u8], version: i16) -> Vec<FetchEvent> {
    let (mut stream, mut buffer) = (
        FetchStream::new(version, response.len()),
        BytesMut::from(response),
    );
    let events = std::iter::from_fn(|| stream.next(&mut buffer).unwrap()).collect();
    assert!(stream.is_done());
    events
}

/// Checks that `events` hold `VALUES` in format `magic`, once with each of `codecs`, and nothing else.
fn assert_holds(events: &[FetchEvent], magic: i8, codecs: &[Codec]) {
    let mut next = 0;
    for event in events {
        match event {
            FetchEvent::Batch(batch) => {
                assert_eq!(
                    (batch.magic(), batch.codec()),
                    (magic, Ok(codecs[next / VALUES.len()]))
                );
                let records = batch.open(&mut Decompressor::default(), 1 << 20).unwrap();
                for record in records.iter(records.all()) {
                    assert_eq!(record.offset(), next as i64);
                    assert!(
                        record.value() == Some(VALUES[next % VALUES.len()]),
                        "{record:?}"
                    );
                    next += 1;
                }
            }
            FetchEvent::Corrupt(_)
            | FetchEvent::PartitionEnd {
                fragment: Some(_), ..
            } => panic!("{event:?}"),
            _ => {}
        }
    }
    assert_eq!(next, codecs.len() * VALUES.len());
}

#[tokio::test]
async fn each_record_format_is_stored_and_served_with_each_codec() {
    let old = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4];
    for (release, magic, version, codecs) in [
        (V0_9, 0, 1, &old[..]),
        (V0_10_2, 1, 2, &old),
        (V4_4, 2, 12, &Codec::ALL),
    ] {
        let mut log = Log::on(release).await;
        for &codec in codecs {
            log.produce(version, batch(magic, codec, None)).await;
        }
        let response = log.fetch(version, BrokerId::NONE).await;
        assert_holds(&events(&response, version), magic, codecs);
    }
}

#[tokio::test]
async fn the_padding_after_converted_records_is_passed_over() {
    let mut log = Log::on(V3_9).await;
    // Conversion drops the headers, so the records come out shorter than the broker has promised.
    log.produce(3, batch(2, Codec::None, Some(&[b'h'; 500])))
        .await;
    let response = log.fetch(3, BrokerId::NONE).await;
    assert!(response.ends_with(&[0; 1000]), "there is no padding");
    assert_holds(&events(&response, 3), 1, &[Codec::None]);
}

#[tokio::test]
async fn a_failed_fetch_on_0_9_is_understood_in_the_older_layout() {
    let mut log = Log::on(V0_9).await;
    // A fetch by a follower that the partition does not have fails as a whole.
    let response = log.fetch(1, BrokerId(99)).await;
    assert!(
        FetchResponse::decode(&mut response.clone(), 1).is_err(),
        "the layout is the right one"
    );

    let decoded = frame::decode_response_exactly::<FetchRequest>(response.clone(), 1).unwrap();
    let error = decoded.responses[0].partitions[0].error_code;
    assert!(!error.is_ok());
    let FetchEvent::Partition(head) = &events(&response, 1)[1] else {
        panic!("no partition");
    };
    assert_eq!((&*head.topic, head.error), (log.topic.as_str(), error));
}

#[tokio::test]
async fn the_lowest_and_highest_levels_are_read_by_the_broker_and_by_librdkafka() {
    let kafka = Cluster::shared(V4_4).await;
    let topic = kafka.fresh_topic("levels", 1).await;
    let value: String = (0..20_000).map(|n| format!("{n} ")).collect();
    for (codec, level) in [("gzip", 0), ("gzip", 9), ("zstd", -131_072), ("zstd", 22)] {
        let text = format!("compression.type={codec}\ncompression.{codec}.level={level}");
        let settings = Client::builder()
            .bootstrap(kafka.bootstrap())
            .properties(text);
        let client = settings.unwrap().connect().await.unwrap();
        let producer = Producer::builder(&client).build().unwrap();
        producer
            .send(Record::to(&topic).value(&value))
            .await
            .unwrap();
    }
    assert!(kafka.kcat().values(&topic).await == [&*value; 4]);
}
