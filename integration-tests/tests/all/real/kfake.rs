//! What the portable scenarios leave out, on franz-go's implementation of the protocol.

use steady_kafka::doctor::Doctor;
use steady_kafka::{Client, ErrorKind, ShareConsumer};
use steady_kafka_integration_tests::{AnyCluster, Kfake, PATIENCE};

use crate::consuming::numbers;
use crate::sharing;

#[tokio::test]
async fn the_doctor_finds_no_failure() {
    for kfake in [Kfake::Newest, Kfake::AtRedpandasVersions] {
        AnyCluster::lend_kfake(kfake, async |kafka| {
            let topic = kafka.topic("t", 3).await;
            kafka.produce(&topic, numbers(0..100)).await;
            let doctor = Doctor::new(Client::builder().bootstrap(kafka.locator()));
            let doctor = doctor
                .topic(&topic)
                .group(kafka.name("g"))
                .step_timeout(PATIENCE);
            let report = doctor.run().await.unwrap();
            assert!(report.first_failure().is_none(), "{report}");
        })
        .await;
    }
}

#[tokio::test]
async fn a_share_group_works_where_it_is_offered_and_is_refused_where_it_is_not() {
    let join = async |kafka: &AnyCluster| {
        let topic = kafka.topic("t", 3).await;
        kafka
            .produce(&topic, (0..30).map(|n| format!("{n}:{n}")))
            .await;
        ShareConsumer::builder(kafka.client(), kafka.name("g"))
            .topic(topic)
            .join()
            .await
    };
    AnyCluster::lend_kfake(Kfake::Newest, async |kafka| {
        let consumer = join(kafka).await.unwrap();
        let seen = sharing::accept(&consumer, 30).await;
        consumer.close(PATIENCE).await.unwrap();
        assert!(seen.into_iter().eq((0..30).map(|value| (value, 1))));
    })
    .await;
    AnyCluster::lend_kfake(Kfake::AtRedpandasVersions, async |kafka| {
        assert_eq!(
            join(kafka).await.unwrap_err().kind(),
            ErrorKind::Unsupported
        );
    })
    .await;
}
