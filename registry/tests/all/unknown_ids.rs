//! When a record whose schema the registry lacks is at fault.

use std::time::Duration;

use futures::future::join_all;
use steady_kafka_client::ErrorKind::{self, *};
use steady_kafka_registry::{Dynamic, SchemaCodec};
use steady_kafka_testkit::{RegistryOutage, TestRegistry};
use tokio::time::{Instant, sleep};

use crate::outages::replicas;
use crate::support::{decode, order, record};

const UNKNOWN: u32 = 99;

async fn kind(codec: &SchemaCodec<Dynamic>, topic: &str) -> ErrorKind {
    decode(codec, topic, &record(UNKNOWN))
        .await
        .unwrap_err()
        .kind()
}

/// Retries as a runner does, for at most an hour. Gives the last kind, and the seconds until it.
async fn settled(codec: &SchemaCodec<Dynamic>, topic: &str) -> (ErrorKind, u64) {
    let start = Instant::now();
    loop {
        let kind = kind(codec, topic).await;
        if kind != Unavailable || start.elapsed().as_secs() >= 3600 {
            return (kind, start.elapsed().as_secs());
        }
        sleep(Duration::from_secs(2)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stray_record_is_invalid_after_the_grace_period() {
    let (_, registry) = replicas::<2>();
    assert_eq!(settled(&registry.dynamic(), "t").await, (Invalid, 10));
    assert!(registry.health().is_healthy());
}

#[tokio::test(start_paused = true)]
async fn a_registry_that_does_not_know_the_topic_fails_no_record() {
    let schemas = TestRegistry::new();
    schemas.register("t-value", &order("int32 id = 1;"));
    let wrong_context = schemas.client_builder().context("staging").build().unwrap();
    for registry in [TestRegistry::new().client(), wrong_context] {
        assert_eq!(settled(&registry.dynamic(), "t").await, (Config, 10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_decoded_record_vouches_for_its_own_topic_only() {
    let (_, registry) = replicas::<1>();
    let codec = registry.dynamic();
    decode(&codec, "events", &record(1)).await.unwrap();
    assert_eq!(settled(&codec, "events").await.0, Invalid);
    assert_eq!(settled(&codec, "others").await.0, Config);
}

#[tokio::test(start_paused = true)]
async fn a_run_of_unknown_ids_stops_before_it_empties_the_topic() {
    let (_, registry) = replicas::<1>();
    let codec = registry.dynamic();
    for _ in 0..2 {
        for _ in 0..10 {
            assert_eq!(settled(&codec, "t").await.0, Invalid);
        }
        assert_eq!(kind(&codec, "t").await, Config);
        decode(&codec, "t", &record(1)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn properties_make_every_unknown_id_invalid_at_once_or_none() {
    let schemas = TestRegistry::new();
    schemas.register("t-value", &order("int32 id = 1;"));
    for (max, expected) in [(u32::MAX, Invalid), (0, Config)] {
        let text = format!(
            "schema.registry.unknown.id.grace.ms=0\nschema.registry.unknown.id.max.records={max}"
        );
        let codec = schemas
            .client_builder()
            .properties(text)
            .unwrap()
            .build()
            .unwrap()
            .dynamic();
        for _ in 0..20 {
            assert_eq!(kind(&codec, "t").await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_is_behind_is_passed_over_or_waited_for() {
    let ([behind, _], registry) = replicas();
    behind.set_outage(Some(RegistryOutage::Empty));
    decode(&registry.dynamic(), "t", &record(1)).await.unwrap();

    let ([behind], registry) = replicas();
    let codec = registry.dynamic();
    behind.set_outage(Some(RegistryOutage::Empty));
    assert!(
        decode(&codec, "t", &record(1))
            .await
            .unwrap_err()
            .is_retriable()
    );
    sleep(Duration::from_secs(5)).await;
    behind.set_outage(None);
    decode(&codec, "t", &record(1)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn no_record_is_invalid_while_a_url_that_might_have_its_schema_is_down() {
    let ([_, other], registry) = replicas();
    let codec = registry.dynamic();
    assert_eq!(kind(&codec, "t").await, Unavailable);
    other.set_outage(Some(RegistryOutage::Down));
    assert_eq!(settled(&codec, "t").await, (Unavailable, 3600));
    other.set_outage(None);
    assert!(matches!(settled(&codec, "t").await, (Invalid, 10..)));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_unknown_ids_does_not_hammer_the_registry_or_hold_up_known_ones() {
    let ([schemas], registry) = replicas();
    let codec = registry.dynamic();
    decode(&codec, "t", &record(1)).await.unwrap();
    let (start, strays) = (Instant::now(), Vec::from_iter((100..5000).map(record)));
    let flood = join_all(strays.iter().map(|stray| decode(&codec, "t", stray)));
    let known = async {
        decode(&codec, "t", &record(1)).await.unwrap();
        assert_eq!(start.elapsed(), Duration::ZERO);
    };
    let (flood, ()) = tokio::join!(biased; flood, known);
    assert!(flood.into_iter().all(|it| it.unwrap_err().is_retriable()));
    let allowed = 20 * (start.elapsed().as_secs() as usize + 1);
    assert!(
        schemas.requests().len() <= allowed,
        "{} requests",
        schemas.requests().len()
    );
}
