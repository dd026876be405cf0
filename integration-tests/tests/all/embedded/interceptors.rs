//! Interceptors see every record, and exactly one result for each.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use steady_kafka::*;
use steady_kafka_testkit::{Api, Fault, TestCluster};
use tokio::time::timeout;

use super::producer::{HOUR, SECOND, builder, one_partition, to_t};

/// A result without its words.
pub type Brief = Result<Option<i64>, (ErrorKind, Outcome)>;

pub fn brief(result: &Result<Stored>) -> Brief {
    (result.as_ref().map(Stored::offset)).map_err(|error| (error.kind(), error.outcome()))
}

/// Marks each record, and notes each result under the record's value.
#[derive(Default)]
pub struct Witness(Mutex<Vec<(String, Brief)>>);

impl Witness {
    #[track_caller]
    pub fn saw(&self, expected: &[(&str, Brief)]) {
        let seen = std::mem::take(&mut *self.0.lock().unwrap());
        let seen = Vec::from_iter(seen.iter().map(|(value, result)| (&value[..], *result)));
        assert_eq!(seen, expected);
    }
}

impl Interceptor for Witness {
    fn on_send(&self, record: &mut OwnedRecord, context: &SendContext<'_>) -> Option<SendState> {
        record.set_header("seen-by", context.client_id());
        let value = String::from_utf8_lossy(record.value()?);
        Some(Box::new(value.trim_end().to_owned()))
    }

    fn on_result(&self, _: &str, result: &Result<Stored>, state: Option<SendState>) {
        let value = *state.unwrap().downcast().unwrap();
        self.0.lock().unwrap().push((value, brief(result)));
    }
}

pub async fn watched(cluster: &TestCluster) -> (ProducerBuilder, Arc<Witness>) {
    let witness = Arc::new(Witness::default());
    (builder(cluster).await.intercept(witness.clone()), witness)
}

pub fn not_stored(kind: ErrorKind) -> Brief {
    Err((kind, Outcome::NotStored))
}

#[test]
fn an_owned_record_keeps_everything_both_ways_and_a_borrowed_one_stays_small() {
    let record = (Record::to("t").key("").partition(3))
        .original_timestamp_millis(Some(-7))
        .headers([("h", Some(&b"1"[..])), ("g", None), ("h", Some(b"2"))]);
    let mut owned = OwnedRecord::from(&record);
    assert_eq!(OwnedRecord::from(Record::from(&owned)), owned);
    assert_eq!((owned.key(), owned.value()), (Some(&b""[..]), None));
    assert_eq!(
        (owned.partition(), owned.timestamp_millis()),
        (Some(3), Some(-7))
    );
    assert_eq!(owned.header("h"), Some(&b"2"[..]));
    owned.set_header("h", "3").set_value("secret");
    let headers = Vec::from_iter(owned.headers());
    assert_eq!(headers, [(&b"g"[..], None), (b"h", Some(&b"3"[..]))]);
    assert!(!format!("{owned:?}").contains("secret"));
    assert!(size_of::<Record<'_>>() <= 13 * size_of::<u64>());
}

#[tokio::test(start_paused = true)]
async fn every_way_of_sending_is_seen_once_before_its_caller_has_the_result() {
    let cluster = one_partition();
    let (builder, witness) = watched(&cluster).await;
    let producer = builder.clone().build().unwrap();
    drop(producer.try_enqueue(to_t("parked")).unwrap());
    drop(producer.enqueue(to_t("enqueued")).await.unwrap());
    drop(producer.try_enqueue(to_t("tried")).unwrap());
    producer.flush().await.unwrap();
    witness.saw(&[
        ("parked", Ok(Some(0))),
        ("enqueued", Ok(Some(1))),
        ("tried", Ok(Some(2))),
    ]);
    producer.send(to_t("sent")).await.unwrap();
    witness.saw(&[("sent", Ok(Some(3)))]);

    let consumer = Consumer::builder(&cluster.client().await, "g", Start::Earliest).topic("t");
    let transactional = builder.transactional("id").await.unwrap();
    let mut pipe = Pipe::with_producer(consumer, transactional).await.unwrap();
    let transaction = pipe.begin().await.unwrap().unwrap();
    transaction.enqueue(to_t("piped")).await.unwrap();
    assert_eq!(transaction.commit().await.unwrap(), Ended::Committed);
    witness.saw(&[("piped", Ok(Some(4)))]);
    let log = cluster.partition("t", 0).records();
    assert!(log.len() == 5 && log.iter().all(|record| record.headers().len() == 1));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_refused_cancelled_or_left_at_close_has_its_result_too() {
    let cluster = one_partition();
    let (builder, witness) = watched(&cluster).await;
    let producer = builder.memory_max_bytes(8192).build().unwrap();
    let padded = |value: &str, len: usize| format!("{value:len$}");

    assert!(producer.send(to_t("cancelled")).now_or_never().is_none());
    witness.saw(&[("cancelled", not_stored(ErrorKind::Closed))]);
    let missing = producer.try_enqueue(Record::to("missing").value("parked"));
    missing.unwrap().await.unwrap_err();
    witness.saw(&[("parked", not_stored(ErrorKind::UnknownTopic))]);
    let large = padded("large", 9000);
    producer.enqueue(to_t(&large)).await.unwrap_err();
    witness.saw(&[("large", not_stored(ErrorKind::TooLarge))]);

    cluster.inject(Fault::delay_reply(Api::PRODUCE, HOUR));
    let (left, full) = (padded("left", 5000), padded("full", 5000));
    timeout(SECOND, producer.send(to_t(&left)))
        .await
        .unwrap_err();
    producer.try_enqueue(to_t(&full)).unwrap_err();
    witness.saw(&[("full", not_stored(ErrorKind::Full))]);
    producer.close(SECOND).await.unwrap_err();
    witness.saw(&[("left", Err((ErrorKind::Closed, Outcome::Unknown)))]);
    producer.send(to_t("late")).await.unwrap_err();
    witness.saw(&[("late", not_stored(ErrorKind::Closed))]);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_is_aborted_shows_the_records_that_it_refuses() {
    let cluster = one_partition();
    let (builder, witness) = watched(&cluster).await;
    let mut producer = builder.transactional("id").await.unwrap();
    let transaction = producer.begin().await.unwrap();
    let invalid = transaction.enqueue(to_t("first").timestamp_millis(-5));
    invalid.await.unwrap_err();
    transaction.send(to_t("second")).await.unwrap_err();
    let refused = not_stored(ErrorKind::Config);
    witness.saw(&[("first", refused), ("second", refused)]);
}

#[test]
fn a_runtime_that_shuts_down_loses_no_result() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().start_paused(true).build().unwrap();
    let (_producer, witness) = runtime.block_on(async {
        let cluster = one_partition();
        let (builder, witness) = watched(&cluster).await;
        let producer = builder.linger(10 * SECOND).build().unwrap();
        producer.enqueue(to_t("lingering")).await.unwrap();
        let parked = Record::to("missing").value("parked");
        producer.try_enqueue(parked).unwrap();
        (producer, witness)
    });
    drop(runtime);
    let closed = not_stored(ErrorKind::Closed);
    witness.saw(&[("lingering", closed), ("parked", closed)]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_on_send_fails_its_record_and_one_on_result_changes_nothing() {
    struct Clumsy;
    impl Interceptor for Clumsy {
        fn on_send(&self, record: &mut OwnedRecord, _: &SendContext<'_>) -> Option<SendState> {
            assert_ne!(record.value(), Some(&b"bad"[..]));
            None
        }
        fn on_result(&self, _: &str, _: &Result<Stored>, _: Option<SendState>) {
            panic!("as planned");
        }
    }
    let cluster = one_partition();
    let (builder, before) = watched(&cluster).await;
    let after = Arc::new(Witness::default());
    let builder = builder.intercept(Clumsy).intercept(after.clone());
    let producer = builder.build().unwrap();
    let refused = not_stored(ErrorKind::Config);
    assert_eq!(brief(&producer.send(to_t("bad")).await), refused);
    assert_eq!(brief(&producer.send(to_t("good")).await), Ok(Some(0)));
    before.saw(&[("bad", refused), ("good", Ok(Some(0)))]);
    after.saw(&[("good", Ok(Some(0)))]);
}

#[tokio::test(start_paused = true)]
async fn a_hook_may_redirect_a_record_and_use_its_own_producer() {
    #[derive(Default)]
    struct Auditor(OnceLock<Producer>);
    impl Interceptor for Auditor {
        fn on_send(&self, record: &mut OwnedRecord, _: &SendContext<'_>) -> Option<SendState> {
            record.set_topic("t");
            (record.value() == Some(b"order")).then(|| Box::new(()) as SendState)
        }
        fn on_result(&self, topic: &str, _: &Result<Stored>, state: Option<SendState>) {
            if state.is_some() {
                self.0.get().unwrap().try_enqueue(to_t(topic)).unwrap();
            }
        }
    }
    let (cluster, auditor) = (one_partition(), Arc::new(Auditor::default()));
    let builder = builder(&cluster).await.intercept(auditor.clone());
    let producer = auditor.0.get_or_init(|| builder.build().unwrap());
    let order = Record::to("elsewhere").value("order");
    producer.send(order).await.unwrap();
    producer.close(Duration::from_secs(5)).await.unwrap();
    let log = cluster.partition("t", 0).records();
    assert_eq!(
        Vec::from_iter(log.iter().map(|it| it.text())),
        ["order", "t"]
    );
}
