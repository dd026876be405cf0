//! Each compose file makes a cluster on which the portable scenarios pass, and leave nothing behind.

use steady_kafka::admin::Admin;
use steady_kafka::{Client, ErrorKind};
use steady_kafka_integration_tests::{AnyCluster, CLUSTER_VARIABLE, Composed, PATIENCE, soon};
use tokio::process::Command;

async fn passes_the_scenarios(brokers: &Composed, count: usize) {
    let admin = Admin::new(&AnyCluster::connect(&brokers.locator()).await).retry_for(PATIENCE);
    soon("every broker", async || {
        admin.describe_cluster().await.unwrap().brokers().len() == count
    })
    .await;
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["::on_any_cluster", "--test-threads=8"])
        .env(CLUSTER_VARIABLE, brokers.locator())
        .kill_on_drop(true)
        .output();
    let output = output.await.unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stdout)
    );

    soon("the scenarios' topics to go, and only those", async || {
        let topics = admin.list_topics().await.unwrap();
        let names: Vec<_> = topics.iter().map(|(name, _)| name.as_str()).collect();
        // The last shows that the scenarios did run here.
        names
            == [
                "__consumer_offsets",
                "__share_group_state",
                "__transaction_state",
            ]
    })
    .await;
    let groups = admin.list_groups().await.unwrap().all().unwrap();
    assert!(groups.values().all(Vec::is_empty), "{groups:?}");
}

#[tokio::test]
async fn one_broker_passes_the_scenarios() {
    passes_the_scenarios(&Composed::up("one.yaml").await, 1).await;
}

#[tokio::test]
async fn three_brokers_pass_the_scenarios() {
    passes_the_scenarios(&Composed::up("three.yaml").await, 3).await;
}

#[tokio::test]
async fn the_secure_broker_passes_the_scenarios_and_checks_the_password() {
    let broker = Composed::up("secure.yaml").await;
    passes_the_scenarios(&broker, 1).await;
    let properties = std::fs::read_to_string(broker.locator()).unwrap();
    let wrong = Client::builder().properties(properties.replace("password=\"", "password=\"x"));
    let error = wrong.unwrap().connect().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Authentication, "{error}");
}
