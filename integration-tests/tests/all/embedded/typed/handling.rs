use std::sync::Mutex;

use steady_kafka::*;
use steady_kafka_integration_tests::within;
use steady_kafka_testkit::{TestCluster, TestRecord};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::*;

type Handled = Arc<Mutex<Vec<Option<String>>>>;

/// Two good records, one without its framing, a tombstone and another good one.
async fn start(
    codec: &Framed,
    in_batches: bool,
) -> (TestCluster, Control, Handled, JoinHandle<Result<()>>) {
    let cluster = TestCluster::builder()
        .topic("in", 1)
        .topic("dead", 1)
        .build();
    let client = cluster.client().await;
    let producer = Producer::builder(&client).build().unwrap();
    let typed = producer.typed("in", Utf8, Framed::default()).await.unwrap();
    typed.send("k", "a").await.unwrap();
    typed.send("k", "b").await.unwrap();
    cluster.partition("in", 0).append(["unframed"]);
    typed.delete("k").await.unwrap();
    typed.send("k", "c").await.unwrap();

    let consumer = Consumer::builder(&client, "g", Start::Earliest).topic("in");
    let runner = Runner::new(consumer.join().await.unwrap())
        .timeout(2 * SECOND)
        .retry(Retry::exponential(SECOND, SECOND).attempts(2))
        .dead_letter("dead");
    let (control, handled, codec) = (runner.control(), Handled::default(), codec.clone());
    let log = handled.clone();
    let handle = move |batch: Vec<Decoded<String, String>>| {
        (log.lock().unwrap()).extend(batch.into_iter().map(Decoded::into_value));
        async { Ok(()) }
    };
    let running = match in_batches {
        true => tokio::spawn(runner.run_typed_batches(Utf8, codec, move |all, _| handle(all))),
        false => tokio::spawn(runner.run_typed(Utf8, codec, move |one, _| handle(vec![one]))),
    };
    (cluster, control, handled, running)
}

#[tokio::test(start_paused = true)]
async fn only_bad_bytes_are_dead_letters_whatever_becomes_of_the_registry() {
    let outages = [Service::Refusing, Service::Silent, Service::Denying];
    for (outage, in_batches) in outages.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let codec = Framed::default();
        codec.set(outage);
        let (cluster, control, handled, running) = start(&codec, in_batches).await;
        sleep(600 * SECOND).await;
        let health = control.health();
        let mut causes = health.problems().iter().map(Problem::to_string);
        assert!(causes.any(|it| it.contains("registry")), "{health:?}");
        assert!(cluster.partition("dead", 0).records().is_empty());

        codec.set(Service::Up);
        let is_done = async || cluster.group("g").committed("in") == [Some(5)];
        within(HOUR, "the commit", is_done).await;
        control.shutdown(10 * SECOND);
        running.await.unwrap().unwrap();
        let expected = [Some("a"), Some("b"), None, Some("c")];
        assert_eq!(
            *handled.lock().unwrap(),
            expected.map(|it| it.map(String::from))
        );
        let dead = cluster.partition("dead", 0).records();
        assert_eq!(
            Vec::from_iter(dead.iter().map(TestRecord::text)),
            ["unframed"]
        );
        let error = str::from_utf8(dead[0].header("dead-letter.error").unwrap()).unwrap();
        assert!(error.contains("value at offset 2 of in-0"), "{error}");
    }
}
