//! Keys go where sarama's own partitioners put them.

use steady_kafka::doctor::KeyPlacement;
use steady_kafka::{ErrorKind, Partitioning, Stored};

use super::*;

#[tokio::test]
async fn keys_land_where_sarama_puts_them_and_its_hashes_are_told_apart() {
    let kafka = Cluster::shared(V4_4).await;
    let client = connect(kafka).await;
    for (flag, partitioning, name) in [
        ("-partitioner=hash", Partitioning::Fnv1a, Some("fnv1a")),
        (
            "-partitioner=reference",
            Partitioning::Fnv1aReference,
            Some("fnv1a_reference"),
        ),
        ("-partitioner=round-robin", Partitioning::RoundRobin, None),
    ] {
        let topic = kafka.fresh_topic("placed", 6).await;
        let sarama = Peer::join(Library::Sarama(&[flag]), kafka, "", &topic, "sarama").await;
        soon("sarama's keys", async || sarama.values().len() == 200).await;
        let lines = sarama.stop().await;
        let (theirs, keys): (Vec<_>, Vec<_>) =
            lines.iter().map(|it| it.split_once(' ').unwrap()).unzip();

        let sample = KeyPlacement::sample(&client, &topic).await.unwrap();
        assert_eq!(sample.written_by(), name.and(Some(partitioning)));
        sample.require(partitioning).unwrap();
        if let Some(name) = name {
            let unaware = Producer::builder(&client).build().unwrap();
            let error = unaware.send(Record::to(&topic).key("k")).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Config);
            assert!(
                error.to_string().contains(&format!("partitioner={name} ")),
                "{error}"
            );
        }

        let producer = Producer::builder(&client).partitioning(partitioning);
        let producer = producer.build().unwrap();
        let enqueue = |key| producer.try_enqueue(Record::to(&topic).key(key)).unwrap();
        let ours = try_join_all(keys.into_iter().map(enqueue)).await.unwrap();
        let ours = ours.iter().map(Stored::partition).map(|it| it.to_string());
        assert_eq!(Vec::from_iter(ours), theirs, "{flag}");
    }
}
