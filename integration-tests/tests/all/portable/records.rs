//! Sending and reading.

use steady_kafka::admin::NewTopic;
use steady_kafka::doctor::KeyRule;
use steady_kafka::{
    Compression, ErrorKind, Partitioning, Position, Producer, Reader, Record, TopicPartition,
};
use steady_kafka_integration_tests::{AnyCluster, PATIENCE, in_time};

use crate::consuming::{numbers, read};

pub async fn records_come_back_as_they_were_sent(kafka: &AnyCluster) {
    use Compression::{Gzip, Lz4, Snappy, Zstd};
    let (topic, long) = (kafka.topic("t", 3).await, "long ".repeat(500));
    let codecs = [Compression::None, Gzip, Snappy, Lz4, Zstd];
    for (round, codec) in (0..).zip(codecs) {
        let producer = Producer::builder(kafka.client()).compression(codec);
        let producer = producer.build().unwrap();
        let full = Record::to(&topic).key("ann").value(&long);
        let stored = producer
            .send(full.header("h", "1").header("h", ""))
            .await
            .unwrap();
        assert!(stored.offset().is_none_or(|offset| offset == 2 * round));
        producer.send(Record::to(&topic).key("ann")).await.unwrap();
        producer.close(PATIENCE).await.unwrap();
    }
    let messages = kafka.read(&topic).await;
    assert_eq!(messages.len(), 2 * codecs.len());
    for [full, tombstone] in messages.as_chunks().0 {
        assert_eq!(full.partition(), messages[0].partition());
        assert_eq!(
            (full.key(), full.value()),
            (Some(&b"ann"[..]), Some(long.as_bytes()))
        );
        let headers = [(&b"h"[..], Some(&b"1"[..])), (b"h", Some(b""))];
        assert_eq!(Vec::from_iter(full.headers()), headers);
        assert_eq!((tombstone.value(), tombstone.headers().len()), (None, 0));
        assert!(tombstone.timestamp().is_some());
    }
}

pub async fn a_record_that_is_too_large_is_not_stored_and_the_next_is(kafka: &AnyCluster) {
    let topic = kafka.topic_name("t");
    let small = NewTopic::new(&topic).config("max.message.bytes", "1000");
    kafka.admin().create_topics([small]).await.all().unwrap();
    let producer = Producer::builder(kafka.client()).compression(Compression::None);
    let producer = producer.build().unwrap();
    let sent = producer.send(Record::to(&topic).value(&[0; 2000])).await;
    let error = sent.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge, "{error}");
    producer
        .send(Record::to(&topic).value("next"))
        .await
        .unwrap();
    assert_eq!(kafka.values(&topic, 1).await, ["next"]);
}

pub async fn deleted_records_are_a_gap_and_not_a_silent_jump(kafka: &AnyCluster) {
    let topic = kafka.topic("t", 1).await;
    kafka.produce(&topic, numbers(0..10)).await;
    let before = [(TopicPartition::new(&topic, 0), 6)];
    kafka.admin().delete_records(before).await.all().unwrap();
    let open = async |position| {
        let builder = Reader::builder(kafka.client())
            .topic(&*topic)
            .from(position);
        builder.open().await.unwrap()
    };
    let error = in_time("the gap", open(Position::Offset(2)).await.recv()).await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Gap);
    assert_eq!(
        read(&mut open(Position::Beginning).await, 4).await,
        numbers(6..10)
    );
}

pub async fn the_rule_that_placed_a_topics_keys_is_recognised(kafka: &AnyCluster) {
    let topic = kafka.topic("t", 4).await;
    let sarama = Producer::builder(kafka.client()).partitioning(Partitioning::Fnv1a);
    let sarama = sarama.build().unwrap();
    for key in numbers(0..200) {
        sarama.enqueue(Record::to(&topic).key(&key)).await.unwrap();
    }
    sarama.close(PATIENCE).await.unwrap();
    let rule = KeyRule::of(kafka.client(), &topic).await.unwrap();
    assert_eq!(rule.unwrap().to_string(), "fnv1a");
}
