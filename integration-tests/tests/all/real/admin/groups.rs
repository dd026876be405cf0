//! Groups of every kind.

use std::time::Duration;

use steady_kafka::admin::{Admin, GroupInfo, GroupKind};
use steady_kafka::{Consumer, ErrorKind, GroupProtocol, ShareConsumer, Start};
use steady_kafka_integration_tests::{Cluster, PATIENCE, V0_9, V0_10_2, V2_8, V4_4, soon, unique};

use super::{at, connect, write};

const NON_EMPTY_GROUP: i16 = 68;
const GROUP_ID_NOT_FOUND: i16 = 69;

/// The group, once its one member has been given a partition.
async fn assigned(admin: &Admin, group: &str) -> GroupInfo {
    let describe = async || {
        admin
            .describe_groups([group])
            .await
            .all()
            .ok()?
            .remove(group)
    };
    let has_work = |info: &GroupInfo| info.members().iter().any(|m| !m.partitions().is_empty());
    let mut found = None;
    soon("an assignment", async || {
        found = describe().await.filter(has_work);
        found.is_some()
    })
    .await;
    found.unwrap()
}

async fn listed_as(admin: &Admin, group: &str) -> Option<GroupKind> {
    let all = admin.list_groups().await.unwrap().all().unwrap();
    all.values()
        .flatten()
        .find(|it| it.id() == group)
        .map(|it| it.kind())
}

#[tokio::test]
async fn a_group_shows_its_owner_and_lag_and_is_changed_only_once_it_has_stopped() {
    let classic =
        [V4_4, V2_8, V0_10_2, V0_9].map(|v| (v, GroupProtocol::Classic, GroupKind::Classic));
    for (version, protocol, kind) in [(V4_4, GroupProtocol::Consumer, GroupKind::Consumer)]
        .into_iter()
        .chain(classic)
    {
        let kafka = Cluster::shared(version).await;
        let (topic, group) = (kafka.fresh_topic("lag", 1).await, unique("lag"));
        let (client, admin) = connect(kafka).await;
        write(kafka, &topic, 10).await;
        let missing = admin.group_lag(&group).await.unwrap_err();
        assert_eq!(
            missing.code(),
            Some(GROUP_ID_NOT_FOUND),
            "{version}: {missing}"
        );
        kafka.commit(&group, &topic, 0, 3).await;

        let consumer = Consumer::builder(&client, &*group, Start::Earliest)
            .topic(&*topic)
            .protocol(protocol);
        let consumer = consumer.join().await.unwrap();
        let info = assigned(&admin, &group).await;
        assert_eq!(
            (info.kind(), listed_as(&admin, &group).await),
            (kind, Some(kind))
        );
        let lag = &admin.group_lag(&group).await.unwrap()[0];
        assert_eq!(
            (lag.offset(), lag.end(), lag.lag()),
            (Some(3), Some(10), Some(7))
        );
        assert_eq!(lag.owners(), [info.members()[0].id()]);
        let reset = async || {
            admin
                .alter_group_offsets(&group, [(at(&topic, 0), 8)])
                .await
                .all()
        };
        assert_eq!(reset().await.unwrap_err().code(), Some(NON_EMPTY_GROUP));

        consumer.close(PATIENCE).await.unwrap();
        soon("the reset to be accepted", async || reset().await.is_ok()).await;
        assert_eq!(kafka.committed(&group, &topic).await, [Some(8)]);
        let forgotten = admin
            .delete_group_offsets(&group, [at(&topic, 0)])
            .await
            .all();
        if version < V2_8 {
            assert_eq!(forgotten.unwrap_err().kind(), ErrorKind::Unsupported);
            continue;
        }
        forgotten.unwrap();
        assert_eq!(kafka.committed(&group, &topic).await, [None]);
        reset().await.unwrap();
        admin.delete_groups([&group]).await.all().unwrap();
        assert_eq!(listed_as(&admin, &group).await, None);
    }
}

#[tokio::test]
async fn a_static_member_that_has_stopped_is_removed_by_its_instance_id() {
    for (version, protocol) in [
        (V4_4, GroupProtocol::Consumer),
        (V4_4, GroupProtocol::Classic),
        (V2_8, GroupProtocol::Classic),
    ] {
        let kafka = Cluster::shared(version).await;
        let (topic, group) = (kafka.fresh_topic("static", 1).await, unique("static"));
        let (client, admin) = connect(kafka).await;
        let consumer = Consumer::builder(&client, &*group, Start::Earliest).topic(&*topic);
        let consumer = consumer
            .protocol(protocol)
            .instance_id("one")
            .join()
            .await
            .unwrap();
        assigned(&admin, &group).await;
        consumer.close(PATIENCE).await.unwrap();
        let removed = admin.remove_members(&group, ["one", "two"]).await;
        removed.get("one").unwrap().clone().unwrap();
        assert!(removed.get("two").unwrap().is_err());
        let info = admin.describe_groups([&group]).await.all().unwrap();
        assert!(info[&group].members().is_empty(), "{info:?}");
    }
}

#[tokio::test]
async fn a_share_group_is_described_moved_and_deleted_by_the_same_calls() {
    let kafka = Cluster::shared(V4_4).await;
    let (topic, group) = (kafka.fresh_topic("shared", 2).await, unique("shared"));
    let (client, admin) = connect(kafka).await;
    write(kafka, &topic, 10).await;
    let consumer = ShareConsumer::builder(&client, &*group)
        .topic(&topic)
        .join()
        .await
        .unwrap();
    let info = assigned(&admin, &group).await;
    assert_eq!(
        (info.kind(), listed_as(&admin, &group).await),
        (GroupKind::Share, Some(GroupKind::Share))
    );
    let offsets = [(at(&topic, 0), 4), (at(&topic, 1), 0)];
    let reset = async || {
        admin
            .alter_group_offsets(&group, offsets.clone())
            .await
            .all()
    };
    assert_eq!(reset().await.unwrap_err().code(), Some(NON_EMPTY_GROUP));
    admin
        .remove_members(&group, [info.members()[0].id()])
        .await
        .all()
        .unwrap();
    drop(consumer.close(Duration::from_secs(20)).await);

    soon("the reset to be accepted", async || reset().await.is_ok()).await;
    // A share group's offsets are with another coordinator than the one that answered.
    soon("the new offsets", async || {
        let lags = admin.group_lag(&group).await.unwrap();
        lags.first().map(|lag| (lag.offset(), lag.lag())) == Some((Some(4), Some(6)))
    })
    .await;
    let half = admin
        .delete_group_offsets(&group, [at(&topic, 0)])
        .await
        .all();
    assert_eq!(half.unwrap_err().kind(), ErrorKind::Config);
    admin
        .delete_group_offsets(&group, offsets.map(|(at, _)| at))
        .await
        .all()
        .unwrap();
    soon("the offsets to go", async || {
        admin.group_offsets(&group).await.unwrap().is_empty()
    })
    .await;
    admin.delete_groups([&group]).await.all().unwrap();
    assert_eq!(listed_as(&admin, &group).await, None);
}
