//! A registry that cannot be used is never a record's fault.

use std::time::Duration;

use steady_kafka_client::codec::{Codec, Field};
use steady_kafka_client::{ErrorKind, ProblemKind};
use steady_kafka_registry::Registry;
use steady_kafka_testkit::RegistryOutage::*;
use steady_kafka_testkit::TestRegistry;
use tokio::time::{Instant, sleep};

use crate::support::{Replicas, decode, encode, order, record};

/// Registries that each have schema 1, and a client with the URLs of all.
pub fn replicas<const N: usize>() -> ([TestRegistry; N], Registry) {
    let all: [_; N] = std::array::from_fn(|_| TestRegistry::new());
    all.iter()
        .for_each(|it| assert_eq!(it.register("t-value", &order("int32 id = 1;")), 1));
    let urls = Vec::from_iter((0..N).map(|index| format!("http://{index}.test")));
    let builder = Registry::builder().url(urls.join(", "));
    (
        all.clone(),
        builder.connector(Replicas(all.into())).build().unwrap(),
    )
}

#[tokio::test(start_paused = true)]
async fn an_outage_has_its_kind_shows_in_health_and_ends() {
    for (outage, kind, problem) in [
        (
            Down,
            ErrorKind::Unavailable,
            ProblemKind::RegistryUnavailable,
        ),
        (
            Silent,
            ErrorKind::Unavailable,
            ProblemKind::RegistryUnavailable,
        ),
        (
            Status(429),
            ErrorKind::Unavailable,
            ProblemKind::RegistryUnavailable,
        ),
        (
            Status(503),
            ErrorKind::Unavailable,
            ProblemKind::RegistryUnavailable,
        ),
        (
            Status(404),
            ErrorKind::Config,
            ProblemKind::RegistryUnavailable,
        ),
        (Status(401), ErrorKind::Authentication, ProblemKind::Denied),
        (Status(403), ErrorKind::Denied, ProblemKind::Denied),
    ] {
        let ([schemas], registry) = replicas();
        let codec = registry.dynamic().latest();
        schemas.set_outage(Some(outage));
        for _ in 0..5 {
            assert_eq!(
                decode(&codec, "t", &record(1)).await.unwrap_err().kind(),
                kind,
                "{outage:?}"
            );
            assert_eq!(
                codec.check(Field::value("t")).await.unwrap_err().kind(),
                kind,
                "{outage:?}"
            );
            sleep(Duration::from_secs(60)).await;
        }
        let health = registry.health();
        assert_eq!(health.problems()[0].kind(), problem);
        assert!(health.problems()[0].age() >= Duration::from_secs(300));

        schemas.set_outage(None);
        let json = decode(&codec, "t", &record(1)).await.unwrap();
        assert_eq!(encode(&codec, "t", &json).await.unwrap(), record(1));
        assert!(registry.health().is_healthy());
    }
}

#[tokio::test(start_paused = true)]
async fn a_warm_codec_needs_no_registry() {
    let ([schemas], registry) = replicas();
    let codec = registry.dynamic().latest();
    for outage in [None, Some(Down)] {
        schemas.set_outage(outage);
        let json = decode(&codec, "t", &record(1)).await.unwrap();
        assert_eq!(encode(&codec, "t", &json).await.unwrap(), record(1));
        sleep(Duration::from_secs(86_400)).await;
    }
    assert_eq!(schemas.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn callers_that_retry_at_once_cause_a_request_a_second() {
    let ([schemas], registry) = replicas();
    let (codec, start) = (registry.dynamic(), Instant::now());
    schemas.set_outage(Some(Status(503)));
    while start.elapsed() < Duration::from_secs(10) {
        decode(&codec, "t", &record(1)).await.unwrap_err();
        sleep(Duration::from_millis(10)).await;
    }
    assert!((5..=11).contains(&schemas.requests().len()));
}

#[tokio::test(start_paused = true)]
async fn the_next_url_is_tried_and_then_kept_to() {
    let ([silent, down, up], registry) = replicas();
    silent.set_outage(Some(Silent));
    down.set_outage(Some(Down));
    decode(&registry.dynamic(), "t", &record(1)).await.unwrap();
    registry.ping().await.unwrap();
    assert!(registry.health().is_healthy());
    assert_eq!(
        [&silent, &down, &up].map(|it| it.requests().len()),
        [1, 1, 2]
    );

    up.set_outage(Some(Status(401)));
    let error = registry.ping().await.unwrap_err();
    assert!(error.is_retriable());
    assert!(
        ["0.test:80", "1.test:80", "2.test:80"]
            .iter()
            .all(|it| error.to_string().contains(it))
    );
}
