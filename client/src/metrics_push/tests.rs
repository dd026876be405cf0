use std::time::Duration;

use proptest::prelude::*;
use steady_kafka_protocol::compression::{Codec, Decompressor};
use steady_kafka_protocol::messages::{GetTelemetrySubscriptionsResponse, PushTelemetryRequest};
use steady_kafka_protocol::{ApiKey, BrokerId, ClientInstanceId, ErrorCode};

use super::MetricsSource;
use super::collector::Collector;
use super::otlp::{self, Kind, Metric};
use super::session::{DEFAULT_INTERVAL, SHORTEST_INTERVAL, Session};
use crate::health::Timings;

const INTERVAL: Duration = Duration::from_secs(10);
const TOTAL: &str = "org.apache.kafka.producer.connection.creation.total";

fn session() -> Session {
    Session::new(Collector::new(MetricsSource::Producer(None), None, 0))
}

fn subscription(prefix: &str) -> GetTelemetrySubscriptionsResponse {
    GetTelemetrySubscriptionsResponse {
        client_instance_id: ClientInstanceId::new(7),
        push_interval_ms: INTERVAL.as_millis() as i32,
        telemetry_max_bytes: 1 << 20,
        delta_temporality: true,
        requested_metrics: vec![prefix.into()],
        ..Default::default()
    }
}

/// A push at this second, after one more connection.
fn push(session: &mut Session, timings: &Timings, second: i64) -> PushTelemetryRequest {
    timings.record_connection();
    session
        .push_request(timings.take(), second * 1000, false)
        .unwrap()
}

/// What a push of [`TOTAL`] alone holds.
fn total(value: f64, [start, end]: [i64; 2], is_delta: bool) -> Vec<u8> {
    let metric = Metric {
        name: TOTAL.into(),
        kind: Kind::Sum {
            start: start * 1000,
            is_delta,
        },
        points: vec![(Vec::new(), value)],
    };
    otlp::encode(&Vec::new(), &[metric], end * 1000)
}

#[test]
fn a_delta_that_was_refused_is_sent_again_and_one_that_may_have_arrived_is_not() {
    let (mut session, timings, reply) = (session(), Timings::default(), subscription(TOTAL));
    session.handle_subscription(&reply).unwrap();
    assert_eq!(
        push(&mut session, &timings, 10).metrics,
        total(1.0, [0, 10], true)
    );
    session.handle_push(ErrorCode::NONE).unwrap();
    assert_eq!(
        push(&mut session, &timings, 20).metrics,
        total(1.0, [10, 20], true)
    );
    session
        .handle_push(ErrorCode::UNKNOWN_SUBSCRIPTION_ID)
        .unwrap();
    session.handle_subscription(&reply).unwrap();
    assert_eq!(
        push(&mut session, &timings, 30).metrics,
        total(2.0, [10, 30], true)
    );
    session.handle_failure().unwrap();
    session.handle_subscription(&reply).unwrap();
    assert_eq!(
        push(&mut session, &timings, 40).metrics,
        total(1.0, [30, 40], true)
    );
}

#[test]
fn a_cumulative_sum_counts_from_the_start() {
    let (mut session, timings, mut reply) = (session(), Timings::default(), subscription(TOTAL));
    reply.delta_temporality = false;
    session.handle_subscription(&reply).unwrap();
    push(&mut session, &timings, 10);
    let second = push(&mut session, &timings, 20).metrics;
    assert_eq!(second, total(2.0, [0, 20], false));
    // The fields `aggregation_temporality` and `is_monotonic`.
    assert!(second.ends_with(&[2 << 3, 2, 3 << 3, 1]));
}

#[test]
fn only_a_prefix_that_can_match_is_a_subscription() {
    for (prefix, matches) in [
        ("*", true),
        ("", true),
        ("org.apache.kafka.producer.node", true),
        ("org.apache.kafka.consumer.", false),
        ("producer.", false),
    ] {
        let mut session = session();
        session.handle_subscription(&subscription(prefix)).unwrap();
        assert_eq!(session.is_subscribed(), matches, "{prefix:?}");
    }
}

#[test]
fn first_pushes_spread_from_half_an_interval_to_one_and_a_half() {
    let waits = Vec::from_iter((1..200).map(|id| {
        let mut reply = subscription("*");
        reply.client_instance_id = ClientInstanceId::new(id);
        session()
            .handle_subscription(&reply)
            .unwrap()
            .div_duration_f64(INTERVAL)
    }));
    assert!(waits.iter().all(|wait| (0.5..1.5).contains(wait)));
    assert!(waits.iter().any(|&it| it < 0.6) && waits.iter().any(|&it| it > 1.4));
}

#[test]
fn an_id_is_kept_and_a_broker_must_assign_one() {
    let (mut session, mut without) = (session(), subscription("none"));
    without.client_instance_id = ClientInstanceId::NONE;
    session.handle_subscription(&without).unwrap_err();
    session.handle_subscription(&subscription("none")).unwrap();
    session.handle_subscription(&without).unwrap();
    assert_eq!(
        session.subscription_request().client_instance_id,
        ClientInstanceId::new(7)
    );
}

#[test]
#[cfg(all(feature = "gzip", feature = "lz4"))]
fn the_first_codec_that_both_have_is_used_until_it_is_refused() {
    let (mut session, timings, mut reply) = (session(), Timings::default(), subscription("*"));
    reply.accepted_compression_types = vec![99, -1, Codec::Lz4 as i8, Codec::Gzip as i8];
    for codec in [Codec::Lz4, Codec::Gzip, Codec::None, Codec::None] {
        session.handle_subscription(&reply).unwrap();
        timings.record_reply(BrokerId(1), ApiKey::PRODUCE, INTERVAL);
        assert_eq!(
            push(&mut session, &timings, 1).compression_type,
            codec as i8
        );
        let next = session.handle_push(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
        assert_eq!(next.unwrap(), Duration::ZERO);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_push_fits_the_limit_before_and_after_compression(
        limit in -1..3000_i32,
        brokers in 0..50,
        codec in prop::sample::select(&Codec::ALL[..]),
    ) {
        let (mut session, timings, mut reply) = (session(), Timings::default(), subscription("*"));
        (reply.telemetry_max_bytes, reply.accepted_compression_types) = (limit, vec![codec as i8]);
        session.handle_subscription(&reply).unwrap();
        (0..brokers).for_each(|id| timings.record_reply(BrokerId(id), ApiKey::PRODUCE, INTERVAL));
        let request = push(&mut session, &timings, 1);
        let codec = Codec::ALL[request.compression_type as usize];
        let plain = Decompressor::default().decompress(codec, &request.metrics, 1 << 20).unwrap();
        prop_assert!(request.metrics.len().max(plain.len()) <= limit.max(0) as usize);
        // However many brokers there are, their metrics do not crowd out the small ones.
        let has_total = plain.windows(TOTAL.len()).any(|it| it == TOTAL.as_bytes());
        prop_assert!(has_total || limit < 200);
    }

    /// Each step answers whichever request is due with a code, or not at all.
    #[test]
    fn no_answers_make_it_ask_in_a_loop(
        steps in prop::collection::vec(
            (prop::option::of(prop::sample::select(&[0, 0, 76, 89, 117, 118][..])), -1..300, any::<bool>()),
            0..40,
        ),
    ) {
        let (mut session, timings) = (session(), Timings::default());
        let mut previous = DEFAULT_INTERVAL;
        for (code, interval, is_wanted) in steps {
            let wait = match code.map(ErrorCode) {
                None => session.handle_failure(),
                Some(code) if session.is_subscribed() => {
                    push(&mut session, &timings, 1);
                    session.handle_push(code)
                }
                Some(code) => {
                    let mut reply = subscription(if is_wanted { "*" } else { "none" });
                    (reply.error_code, reply.push_interval_ms) = (code, interval);
                    session.handle_subscription(&reply)
                }
            };
            let wait = wait.unwrap();
            prop_assert!(previous + wait >= SHORTEST_INTERVAL / 2);
            previous = wait;
        }
    }
}
