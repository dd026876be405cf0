//! Spans and trace contexts, as OpenTelemetry's own SDK sees them.

use std::time::Duration;

use opentelemetry::baggage::BaggageExt;
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapCompositePropagator;
use opentelemetry::trace::{SpanId, SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::{BaggagePropagator, TraceContextPropagator};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use steady_kafka::*;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster, TestRecord};

const SECOND: Duration = Duration::from_secs(1);

struct Rig {
    cluster: TestCluster,
    client: Client,
    exporter: InMemorySpanExporter,
    provider: SdkTracerProvider,
    telemetry: OpenTelemetry,
    producer: Producer,
}

impl Rig {
    async fn new(release: Release) -> Self {
        crate::log::start();
        let topics = ["in", "out", "retry", "dead"].into_iter();
        let builder = TestCluster::builder().release(release);
        let cluster = topics.fold(builder, |it, name| it.topic(name, 1)).build();
        let (client, exporter) = (cluster.client().await, InMemorySpanExporter::default());
        let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone());
        let provider = provider.build();
        let telemetry = OpenTelemetry::new(&provider);
        let producer = Producer::builder(&client).intercept(telemetry.clone());
        let producer = producer.build().unwrap();
        Self {
            cluster,
            client,
            exporter,
            provider,
            telemetry,
            producer,
        }
    }

    fn consumer(&self) -> ConsumerBuilder {
        Consumer::builder(&self.client, "g", Start::Earliest).topic("in")
    }

    /// Adds a record that another client has sent in the trace with this number, from span 1.
    fn receive(&self, trace: u8) {
        let record = TestRecord::new("v").with_header("traceparent", traceparent(trace));
        (self.cluster.partition("in", 0)).append([record.with_header("tracestate", "a=b")]);
    }

    fn spans(&self, name: &str) -> Vec<SpanData> {
        let mut spans = self.exporter.get_finished_spans().unwrap();
        spans.retain(|span| span.name == name);
        spans
    }

    #[track_caller]
    fn span(&self, name: &str) -> SpanData {
        let [span] = self.spans(name).try_into().unwrap();
        span
    }

    /// The values of a header in all records of a topic.
    fn header(&self, topic: &str, wanted: &str) -> Vec<String> {
        let records = self.cluster.topic(topic).records();
        let headers = records.iter().flat_map(TestRecord::headers);
        let values = headers.filter_map(|(name, value)| value.filter(|_| name == wanted));
        values
            .map(|it| String::from_utf8_lossy(it).into())
            .collect()
    }
}

fn traceparent(trace: u8) -> String {
    format!("00-{trace:032x}-{:016x}-01", 1)
}

fn header_of(span: &SpanData) -> String {
    let (trace, span) = (span.span_context.trace_id(), span.span_context.span_id());
    format!("00-{trace}-{span}-01")
}

fn trace_of(span: &SpanData) -> u128 {
    u128::from_be_bytes(span.span_context.trace_id().to_bytes())
}

fn attributes(list: &[KeyValue]) -> Vec<String> {
    let mut all = Vec::from_iter(list.iter().map(|it| format!("{}={}", it.key, it.value)));
    all.sort();
    all
}

#[track_caller]
fn has(span: &SpanData, wanted: &[&str]) {
    let all = attributes(&span.attributes);
    assert!(
        wanted.iter().all(|it| all.contains(&it.to_string())),
        "{all:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_trace_goes_from_a_caller_through_a_handler_to_the_record_that_it_sends() {
    let rig = Rig::new(Release::V4_4).await;
    let request = Context::new().with_span(rig.provider.tracer("test").start("request"));
    let sent = rig
        .producer
        .send(Record::to("in").key("secret").value("secret"));
    sent.with_context(request).await.unwrap();
    let (consumer, producer) = (
        rig.consumer().stop_at_end().join().await,
        rig.producer.clone(),
    );
    let runner = Runner::new(consumer.unwrap()).intercept(rig.telemetry.clone());
    let handler = move |message: Message| {
        let producer = producer.clone();
        async move { Ok(producer.send(message.to_record("out")).await.map(drop)?) }
    };
    runner.run(handler).await.unwrap();

    let chain = ["request", "send in", "process in", "send out"].map(|name| rig.span(name));
    for pair in chain.windows(2) {
        assert_eq!(pair[1].parent_span_id, pair[0].span_context.span_id());
        assert_eq!(trace_of(&pair[1]), trace_of(&pair[0]));
    }
    let [_, send, process, passed] = &chain;
    assert_eq!(rig.header("in", "traceparent"), [header_of(send)]);
    assert_eq!(rig.header("out", "traceparent"), [header_of(passed)]);
    assert_eq!(rig.cluster.topic("out").records()[0].headers().len(), 1);
    assert_eq!(
        [&send.span_kind, &process.span_kind],
        [&SpanKind::Producer, &SpanKind::Consumer]
    );
    assert_eq!(
        process.links[0].span_context.span_id(),
        send.span_context.span_id()
    );
    assert_eq!(
        attributes(&send.attributes),
        [
            "messaging.client.id=steady-kafka",
            "messaging.destination.name=in",
            "messaging.destination.partition.id=0",
            "messaging.kafka.offset=0",
            "messaging.operation.name=send",
            "messaging.operation.type=send",
            "messaging.system=kafka",
        ]
    );
    assert_eq!(
        attributes(&process.attributes),
        [
            "messaging.consumer.group.name=g",
            "messaging.destination.name=in",
            "messaging.destination.partition.id=0",
            "messaging.kafka.offset=0",
            "messaging.operation.name=process",
            "messaging.operation.type=process",
            "messaging.system=kafka",
            "steady_kafka.attempt=1",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_batch_links_to_each_record_and_one_that_it_passes_on_keeps_its_own_trace() {
    let rig = Rig::new(Release::V4_4).await;
    [1, 2].into_iter().for_each(|trace| rig.receive(trace));
    rig.cluster.partition("in", 0).append(["untraced"]);
    let (consumer, producer) = (
        rig.consumer().stop_at_end().join().await,
        rig.producer.clone(),
    );
    let runner = Runner::new(consumer.unwrap()).batches(3, SECOND);
    let handler = move |batch: Vec<Message>, _| {
        let producer = producer.clone();
        async move { Ok(producer.send(batch[1].to_record("out")).await.map(drop)?) }
    };
    (runner
        .intercept(rig.telemetry.clone())
        .run_batches(handler)
        .await)
        .unwrap();

    let (process, send) = (rig.span("process in"), rig.span("send out"));
    has(&process, &["messaging.batch.message_count=3"]);
    assert_eq!(process.parent_span_id, SpanId::INVALID);
    let traces = process
        .links
        .iter()
        .map(|link| link.span_context.trace_id());
    assert_eq!(Vec::from_iter(traces), [1.into(), 2.into()]);
    assert!(attributes(&process.links[1].attributes).contains(&"messaging.kafka.offset=1".into()));
    assert_eq!(trace_of(&send), 2);
    assert_eq!(send.links[0].span_context, process.span_context);
}

#[tokio::test(start_paused = true)]
async fn retries_and_the_dead_letter_stay_in_the_trace_with_one_set_of_headers() {
    let rig = Rig::new(Release::V4_4).await;
    rig.receive(7);
    let consumer = rig.consumer().join().await.unwrap();
    let control = consumer.control();
    let runner = Runner::new(consumer).intercept(rig.telemetry.clone());
    let runner = runner.retry_topics([("retry", SECOND)]).allow_reordering();
    let running = runner
        .dead_letter("dead")
        .run(|_| async { Err("no stock".into()) });
    let (ran, ()) = tokio::join!(running, async {
        let is_dead = || !rig.cluster.topic("dead").records().is_empty();
        rig.cluster.wait_until("the dead letter", is_dead).await;
        control.shutdown(10 * SECOND);
    });
    ran.unwrap();

    let spans = rig.exporter.get_finished_spans().unwrap();
    assert!(spans.iter().all(|span| trace_of(span) == 7), "{spans:?}");
    for topic in ["retry", "dead"] {
        let send = rig.span(&format!("send {topic}"));
        assert_eq!(rig.header(topic, "traceparent"), [header_of(&send)]);
        assert_eq!(rig.header(topic, "tracestate"), ["a=b"]);
    }
    let last = spans
        .iter()
        .rfind(|it| it.span_kind == SpanKind::Consumer)
        .unwrap();
    has(last, &["error.type=failed"]);
    assert_eq!(last.status, Status::error("no stock"));
    assert_eq!(
        last.parent_span_id,
        rig.span("send retry").span_context.span_id()
    );
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_is_cut_off_ends_its_span_as_cancelled() {
    let rig = Rig::new(Release::V4_4).await;
    rig.receive(7);
    let consumer = rig.consumer().join().await.unwrap();
    let control = consumer.control();
    let runner = Runner::new(consumer).intercept(rig.telemetry.clone());
    let _ = runner
        .run(move |_| {
            control.shutdown(SECOND);
            std::future::pending()
        })
        .await;
    let has_ended = || !rig.spans("process in").is_empty();
    rig.cluster.wait_until("the span", has_ended).await;
    has(&rig.span("process in"), &["error.type=cancelled"]);
}

#[tokio::test(start_paused = true)]
async fn a_pipe_continues_the_trace_of_a_copy_and_of_a_new_record_in_the_extracted_context() {
    let rig = Rig::new(Release::V4_4).await;
    rig.receive(7);
    let producer = Producer::builder(&rig.client).intercept(rig.telemetry.clone());
    let producer = producer.transactional("id").await.unwrap();
    let mut pipe = Pipe::with_producer(rig.consumer(), producer).await.unwrap();
    let mut transaction = pipe.begin().await.unwrap().unwrap();
    let message = transaction.next().await.unwrap().unwrap();
    transaction.enqueue(message.to_record("out")).await.unwrap();
    let new = transaction.enqueue(Record::to("out"));
    new.with_context(rig.telemetry.extract(&message))
        .await
        .unwrap();
    transaction.commit().await.unwrap();

    let sends = rig.spans("send out");
    assert_eq!(Vec::from_iter(sends.iter().map(trace_of)), [7, 7]);
    assert_eq!(
        rig.header("out", "traceparent"),
        Vec::from_iter(sends.iter().map(header_of))
    );
    has(&sends[1], &["messaging.kafka.message.tombstone=true"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_send_has_its_error_type_and_its_outcome() {
    let rig = Rig::new(Release::V4_4).await;
    (rig.cluster).inject(Fault::error(Api::PRODUCE, code::MESSAGE_TOO_LARGE));
    rig.producer.send(Record::to("in")).await.unwrap_err();
    (rig.cluster).inject(Fault::delay_reply(Api::PRODUCE, 5 * SECOND));
    let error = rig.producer.send(Record::to("out").deadline(SECOND)).await;

    let (refused, late) = (rig.span("send in"), rig.span("send out"));
    has(
        &refused,
        &[
            "error.type=MESSAGE_TOO_LARGE",
            "steady_kafka.outcome=not_stored",
        ],
    );
    has(
        &late,
        &["error.type=Timeout", "steady_kafka.outcome=unknown"],
    );
    assert_eq!(late.status, Status::error(error.unwrap_err().to_string()));
}

#[tokio::test(start_paused = true)]
async fn a_header_that_is_not_valid_begins_a_new_trace_and_takes_its_state_along() {
    let rig = Rig::new(Release::V4_4).await;
    for bad in [&b"00-zz"[..], b"\xff", b"", traceparent(0).as_bytes()] {
        let record = Record::to("out").header("traceparent", bad);
        rig.producer
            .send(record.header("tracestate", "a=b"))
            .await
            .unwrap();
    }
    let sends = rig.spans("send out");
    assert!(sends.len() == 4 && sends.iter().all(|it| it.parent_span_id == SpanId::INVALID));
    assert_eq!(
        rig.header("out", "traceparent"),
        Vec::from_iter(sends.iter().map(header_of))
    );
    assert_eq!(rig.header("out", "tracestate"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn another_propagator_carries_baggage() {
    let rig = Rig::new(Release::V4_4).await;
    let both = TextMapCompositePropagator::new(vec![
        Box::new(TraceContextPropagator::new()),
        Box::new(BaggagePropagator::new()),
    ]);
    let telemetry = rig.telemetry.clone().propagator(both);
    let producer = Producer::builder(&rig.client).intercept(telemetry.clone());
    let (producer, context) = (producer.build().unwrap(), Context::new());
    let context = context.with_baggage([KeyValue::new("tenant", "ann")]);
    producer
        .send(Record::to("in"))
        .with_context(context)
        .await
        .unwrap();
    let message = rig.cluster.topic("in").records()[0].to_message("in", 0);
    let tenant = telemetry.extract(&message).baggage().get("tenant").cloned();
    assert_eq!(tenant, Some("ann".into()));

    // The caller is in the record's trace, and knows nothing of its baggage.
    let passed = producer.send(message.to_record("out"));
    passed
        .with_context(rig.telemetry.extract(&message))
        .await
        .unwrap();
    assert_eq!(rig.header("out", "baggage"), ["tenant=ann"]);
}

#[tokio::test(start_paused = true)]
async fn a_broker_without_headers_stores_the_record_and_the_producer_warns_once() {
    let rig = Rig::new(Release::V0_10_2).await;
    rig.cluster.topic("headless").create(1);
    for _ in 0..2 {
        rig.producer.send(Record::to("headless")).await.unwrap();
    }
    assert_eq!(rig.spans("send headless").len(), 2);
    assert_eq!(
        crate::log::count(&["optional_headers_dropped", "headless"]),
        1
    );
}
