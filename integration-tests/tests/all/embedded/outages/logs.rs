//! What an operator reads when a consumer is stuck.

use std::collections::BTreeMap;
use std::sync::Mutex;

use steady_kafka::{Consumer, Start};
use steady_kafka_testkit::TestCluster;
use tokio::time::sleep;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::consuming::*;

type Fields = BTreeMap<&'static str, String>;

/// The health events of every test in this process.
static EVENTS: Mutex<Vec<Fields>> = Mutex::new(Vec::new());

struct Recorder;

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "steady_kafka::health"
    }

    fn event(&self, event: &Event<'_>) {
        let mut fields = Fields::new();
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            fields.insert(field.name(), format!("{value:?}").trim_matches('"').into());
        });
        EVENTS.lock().unwrap().push(fields);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn logged(event: &str) -> Vec<Fields> {
    let is_wanted =
        |fields: &&Fields| fields["owner"] == "group logged" && fields["event"] == event;
    EVENTS
        .lock()
        .unwrap()
        .iter()
        .filter(is_wanted)
        .cloned()
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_problem_is_logged_when_it_starts_and_ends_and_many_make_no_flood() {
    tracing::subscriber::set_global_default(Recorder).unwrap();
    let cluster = TestCluster::builder().topic("t", 50).build();
    let consumer = Consumer::builder(&cluster.client().await, "logged", Start::Earliest);
    let consumer = consumer.topic("t").join().await.unwrap();
    let control = consumer.control();
    sleep(SECOND).await;
    (0..50).for_each(|index| cluster.partition("t", index).remove_leader());
    sleep(200 * SECOND).await;

    assert_eq!(
        (
            control.health().problems().len(),
            control.metrics().problems()
        ),
        (50, 50)
    );
    let started = logged("problem_started");
    assert_eq!((started.len(), logged("problems_suppressed").len()), (8, 1));
    let names = [
        "age_ms",
        "event",
        "kind",
        "message",
        "owner",
        "partition",
        "restart_may_help",
        "topic",
    ];
    assert!(started[0].keys().eq(&names), "{started:?}");
    assert_eq!(
        (&*started[0]["kind"], &*started[0]["topic"]),
        ("no_leader", "t")
    );

    (0..50).for_each(|index| cluster.partition("t", index).move_leader(0));
    healthy(&control).await;
    assert_eq!(
        (logged("problem_ended").len(), control.metrics().problems()),
        (8, 0)
    );
}
