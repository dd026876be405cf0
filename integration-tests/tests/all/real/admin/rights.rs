//! A broker with an authorizer, and a user who is given rights one by one.

use std::time::Duration;

use steady_kafka::admin::*;
use steady_kafka::doctor::{Doctor, Status, Step};
use steady_kafka::{
    Client, Consumer, Credentials, Error, ErrorKind, Producer, Reader, Record, Sasl, Start,
};
use steady_kafka_integration_tests::{Cluster, PATIENCE, V4_4, in_time, soon};

use super::{at, connect, finds};

#[track_caller]
fn denied<T>(result: Result<T, Error>, words: &str) {
    let error = result.err().expect("a denial");
    assert!(
        error.kind() == ErrorKind::Denied && error.to_string().contains(words),
        "{error:?}"
    );
}

#[tokio::test]
async fn every_denial_names_what_was_denied() {
    let kafka = Cluster::builder(V4_4)
        .listener("SECURE", "SASL_PLAINTEXT")
        .property("sasl.enabled.mechanisms", "SCRAM-SHA-512")
        .property(
            "listener.name.secure.scram-sha-512.sasl.jaas.config",
            "org.apache.kafka.common.security.scram.ScramLoginModule required;",
        )
        .property(
            "authorizer.class.name",
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        )
        .property("super.users", "User:ANONYMOUS")
        .start()
        .await;
    let (_, root) = connect(&kafka).await;
    root.create_topics(["open", "shut"].map(NewTopic::new))
        .await
        .all()
        .unwrap();
    kafka.coordinator("mine").await;
    root.set_passwords(Scram::Sha512, [("ann", "pässword")])
        .await
        .all()
        .unwrap();
    let rules = [
        Acl::allow("User:ann", AclOperation::Read, AclResource::Topic, "op").prefixed(),
        Acl::allow("User:ann", AclOperation::Read, AclResource::Group, "mine"),
    ];
    let malformed = [
        Acl::allow("User:ann", AclOperation::Other(1), AclResource::Topic, "op"),
        Acl::allow(
            "User:ann",
            AclOperation::Read,
            AclResource::Topic,
            "x".repeat(40_000),
        ),
        Acl::allow("ann", AclOperation::Read, AclResource::Topic, "op"),
    ];
    for (rule, result) in root.create_acls([&rules[..], &malformed].concat()).await {
        assert_eq!(result.is_ok(), rules.contains(&rule), "{result:?}");
    }
    soon("the rules to show", async || {
        root.list_acls().await.unwrap() == rules
    })
    .await;
    assert_eq!(root.list_users().await.unwrap()[0].name(), "ann");

    // With these timeouts, only a denial that is reported at once can end a wait in time.
    let login = |password| {
        Client::builder()
            .bootstrap(format!("localhost:{}", kafka.listener_port(0, "SECURE")))
            .sasl(Sasl::scram_sha_512(Credentials::new("ann", password)))
            .connect_timeout(Duration::from_secs(600))
            .property("stall.timeout.ms", "600000")
            .unwrap()
    };
    let ann = login("pässword").connect().await.unwrap();
    let admin = Admin::new(&ann);
    let (open, topic) = (at("open", 0), ConfigResource::Topic("open".into()));
    denied(
        admin.create_topics([NewTopic::new("new")]).await.all(),
        "right to Create",
    );
    denied(admin.delete_topics(["open"]).await.all(), "right to Delete");
    denied(
        admin.add_partitions([("open", 2)]).await.all(),
        "right to Alter",
    );
    denied(admin.describe_topics(["shut"]).await.all(), "\"shut\"");
    denied(
        admin.delete_records([(open.clone(), 0)]).await.all(),
        "open partition 0",
    );
    denied(
        admin.describe_configs([topic.clone()]).await.all(),
        "DescribeConfigs",
    );
    denied(
        admin
            .alter_configs([(topic, ConfigChanges::new().unset("segment.ms"))])
            .await
            .all(),
        "AlterConfigs",
    );
    denied(admin.group_lag("theirs").await, "\"theirs\"");
    denied(admin.delete_groups(["mine"]).await.all(), "right to Delete");
    denied(admin.list_acls().await, "Describe on the cluster");
    denied(
        admin.create_acls(rules.clone()).await.all(),
        "Alter on the cluster",
    );
    denied(admin.list_quotas().await, "quotas");
    denied(
        admin
            .set_passwords(Scram::Sha512, [("ann", "x")])
            .await
            .all(),
        "\"ann\"",
    );
    denied(admin.describe_log_dirs().await.unwrap().all(), "broker 0");
    denied(
        admin.reassign([(open.clone(), vec![0])]).await.all(),
        "Alter on the cluster",
    );
    denied(
        admin.elect_leaders(Election::Preferred, [open]).await.all(),
        "Alter on the cluster",
    );
    denied(
        admin.fence_producers(["id"]).await.all(),
        "transactional id",
    );

    let doctor = |password, topic: &str, group: &str| {
        Doctor::new(login(password))
            .topic(topic)
            .group(group)
            .step_timeout(PATIENCE)
            .run()
    };
    let report = doctor("pässword", "open", "mine").await.unwrap();
    report.require_no_failure().unwrap();
    finds(&report, Step::Rights, Status::Ok, "read, but not written");
    let report = doctor("pässword", "shut", "theirs").await.unwrap();
    finds(
        &report,
        Step::Rights,
        Status::Failed,
        "topic \"shut\" is denied",
    );
    finds(
        &report,
        Step::Rights,
        Status::Failed,
        "group \"theirs\" is denied",
    );
    let report = doctor("wrong", "open", "mine").await.unwrap();
    assert_eq!(
        report.first_failure().unwrap().step(),
        Step::Sasl,
        "{report}"
    );

    let producer = Producer::builder(&ann).build().unwrap();
    denied(
        in_time("a denial", producer.send(Record::to("shut").value("v"))).await,
        "shut",
    );
    let read = async {
        Reader::builder(&ann)
            .topic("shut")
            .open()
            .await?
            .recv()
            .await
            .map(drop)
    };
    denied(in_time("a denial", read).await, "shut");
    for (topic, group, named) in [("shut", "mine", "shut"), ("open", "theirs", "theirs")] {
        let consumer = Consumer::builder(&ann, group, Start::Earliest).topic(topic);
        denied(
            in_time("a denial", async {
                consumer.join().await?.recv().await.map(drop)
            })
            .await,
            named,
        );
    }

    let other = Acl::deny("User:ann", AclOperation::Read, AclResource::Group, "mine");
    let doomed = [rules[0].clone(), other, malformed[0].clone()];
    let gone = root.delete_acls(doomed.clone()).await;
    let existed = doomed.map(|rule| gone.get(&rule).unwrap().clone().ok());
    assert_eq!(existed, [Some(true), Some(false), None]);
    root.delete_passwords(Scram::Sha512, ["ann"])
        .await
        .all()
        .unwrap();
    soon("both to go", async || {
        root.list_acls().await.unwrap() == rules[1..] && root.list_users().await.unwrap().is_empty()
    })
    .await;
}
