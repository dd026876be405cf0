//! Quotas, disks, transactions, and what takes several brokers.

use steady_kafka::admin::{Election, NewTopic, QuotaEntity};
use steady_kafka::doctor::{Doctor, Status, Step};
use steady_kafka::{Producer, Record};
use steady_kafka_integration_tests::{Cluster, PATIENCE, V2_8, V4_4, soon, unique};

use super::{at, connect, finds, settings, write};

#[tokio::test]
async fn quotas_are_set_and_removed_and_disks_show_their_replicas() {
    for version in [V4_4, V2_8] {
        let kafka = Cluster::shared(version).await;
        let (_, admin) = connect(kafka).await;
        let entity = QuotaEntity::new()
            .user(None)
            .client_id(Some(&unique("limited")));
        for limit in [Some(1024.0), None] {
            admin
                .alter_quotas([(entity.clone(), "producer_byte_rate", limit)])
                .await
                .all()
                .unwrap();
            soon("the quota to show", async || {
                let all = admin.list_quotas().await.unwrap();
                all.get(&entity)
                    .and_then(|limits| limits.get("producer_byte_rate"))
                    == limit.as_ref()
            })
            .await;
        }
        let topic = kafka.fresh_topic("disk", 1).await;
        write(kafka, &topic, 100).await;
        let dirs = admin.describe_log_dirs().await.unwrap().all().unwrap();
        let dir = &dirs[&0][0];
        assert!(dir.path().ends_with("data-0"));
        assert!(
            dir.replicas()
                .iter()
                .any(|r| r.partition() == &at(&topic, 0) && r.bytes() > 100)
        );
        admin
            .move_to_log_dir(0, dir.path(), [at(&topic, 0)])
            .await
            .all()
            .unwrap();
        let nowhere = admin
            .move_to_log_dir(0, "/nowhere", [at(&topic, 0)])
            .await
            .all();
        assert_eq!(nowhere.unwrap_err().code(), Some(57));
    }
}

#[tokio::test]
async fn an_open_transaction_is_found_and_aborted() {
    let kafka = Cluster::shared(V4_4).await;
    let (topic, id) = (kafka.fresh_topic("open", 1).await, unique("open"));
    let (client, admin) = connect(kafka).await;
    let mut producer = Producer::builder(&client)
        .transactional(&*id)
        .await
        .unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction
        .send(Record::to(&topic).value("held"))
        .await
        .unwrap();

    assert!(admin.list_transactions().await.unwrap().all().unwrap()[&0].contains(&id));
    let found = &admin.describe_transactions([&id]).await.all().unwrap()[&id];
    assert_eq!(
        (found.state(), found.partitions()),
        ("Ongoing", &[at(&topic, 0)][..])
    );
    let writers = admin
        .describe_producers([at(&topic, 0)])
        .await
        .all()
        .unwrap();
    let writer = &writers[&at(&topic, 0)][0];
    assert_eq!(
        (writer.id(), writer.transaction_start()),
        (found.producer_id(), Some(0))
    );

    admin.fence_producers([&id]).await.all().unwrap();
    transaction.commit().await.unwrap_err();
    assert!(kafka.kcat().values(&topic).await.is_empty());
}

#[tokio::test]
async fn replicas_and_leaders_move_and_a_lost_broker_is_diagnosed() {
    let kafka = Cluster::builder(V4_4)
        .size(2)
        .property("offsets.topic.replication.factor", 1)
        .start()
        .await;
    let (_, admin) = connect(&kafka).await;
    let doctor = |group: &str| {
        Doctor::new(settings(&kafka))
            .topic("t")
            .group(group)
            .step_timeout(PATIENCE)
            .run()
    };
    let placed = NewTopic::new("t").replica_assignment([[1]]);
    admin.create_topics([placed]).await.all().unwrap();
    assert_eq!(kafka.in_sync("t").await, [[1]]);
    doctor("g").await.unwrap().require_no_failure().unwrap();
    assert_eq!(kafka.topics().await, ["t"]);

    admin
        .reassign([(at("t", 0), vec![0, 1])])
        .await
        .all()
        .unwrap();
    soon("the copy", async || kafka.in_sync("t").await[0].len() == 2).await;
    let elect = async || {
        admin
            .elect_leaders(Election::Preferred, [at("t", 0)])
            .await
            .all()
            .unwrap()[&at("t", 0)]
    };
    elect().await;
    soon("the new leader", async || {
        kafka.leaders("t").await == [Some(0)]
    })
    .await;
    assert!(!elect().await);

    kafka.topic("small").assignment(&[&[0]]).create().await;
    // These ids fall on five different partitions: a letter's hash is its code.
    let mut unlucky = None;
    for group in ["a", "b", "c", "d", "e"] {
        unlucky = unlucky.or((kafka.coordinator(group).await == 1).then_some(group));
    }
    let unlucky = unlucky.unwrap();
    kafka.terminate(1).await;
    soon("the broker to be missed", async || {
        admin.describe_cluster().await.unwrap().brokers().len() == 1
    })
    .await;
    let words = format!(
        "__consumer_offsets partition {} has no leader",
        unlucky.as_bytes()[0] % 5
    );
    let report = doctor(unlucky).await.unwrap();
    let first = report.require_no_failure().unwrap_err().to_string();
    assert!(
        first.contains(&words) && first.contains(&format!("group {unlucky:?}")),
        "{report}"
    );
    finds(
        &report,
        Step::Replicas,
        Status::Warning,
        "t partition 0 (1 of 2)",
    );
    finds(
        &report,
        Step::Durability,
        Status::Warning,
        "can come to mean one replica",
    );
    let impatient = admin.clone().retry_for(std::time::Duration::ZERO);
    let error = impatient.group_lag(unlucky).await.unwrap_err();
    assert!(error.to_string().contains(&words), "{error}");

    admin
        .reassign([(at("small", 0), vec![0, 1])])
        .await
        .all()
        .unwrap();
    assert_eq!(admin.list_reassignments().await.unwrap()[0].adding(), [1]);
    admin
        .cancel_reassignments([at("small", 0)])
        .await
        .all()
        .unwrap();
    assert!(admin.list_reassignments().await.unwrap().is_empty());
}
