//! Metrics and spans.

use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use steady_kafka::{Consumer, Producer, Record, Runner, Start};
use steady_kafka_integration_tests::{PATIENCE, soon};
use steady_kafka_testkit::TestCluster;

use crate::log;

/// The sum of the series whose name and labels start with `prefix`.
fn sum(recorder: &PrometheusHandle, prefix: &str) -> u64 {
    let (text, prefix) = (recorder.render(), format!("steady_kafka_{prefix}"));
    let lines = text.lines().filter(|line| line.starts_with(&prefix));
    let values = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    values.reduce(|a, b| a + b).unwrap_or(u64::MAX)
}

#[tokio::test(start_paused = true)]
async fn counters_add_up_over_handles_and_gauges_leave_with_theirs() {
    log::start();
    let recorder = PrometheusBuilder::new().build_recorder();
    let (_guard, seen) = (
        metrics::set_default_local_recorder(&recorder),
        recorder.handle(),
    );
    let cluster = TestCluster::builder().topic("t", 2).build();
    let kafka = cluster.client().await;
    for records in [3, 4] {
        let producer = Producer::builder(&kafka).build().unwrap();
        for _ in 0..records {
            producer.enqueue(Record::to("t")).await.unwrap();
        }
        producer.close(PATIENCE).await.unwrap();
    }
    assert_eq!(sum(&seen, "producer_records_stored_total"), 7);
    assert_eq!(sum(&seen, "producer_buffered_bytes"), 0);
    let batches = sum(&seen, "producer_batches_sent_total");
    let all = r#"producer_batch_size_bytes_bucket{client_id="steady-kafka",le="+Inf"}"#;
    assert_eq!(
        [all, "producer_batch_size_bytes_count"].map(|it| sum(&seen, it)),
        [batches; 2]
    );
    assert_eq!(
        sum(&seen, "producer_batch_size_bytes_sum"),
        sum(&seen, "producer_sent_bytes_total")
    );

    let builder = Consumer::builder(&kafka, "g", Start::Earliest).topic("t");
    let mut consumer = builder.join().await.unwrap();
    consumer.recv().await.unwrap().unwrap().ack();
    soon("the lag", async || sum(&seen, "consumer_lag") == 6).await;
    assert_eq!(sum(&seen, "consumer_partitions"), 2);

    cluster.partition("t", 0).remove_leader();
    soon("a problem", async || sum(&seen, "problems{") == 1).await;
    assert_eq!(consumer.control().health().problems().len(), 1);
    consumer.close(PATIENCE).await.unwrap();
    assert_eq!(sum(&seen, "consumer_records_acknowledged_total"), 1);
    for gauge in ["consumer_lag", "consumer_partitions", "problems{"] {
        assert_eq!(sum(&seen, gauge), 0, "{gauge}");
    }

    let (manual, text) = (include_str!("../../docs/operating.md"), seen.render());
    for line in text
        .lines()
        .filter(|line| line.starts_with("steady_kafka_"))
    {
        let name = line.split('{').next().unwrap();
        let name = ["_bucket", "_count", "_sum"]
            .into_iter()
            .fold(name, str::trim_end_matches);
        let name = ["steady_kafka_", "producer_", "consumer_"]
            .into_iter()
            .fold(name, str::trim_start_matches);
        assert!(
            manual.contains(&format!("{name}`")),
            "{name} is not in the manual"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_producer_that_one_partition_has_filled_shows_beside_an_idle_one() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let cluster = TestCluster::builder().topic("t", 1).build();
    let kafka = cluster.client().await;
    let [full, _idle] = [(); 2].map(|()| Producer::builder(&kafka).build().unwrap());
    full.send(Record::to("t")).await.unwrap();
    cluster.brokers().for_each(|it| it.stall());
    while full
        .try_enqueue(Record::to("t").value(&[0; 10_000]))
        .is_ok()
    {}
    let count = || sum(&recorder.handle(), "producer_memory_full");
    soon("a full producer", async || count() == 1).await;
    cluster.brokers().for_each(|it| it.resume());
    soon("none", async || count() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn there_is_a_span_for_each_request_and_attempt_and_none_for_a_record_sent() {
    log::start();
    let cluster = TestCluster::builder().topic("spanned", 1).build();
    let builder = cluster.client_builder().client_id("spanned");
    let kafka = builder.connect().await.unwrap();
    let producer = Producer::builder(&kafka).linger(Duration::from_secs(1));
    let producer = producer.build().unwrap();
    for _ in 0..100 {
        producer.enqueue(Record::to("spanned")).await.unwrap();
    }
    producer.close(PATIENCE).await.unwrap();
    let requests = log::count(&["request{api=Produce ", "spanned"]);
    assert_eq!(requests as u64, producer.metrics().requests_sent());
    assert!(log::count(&["spanned"]) < 20);

    let builder = Consumer::builder(&kafka, "g", Start::Earliest).topic("spanned");
    let runner = Runner::new(builder.join().await.unwrap()).stop_after(5);
    runner.run(async |_| Ok(())).await.unwrap();
    assert_eq!(log::count(&["handle{topic=\"spanned\"", "attempt=1"]), 5);
}
