//! Topics, their offsets and their settings.

use steady_kafka::admin::{
    ConfigChanges, ConfigResource, NewPartitions, NewTopic, OffsetAt, QuotaEntity,
};
use steady_kafka::{ErrorKind, code};
use steady_kafka_integration_tests::{Cluster, V0_9, V0_10_2, V2_8, V4_4, soon, unique};

use super::{at, connect, write};

#[tokio::test]
async fn a_topic_is_created_grown_trimmed_and_deleted_with_a_result_for_each_item() {
    for version in [V4_4, V2_8, V0_10_2] {
        let kafka = Cluster::shared(version).await;
        let (_, admin) = connect(kafka).await;
        let (name, bad) = (unique("made"), unique("too-wide"));
        let plan = |name: &str, replicas| NewTopic::new(name).partitions(2).replicas(replicas);
        let made = admin
            .create_topics([plan(&name, 1), plan(&bad, 9), plan("no good", 1)])
            .await;
        made.get(&name).unwrap().clone().unwrap();
        let refused = |name: &str| made.get(name).unwrap().clone().unwrap_err();
        assert_eq!(refused(&bad).code(), Some(38), "{version}");
        assert_eq!(refused("no good").kind(), ErrorKind::Config);
        assert_eq!(kafka.end_offsets(&name).await, [0, 0]);
        let described = admin.describe_topics([&name]).await.all().unwrap();
        assert_eq!(described[&name].partitions()[1].replicas(), [0]);

        write(kafka, &name, 10).await;
        let grown = admin.add_partitions([(&name, 3)]).await.all();
        let trimmed = admin.delete_records([(at(&name, 0), 4)]).await.all();
        if version == V0_10_2 {
            assert_eq!(grown.unwrap_err().kind(), ErrorKind::Unsupported);
            assert_eq!(trimmed.unwrap_err().kind(), ErrorKind::Unsupported);
        } else {
            grown.unwrap();
            assert_eq!(trimmed.unwrap()[&at(&name, 0)], 4);
            let negative = admin.delete_records([(at(&name, 0), -1)]).await.all();
            assert_eq!(negative.unwrap_err().kind(), ErrorKind::Config);
            soon("a third partition", async || {
                kafka.leaders(&name).await.len() == 3
            })
            .await;
            assert_eq!(kafka.start_offsets(&name).await, [4, 0, 0]);
        }
        admin.delete_topics([&name]).await.all().unwrap();
        soon("the topic to go", async || {
            !kafka.topics().await.contains(&name)
        })
        .await;
    }
}

#[tokio::test]
async fn every_broker_lists_itself_its_topics_and_their_offsets_and_creates_nothing() {
    for version in [V4_4, V2_8, V0_10_2, V0_9] {
        let kafka = Cluster::shared(version).await;
        let (topic, missing) = (kafka.fresh_topic("listed", 1).await, unique("missing"));
        let (_, admin) = connect(kafka).await;
        write(kafka, &topic, 5).await;
        let cluster = admin.describe_cluster().await.unwrap();
        assert_eq!(
            format!("127.0.0.1:{}", cluster.brokers()[0].port()),
            kafka.address(0)
        );
        assert!(
            admin
                .list_topics()
                .await
                .unwrap()
                .get(&topic)
                .is_some_and(Result::is_ok)
        );
        let error = admin.describe_topics([&missing]).await.all().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnknownTopic);

        let find = async |place| {
            admin
                .list_offsets([(at(&topic, 0), place)])
                .await
                .all()
                .map(|found| found[&at(&topic, 0)])
        };
        assert_eq!(find(OffsetAt::Beginning).await.unwrap(), 0);
        assert_eq!(find(OffsetAt::End).await.unwrap(), 5);
        let late = find(OffsetAt::TimeMillis(99_999_999_999_999)).await;
        if version == V0_9 {
            assert_eq!(late.unwrap_err().kind(), ErrorKind::Unsupported);
            let error = admin
                .create_topics([NewTopic::new(&missing)])
                .await
                .all()
                .unwrap_err();
            assert!(
                error
                    .to_string()
                    .contains("does not offer the CreateTopics request"),
                "{error}"
            );
        } else {
            assert_eq!(
                (find(OffsetAt::TimeMillis(1)).await.unwrap(), late.unwrap()),
                (0, 5)
            );
        }
        assert!(!kafka.topics().await.contains(&missing));
    }
}

#[tokio::test]
async fn changing_one_setting_leaves_the_others() {
    for version in [V4_4, V2_8] {
        let kafka = Cluster::shared(version).await;
        let (_, admin) = connect(kafka).await;
        let name = unique("set");
        let topic = NewTopic::new(&name)
            .config("cleanup.policy", "compact")
            .config("segment.ms", "700000");
        admin.create_topics([topic]).await.all().unwrap();
        kafka.end_offsets(&name).await;
        let topic = ConfigResource::Topic(name);
        let changes = ConfigChanges::new()
            .set("retention.ms", "500000")
            .unset("segment.ms");
        admin
            .alter_configs([(topic.clone(), changes)])
            .await
            .all()
            .unwrap();
        soon("the change to show", async || {
            let found = admin.describe_configs([topic.clone()]).await.all().unwrap();
            let own = found[&topic].iter().filter(|entry| entry.is_override());
            own.map(|e| (e.name(), e.value().unwrap()))
                .eq([("cleanup.policy", "compact"), ("retention.ms", "500000")])
        })
        .await;
        for (changes, policy) in [
            (
                ConfigChanges::new().append("cleanup.policy", "delete"),
                "compact,delete",
            ),
            (
                ConfigChanges::new().subtract("cleanup.policy", "compact"),
                "delete",
            ),
        ] {
            admin
                .alter_configs([(topic.clone(), changes)])
                .await
                .all()
                .unwrap();
            soon(policy, async || {
                let found = admin.describe_configs([topic.clone()]).await.all().unwrap();
                found[&topic]
                    .iter()
                    .any(|e| (e.name(), e.value()) == ("cleanup.policy", Some(policy)))
            })
            .await;
        }
        let bad = ConfigChanges::new().set("retention.ms", "soon");
        let error = admin.alter_configs([(topic, bad)]).await.all().unwrap_err();
        assert!(error.to_string().contains("retention.ms"), "{error}");
        let broker = admin
            .describe_configs([ConfigResource::Broker(0)])
            .await
            .all()
            .unwrap();
        assert!(
            broker
                .values()
                .flatten()
                .any(|e| (e.name(), e.value()) == ("num.io.threads", Some("4")))
        );
    }
    let (_, admin) = connect(Cluster::shared(V0_10_2).await).await;
    let change = (
        ConfigResource::Topic("t".into()),
        ConfigChanges::new().set("retention.ms", "1"),
    );
    let error = admin.alter_configs([change]).await.all().unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unsupported && error.to_string().contains("never"),
        "{error}"
    );
}

/// Each change is then made in earnest, which would fail or show if validating had made it.
#[tokio::test]
async fn validating_gives_the_brokers_verdict_and_changes_nothing() {
    for version in [V4_4, V2_8, V0_10_2] {
        let kafka = Cluster::shared(version).await;
        let ((_, admin), name) = (connect(kafka).await, unique("checked"));
        let (check, topic) = (admin.validate_only(), NewTopic::new(&name));
        let wide = check.create_topics([topic.clone().partitions(1).replicas(9)]);
        let error = wide.await.all().unwrap_err();
        assert_eq!(
            error.code(),
            Some(code::INVALID_REPLICATION_FACTOR),
            "{version}"
        );
        let topic = topic.replica_assignment([[0], [0]]);
        check.create_topics([topic.clone()]).await.all().unwrap();
        admin.create_topics([topic]).await.all().unwrap();
        assert_eq!(kafka.end_offsets(&name).await, [0, 0]);
        if version == V0_10_2 {
            continue;
        }

        let more = |total, broker| NewPartitions::new(&name, total).replica_assignment([[broker]]);
        for wrong in [more(4, 0), more(3, 7)] {
            let error = check.add_partitions([wrong]).await.all().unwrap_err();
            assert_eq!(
                error.code(),
                Some(code::INVALID_REPLICA_ASSIGNMENT),
                "{version}"
            );
        }
        check.add_partitions([more(3, 0)]).await.all().unwrap();
        admin.add_partitions([more(3, 0)]).await.all().unwrap();

        let resource = ConfigResource::Topic(name.clone());
        let set = |name, value| [(resource.clone(), ConfigChanges::new().set(name, value))];
        check
            .alter_configs(set("retention.ms", "soon"))
            .await
            .all()
            .unwrap_err();
        check
            .alter_configs(set("retention.ms", "500000"))
            .await
            .all()
            .unwrap();
        admin
            .alter_configs(set("segment.ms", "700000"))
            .await
            .all()
            .unwrap();
        soon("only the second setting", async || {
            let found = admin
                .describe_configs([resource.clone()])
                .await
                .all()
                .unwrap();
            let own = found[&resource].iter().filter(|entry| entry.is_override());
            own.map(|entry| entry.name()).eq(["segment.ms"])
        })
        .await;

        let entity = QuotaEntity::new().client_id(Some(&name));
        let limit = |name| [(entity.clone(), name, Some(1e9))];
        check
            .alter_quotas(limit("no_such_rate"))
            .await
            .all()
            .unwrap_err();
        check
            .alter_quotas(limit("producer_byte_rate"))
            .await
            .all()
            .unwrap();
        admin
            .alter_quotas(limit("consumer_byte_rate"))
            .await
            .all()
            .unwrap();
        soon("only the second quota", async || {
            let quotas = admin.list_quotas().await.unwrap();
            quotas
                .get(&entity)
                .is_some_and(|it| it.keys().eq(["consumer_byte_rate"]))
        })
        .await;
    }
}
