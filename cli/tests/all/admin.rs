//! `doctor` and the administrative commands.

use rustix::process::Signal;
use serde_json::Value;
use steady_kafka_integration_tests::{Cluster, V4_4, in_time, soon, unique};

use crate::run::{Run, cluster, on};

#[tokio::test]
async fn doctor_exits_0_on_warnings_and_1_with_the_first_step_that_fails() {
    let cluster = cluster(1);
    let text = on(&cluster, "doctor -G g").end().await.quiet();
    assert!(
        text.contains("warning  durability   acks=all means one replica"),
        "{text}"
    );
    cluster.partition("t", 0).remove_leader();
    let ended = on(&cluster, "doctor --json").end().await;
    ended.expect(1, "the first step that fails is leaders");
    let report: Value = serde_json::from_str(&ended.stdout).unwrap();
    assert_eq!(report["first_failure"]["partition"], 0);
}

#[tokio::test]
async fn a_reset_is_a_dry_run_until_told_and_its_output_undoes_it() {
    let kafka = Cluster::shared(V4_4).await;
    let name = unique("reset");
    let steady = |words: String| Run::start(&format!("{words} -b {}", kafka.bootstrap())).end();
    steady(format!("topics create {name} --partitions 2"))
        .await
        .quiet();
    kafka
        .kcat()
        .args(["-p", "0"])
        .produce(&name, ["a", "b", "c"])
        .await;
    kafka.commit(&name, &name, 0, 1).await;
    let lag = steady(format!("groups describe {name} --json"))
        .await
        .quiet();
    assert_eq!(serde_json::from_str::<Value>(&lag).unwrap()["lag"], 2);

    let reset = format!("groups reset {name} -t {name} --to end");
    steady(reset.clone()).await.expect(0, "dry run");
    assert_eq!(kafka.committed(&name, &name).await, [Some(1), None]);
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, steady(format!("{reset} --execute")).await.quiet()).unwrap();
    assert_eq!(kafka.committed(&name, &name).await, [Some(3), Some(0)]);
    steady(format!(
        "groups reset {name} --undo {} --execute",
        saved.path().display()
    ))
    .await
    .quiet();
    assert_eq!(kafka.committed(&name, &name).await, [Some(1), None]);

    let mut member = Run::start(&format!(
        "consume -G {name} -t {name} -b {}",
        kafka.bootstrap()
    ));
    member.line().await;
    steady(format!("{reset} --execute"))
        .await
        .expect(1, "has members");
}

#[tokio::test]
async fn each_command_shows_what_the_broker_has() {
    let kafka = Cluster::shared(V4_4).await;
    let (t, password) = (kafka.fresh_topic("shown", 1).await, "hunter2\n");
    for (words, shown) in [
        ("cluster".into(), "127.0.0.1"),
        ("topics list".into(), &*t),
        (format!("topics add-partitions {t} --total 2"), "grown"),
        (format!("topics offsets -t {t} -p 0"), "START"),
        (
            format!("topics delete-records -t {t} -p 0 --before end --execute"),
            "NEW-START",
        ),
        (
            format!("configs alter -t {t} --set retention.ms=900000"),
            "changed",
        ),
        (format!("configs describe -t {t} --all"), "cleanup.policy"),
        (
            format!("quotas alter --client-id {t} --set consumer_byte_rate=1e6"),
            "changed",
        ),
        (format!("users set {t}"), "SCRAM-SHA-512"),
        ("log-dirs replicas".into(), &*t),
        (format!("reassignments start -t {t} --to 0"), "moving"),
        (format!("elect -t {t}"), "not-needed"),
        (format!("producers -t {t}"), "PRODUCER-ID"),
        ("transactions list".into(), "COORDINATOR"),
        ("groups list".into(), "KIND"),
    ] {
        let words: String = words;
        let text = Run::start(&format!("{words} -b {}", kafka.bootstrap()))
            .fed(password)
            .await
            .quiet();
        assert!(
            text.contains(shown) && !text.contains("hunter2"),
            "{words}: {text}"
        );
    }
    let partly = Run::start(&format!(
        "topics describe {t} absent -b {}",
        kafka.bootstrap()
    ))
    .end()
    .await;
    partly.expect(1, "\"absent\" does not exist");
    assert!(partly.stdout.contains(&t));
}

#[tokio::test]
async fn a_secret_on_the_command_line_is_refused_and_not_repeated() {
    for words in [
        "users set ann hunter2",
        "configs alter --broker 0 --set ssl.key.password=hunter2",
    ] {
        let ended = Run::start(words).end().await;
        ended.expect(2, "stdin");
        assert!(!ended.stderr.contains("hunter2"));
    }
}

#[tokio::test]
async fn access_rules_are_added_listed_and_deleted() {
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let kafka = Cluster::builder(V4_4).property("authorizer.class.name", authorizer);
    let kafka = kafka
        .property("super.users", "User:ANONYMOUS")
        .start()
        .await;
    let acls = async |words: &str| {
        Run::start(&format!("acls {words} -b {}", kafka.bootstrap()))
            .end()
            .await
            .quiet()
    };
    let listed = async || acls("list").await.matches("User:ann").count();
    let rule = "--principal User:ann --resource topic --name orders- --prefixed --operation";
    acls(&format!("add {rule} read,write")).await;
    soon("both rules", async || listed().await == 2).await;
    acls(&format!("delete {rule} write --execute")).await;
    soon("one rule", async || listed().await == 1).await;
    assert!(acls("list").await.to_lowercase().contains("read"));
}

#[tokio::test]
async fn a_watch_shows_the_lag_as_it_changes_until_a_signal() {
    let cluster = cluster(1);
    let produce = async |lines| on(&cluster, "produce").fed(lines).await.quiet();
    produce("a\n").await;
    on(&cluster, "consume -G g -c 1").end().await.quiet();
    let mut watch = Run::start(&format!(
        "groups describe g --watch --interval 1 --json -b {}",
        cluster.bootstrap()
    ));
    let mut lag =
        async || serde_json::from_str::<Value>(&watch.line().await).unwrap()["lag"].take();
    assert_eq!(lag().await, 0);
    produce("b\nc\n").await;
    in_time("the new lag", async { while lag().await != 2 {} }).await;
    watch.signal(Signal::INT);
    watch.end().await.quiet();
}

#[tokio::test]
async fn an_outsized_undo_file_or_secret_is_refused() {
    let (cluster, file) = (cluster(1), tempfile::NamedTempFile::new().unwrap());
    file.as_file().set_len((64 << 20) + 1).unwrap();
    let (bootstrap, path) = (cluster.bootstrap(), file.path().display());
    let undo = Run::start(&format!("groups reset g --undo {path} -b {bootstrap}"));
    undo.end().await.expect(2, "over 64 MiB");

    let mut set = crate::run::command(&format!("users set me -b {bootstrap}"));
    let set = Run::of(set.stdin(file.reopen().unwrap()));
    set.end().await.expect(2, "over 1 MiB");
}

#[tokio::test]
async fn a_change_can_be_validated_and_replicas_can_be_placed() {
    let cluster = cluster(1);
    let steady = |words: &str| Run::start(&format!("{words} -b {}", cluster.bootstrap())).end();
    let new = cluster.topic("new");
    let partitions = || new.exists().then(|| new.end_offsets().len());
    for (change, after) in [
        ("topics create new --replica-assignment 0,0", 2),
        (
            "topics add-partitions new --total 3 --replica-assignment 0",
            3,
        ),
    ] {
        let before = partitions();
        let said = steady(&format!("{change} --validate-only")).await.quiet();
        assert!(said.contains("valid"), "{said}");
        assert_eq!(partitions(), before);
        steady(change).await.quiet();
        assert_eq!(partitions(), Some(after));
    }
    let set = "configs alter -t new --validate-only --set max.message.bytes";
    steady(&format!("{set}=9")).await.quiet();
    steady(&format!("{set}=many"))
        .await
        .expect(1, "whole number");
    let shown = steady("configs describe -t new --json").await.quiet();
    assert_eq!(shown, "");
    steady("topics create u --replica-assignment 0:0")
        .await
        .expect(2, "names a broker twice");
    steady("topics create u --replica-assignment 0,")
        .await
        .expect(2, "give broker ids");
}
