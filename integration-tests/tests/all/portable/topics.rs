//! What a service asks of the controller when it starts.

use steady_kafka::ErrorKind;
use steady_kafka::admin::{ConfigChanges, ConfigResource, NewTopic};
use steady_kafka_integration_tests::{AnyCluster, soon};
use steady_kafka_testkit::code;

pub async fn a_service_can_set_up_its_topics_at_every_start(kafka: &AnyCluster) {
    let (admin, name) = (kafka.admin(), kafka.topic_name("t"));
    let topic = NewTopic::new(&name)
        .partitions(2)
        .config("retention.ms", "60000");
    let create = async |topic: &NewTopic| admin.create_topics([topic.clone()]).await.all();
    assert!(create(&topic.clone().replicas(1000)).await.is_err());
    create(&topic).await.unwrap();
    let again = create(&topic).await.unwrap_err();
    assert_eq!(again.code(), Some(code::TOPIC_ALREADY_EXISTS), "{again}");

    // A real broker learns of a change a moment after the controller has confirmed it.
    let resource = ConfigResource::Topic(name.clone());
    let shows = async |partitions, retention| {
        let described = admin.describe_topics([&name]).await.all();
        let settings = admin.describe_configs([resource.clone()]).await.all();
        let (Ok(described), Ok(settings)) = (described, settings) else {
            return false;
        };
        let mut settings = settings[&resource]
            .iter()
            .filter(|entry| entry.is_override());
        described[&name].partitions().len() == partitions
            && settings
                .any(|entry| (entry.name(), entry.value()) == ("retention.ms", Some(retention)))
    };
    soon("the topic", async || shows(2, "60000").await).await;

    let longer = ConfigChanges::new().set("retention.ms", "120000");
    admin
        .alter_configs([(resource.clone(), longer)])
        .await
        .all()
        .unwrap();
    admin.add_partitions([(&name, 5)]).await.all().unwrap();
    assert!(admin.add_partitions([(&name, 3)]).await.all().is_err());
    soon("the changes", async || shows(5, "120000").await).await;

    admin.delete_topics([&name]).await.all().unwrap();
    let again = admin.delete_topics([&name]).await.all().unwrap_err();
    assert_eq!(again.kind(), ErrorKind::UnknownTopic, "{again}");
}
