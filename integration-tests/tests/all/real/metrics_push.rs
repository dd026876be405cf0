//! Metrics that are pushed to Kafka 4.4 (KIP-714), as a plug-in decodes them with Apache's classes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value as Json, json};
use steady_kafka::{Client, Consumer, Producer, Record, Start};
use steady_kafka_client::internal;
use steady_kafka_integration_tests::{Cluster, PATIENCE, V4_4, in_time, jars, java, soon};
use steady_kafka_protocol::messages::{
    DescribeConfigsRequest, IncrementalAlterConfigsRequest, describe_configs,
    incremental_alter_configs,
};

const PLUGIN: &str = include_str!("MetricsLog.java");
const MANUAL: &str = include_str!("../../../../docs/operating.md");
const CLIENT_METRICS: i8 = 16;
const CONNECTIONS: &str = "org.apache.kafka.producer.connection.creation.total";

/// Sets the cluster's one subscription, and waits until the broker has it.
async fn subscribe(kafka: &Client, prefix: &str) {
    let change = |(name, value): (&str, &str)| incremental_alter_configs::Change {
        name: name.into(),
        config_operation: 0,
        value: Some(value.into()),
    };
    let alter = IncrementalAlterConfigsRequest {
        resources: vec![incremental_alter_configs::RequestResource {
            resource_type: CLIENT_METRICS,
            resource_name: "all".into(),
            configs: [("metrics", prefix), ("interval.ms", "200")]
                .map(change)
                .into(),
        }],
        validate_only: false,
    };
    let describe = DescribeConfigsRequest {
        resources: vec![describe_configs::RequestResource {
            resource_type: CLIENT_METRICS,
            resource_name: "all".into(),
            configuration_keys: Some(vec!["metrics".into()]),
        }],
        ..Default::default()
    };
    let cluster = internal::cluster(kafka);
    let altered = cluster.ask_any(async |it| it.call(&alter).await).await;
    assert!(altered.unwrap().responses[0].error_code.is_ok());
    soon("the subscription", async || {
        let reply = cluster.ask_any(async |it| it.call(&describe).await).await;
        (reply.unwrap().results[0].configs.iter()).any(|it| it.value.as_deref() == Some(prefix))
    })
    .await;
}

/// The pushes so far that have this value in this field.
fn pushes(log: &str, field: &str, value: &str) -> Vec<Json> {
    let text = fs::read_to_string(log).unwrap();
    let lines = text.split_inclusive('\n').filter(|it| it.ends_with('\n'));
    let pushes = lines.map(|line| serde_json::from_str::<Json>(line).unwrap());
    pushes.filter(|push| push[field] == value).collect()
}

/// The kind and the labels of each metric.
fn shapes(pushes: &[Json]) -> BTreeMap<&str, [&Json; 2]> {
    let metrics = pushes
        .iter()
        .flat_map(|it| it["metrics"].as_object().unwrap());
    metrics
        .map(|(name, it)| (&**name, [&it["kind"], &it["labels"]]))
        .collect()
}

fn values(pushes: &[Json], name: &str) -> Vec<f64> {
    let name = format!("org.apache.kafka.{name}");
    (pushes
        .iter()
        .filter_map(|it| it["metrics"][&name]["value"].as_f64()))
    .collect()
}

#[tokio::test]
async fn a_broker_decodes_the_standard_metrics_and_they_are_shaped_like_javas() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name| dir.path().join(name).display().to_string();
    let [source, classes, log] = ["MetricsLog.java", "classes", "log"].map(path);
    fs::write(&source, PLUGIN).unwrap();
    fs::write(&log, "").unwrap();
    let compile = [
        "-Xlint:all,-path",
        "-Werror",
        "-proc:none",
        "-d",
        &classes,
        &source,
    ];
    java::run(V4_4, "com.sun.tools.javac.Main", &compile, b"").await;
    let class_path = format!("--class-path={classes}:{}", jars::classpath(V4_4));
    let broker = Cluster::builder(V4_4)
        .property("metric.reporters", "MetricsLog")
        .jvm_flag(&format!("-Dmetrics.log={log}"))
        .jvm_flag(&class_path);
    let broker = broker.start().await;
    let topic = broker.fresh_topic("measured", 2).await;
    let kafka = Client::builder().bootstrap(broker.bootstrap());
    let kafka = kafka.property("client.rack", "östra").unwrap();
    let kafka = kafka.connect().await.unwrap();
    subscribe(&kafka, "*").await;

    let began = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let producer = Producer::builder(&kafka).linger(Duration::from_millis(50));
    let producer = producer.build().unwrap();
    producer.enqueue(Record::to(&topic)).await.unwrap();
    let consumer = Consumer::builder(&kafka, "billing", Start::Earliest).topic(&topic);
    let mut consumer = consumer.instance_id("one").join().await.unwrap();
    in_time("a record", consumer.recv())
        .await
        .unwrap()
        .unwrap()
        .ack();
    let control = consumer.control();
    control.commit().await.unwrap();
    let member_id = control.identity().unwrap().member_id().to_owned();
    let of = |id: Option<String>| pushes(&log, "instance", &id.unwrap_or_default());
    let of_consumer = || of(control.metrics().client_instance_id());
    let of_producer = || of(producer.metrics().client_instance_id());

    let labels = json!({
        "client_rack": "östra", "group_id": "billing", "group_instance_id": "one", "group_member_id": member_id,
    });
    soon("a push of a member", async || {
        let pushes = of_consumer();
        pushes.last().is_some_and(|it| it["labels"] == labels)
            && values(&pushes, "consumer.coordinator.assigned.partitions").last() == Some(&2.0)
    })
    .await;
    consumer.close(PATIENCE).await.unwrap();
    soon("the consumer's last push", async || {
        of_consumer().last().unwrap()["terminating"] == true && of_producer().len() >= 2
    })
    .await;
    assert!(values(&of_producer(), "producer.record.queue.time.max")[0] >= 45.0);
    assert!(
        values(
            &of_consumer(),
            "consumer.coordinator.rebalance.latency.total"
        )
        .iter()
        .sum::<f64>()
            > 0.0
    );

    // The broker refuses the old subscription's id, and the producer asks for the new one.
    subscribe(&kafka, CONNECTIONS).await;
    soon("the new subscription", async || {
        shapes(&[of_producer().pop().unwrap()])
            .into_keys()
            .eq([CONNECTIONS])
    })
    .await;
    producer.close(PATIENCE).await.unwrap();
    soon("the producer's last push", async || {
        of_producer().last().unwrap()["terminating"] == true
    })
    .await;

    // The deltas follow each other without a gap, and add up.
    let sent = of_producer();
    let times = |field: &str| {
        Vec::from_iter(
            sent.iter()
                .map(|it| it["metrics"][CONNECTIONS][field].as_u64().unwrap()),
        )
    };
    let (starts, ends) = (times("start"), times("time"));
    assert_eq!(starts[1..], ends[..ends.len() - 1]);
    assert!(Duration::from_nanos(starts[0]).abs_diff(began) < PATIENCE);
    // A producer opens a second connection if an acknowledgement is late.
    let opened = values(&sent, "producer.connection.creation.total");
    assert!([1.0, 2.0].contains(&opened.iter().sum()), "{opened:?}");

    subscribe(&kafka, "*").await;
    let arguments = ["MetricsLog", &broker.bootstrap(), &topic, &log];
    java::run(V4_4, &class_path, &arguments, b"").await;
    let (ours, javas) = (
        pushes(&log, "client", "steady-kafka"),
        pushes(&log, "client", "java"),
    );
    let (ours, javas) = (shapes(&ours), shapes(&javas));
    let mut described = BTreeSet::new();
    for (name, shape) in &ours {
        assert_eq!(Some(shape), javas.get(name), "{name}");
        let short = name.splitn(5, '.').last().unwrap();
        let stem = short.trim_end_matches(".avg").trim_end_matches(".max");
        assert!(
            MANUAL.contains(&format!("`{stem}`")),
            "{name} is not in the manual"
        );
        described.insert(stem);
    }
    assert_eq!((ours.len(), described.len()), (22, 11));
}
