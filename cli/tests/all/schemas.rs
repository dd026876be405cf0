//! The command with a schema registry, on the embedded cluster and the embedded registry.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};
use steady_kafka::registry::Schema;
use steady_kafka_integration_tests::soon;
use steady_kafka_testkit::{RegistryOutage, TestCluster, TestRecord, TestRegistry};

use crate::exec::{Desk, committed};
use crate::run::{Ended, Run, cluster, command};

const ORDER: &str = r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"long"}]}"#;

/// The topics `t` and `dead`, and a registry in which `t` has orders with strings for keys.
struct Shop {
    cluster: TestCluster,
    registry: TestRegistry,
    desk: Desk,
    order_id: u32,
}

impl Shop {
    fn new() -> Self {
        let (cluster, registry) = (cluster(1), TestRegistry::listen(0).unwrap());
        cluster.topic("dead").create(1);
        registry.register("t-key", &Schema::avro(r#""string""#));
        let order_id = registry.register("t-value", &Schema::avro(ORDER));
        Self {
            cluster,
            registry,
            desk: Desk::new(),
            order_id,
        }
    }

    /// The bytes of an order with a small id.
    fn order(&self, id: u8) -> Vec<u8> {
        [&[0][..], &self.order_id.to_be_bytes(), &[id * 2]].concat()
    }

    fn add(&self, values: impl IntoIterator<Item = Vec<u8>>) {
        (self.cluster.partition("t", 0)).append(values.into_iter().map(TestRecord::new));
    }

    fn flags(&self) -> String {
        format!(
            "-b {} -t t -r {}",
            self.cluster.bootstrap(),
            self.registry.url()
        )
    }

    fn start(&self, flags: &str) -> Run {
        let mut command = command(&format!("{flags} {}", self.flags()));
        Run::of(command.current_dir(self.desk.0.path()))
    }

    fn exec(&self, flags: &str, script: &str) -> Run {
        let flags = format!("-s value=registry {flags} {}", self.flags());
        Run::of(&mut self.desk.command(&flags, script))
    }

    async fn schemas(&self, arguments: &str) -> Ended {
        let mut command = command(&format!("schemas {arguments} -r {}", self.registry.url()));
        Run::of(command.current_dir(self.desk.0.path())).end().await
    }

    fn save(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.desk.0.path().join(name), contents).unwrap();
    }

    fn values(&self, topic: &str) -> Vec<Option<Vec<u8>>> {
        let records = self.cluster.topic(topic).records();
        records.iter().map(|it| it.value().map(Vec::from)).collect()
    }
}

#[tokio::test]
async fn keys_and_values_go_both_ways_and_a_tombstone_stays_null() {
    let shop = Shop::new();
    let flags = "produce -K = -Z --key-schema latest --value-schema latest";
    let lines = "\u{feff}\"a\"={\"id\": 1}\r\n\"b\"=\r\n \r\n";
    shop.start(flags).fed(lines).await.quiet();
    assert_eq!(shop.values("t"), [Some(shop.order(1)), None]);
    for decode in ["-s avro", "-s key=registry -s value=avro"] {
        let run = shop.start(&format!(r"consume -e {decode} -f %k|%s|%S\n"));
        assert_eq!(run.end().await.quiet(), "\"a\"|{\"id\":1}|8\n\"b\"||-1\n");
    }
    let sizes = shop.exec("-e", "echo $KAFKA_VALUE_SIZE $(cat)").end().await;
    assert_eq!(sizes.stdout, "8 {\"id\":1}\n-1\n");
}

#[tokio::test]
async fn a_decoded_json_line_is_restored_only_under_a_schema() {
    let shop = Shop::new();
    shop.add([shop.order(1)]);
    let line = shop
        .start("consume -e --json -s registry")
        .end()
        .await
        .quiet();
    let object: Value = serde_json::from_str(&line).unwrap();
    assert_eq!(
        (&object["value"], &object["decoded"]),
        (&json!(r#"{"id":1}"#), &json!(["value"]))
    );
    let plain = crate::run::on(&shop.cluster, "produce --json");
    plain.fed(&line).await.expect(1, "Give --value-schema");
    let again = shop.start(&format!("produce --json --value-schema {}", shop.order_id));
    again.fed(&line).await.quiet();
    assert_eq!(shop.values("t"), vec![Some(shop.order(1)); 2]);
}

#[tokio::test]
async fn a_line_that_does_not_fit_is_named_and_the_others_are_stored() {
    let shop = Shop::new();
    let lines = b"{\"id\":1}\n{\"id\":\"x\"}\nnot json\n\xff\n{\"id\":2}\n";
    let ended = shop.start("produce --value-schema latest").fed(lines).await;
    for line in 2..=4 {
        ended.expect(1, &format!("line {line} not stored"));
    }
    assert_eq!(shop.values("t"), [1, 2].map(|id| Some(shop.order(id))));
    let whole = shop.start("produce --value-schema latest --transactional-id x");
    whole.fed(lines).await.expect(1, "line 2: its value");
    assert_eq!(shop.cluster.topic("t").committed_records().len(), 2);
}

#[tokio::test]
async fn a_file_is_registered_only_if_that_is_asked_for() {
    let shop = Shop::new();
    let text = "{\n\"type\":\"enum\",\"name\":\"E\",\"symbols\":[\"A\"]}";
    shop.save("e.avsc", text);
    let saved = format!("\u{feff}{} \r\n", text.replace('\n', "\r\n"));
    shop.save(
        "e.json",
        Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    let produce = async |flags| {
        shop.start(&format!("produce --value-subject e {flags}"))
            .fed("\"A\"\n")
            .await
    };
    produce("--value-schema e.avsc")
        .await
        .expect(2, "--register");
    assert_eq!(shop.registry.subjects(), ["t-key", "t-value"]);
    produce("--value-schema e.json --register").await.quiet();
    produce("--value-schema e.avsc").await.quiet();
    assert_eq!(shop.schemas("show e").await.quiet(), format!("{text}\n"));
    assert_eq!(shop.values("t").len(), 2);
}

#[tokio::test]
async fn printing_stops_at_bytes_that_do_not_decode() {
    let shop = Shop::new();
    shop.add([shop.order(1), shop.order(1)[..5].into(), shop.order(2)]);
    let ended = shop.start("consume -G g -e -s value=registry").end().await;
    ended.expect(1, "offset 1 of t-0");
    ended.expect(1, &format!("schema {}", shop.order_id));
    assert_eq!(
        (&*ended.stdout, committed(&shop.cluster)),
        ("{\"id\":1}\n", 1)
    );
}

#[tokio::test]
async fn retries_are_decoded_and_dead_letters_keep_their_bytes() {
    for (flags, script) in [
        ("", "cat > in"),
        (
            "--batch 5",
            r#"sed 's/.*"value":"//; s/","headers.*//; s/\\//g' > in"#,
        ),
    ] {
        let shop = Shop::new();
        shop.cluster.topic("retry").create(1);
        shop.add([b"garbage".into(), shop.order(1)]);
        let flags = format!(
            "{flags} -G g -c 3 --concurrency 1 --retry-topic retry:100ms --dead-letter dead"
        );
        let run = shop.exec(
            &flags,
            &format!("{script}; echo $KAFKA_ATTEMPT $(cat in); false"),
        );
        let ended = run.end().await;
        ended.expect(0, "offset 0 failed permanently on attempt 1");
        assert_eq!(ended.stdout, "1 {\"id\":1}\n2 {\"id\":1}\n");
        assert_eq!(shop.values("retry"), [Some(shop.order(1))]);
        assert_eq!(
            shop.values("dead"),
            [Some(b"garbage".into()), Some(shop.order(1))]
        );
    }
}

#[tokio::test]
async fn an_outage_of_the_registry_is_waited_out_and_said() {
    let shop = Shop::new();
    shop.add([shop.order(1), shop.order(2)]);
    shop.registry.set_outage(Some(RegistryOutage::Status(503)));
    let mut runs = [
        shop.start("consume -e -s value=registry"),
        shop.start("consume -e -s value=registry -G printing -X stall.timeout.ms=1000"),
        shop.exec("-e -G g --attempts 1 --dead-letter dead", "cat; echo"),
    ];
    for run in &mut runs {
        let said = run.says("waiting for").await;
        assert!(said.contains("schema registry"), "{said}");
    }
    shop.registry.set_outage(None);
    for run in runs {
        let ended = run.end().await;
        assert_eq!(
            (ended.code, &*ended.stdout),
            (0, "{\"id\":1}\n{\"id\":2}\n")
        );
    }
    assert_eq!(shop.values("dead"), []);
}

#[tokio::test]
async fn what_was_printed_is_committed_while_the_registry_is_silent() {
    let shop = Shop::new();
    shop.add([shop.order(1)]);
    let mut run = shop.start("consume -G g -s value=registry");
    run.line().await;
    let other = shop
        .registry
        .register("t-value", &Schema::avro(r#""null""#));
    shop.registry.set_outage(Some(RegistryOutage::Silent));
    shop.add([shop.order(2), [&[0][..], &other.to_be_bytes()].concat()]);
    assert_eq!(run.line().await, r#"{"id":2}"#);
    soon("the commit", async || committed(&shop.cluster) == 2).await;
    run.signal(Signal::TERM);
    assert_eq!((run.end().await.code, committed(&shop.cluster)), (0, 2));
}

#[tokio::test]
async fn a_login_comes_from_the_properties_and_is_never_printed() {
    let shop = Shop::new();
    shop.add([shop.order(1)]);
    shop.registry
        .require_authorization("Basic YW5uOmh1bnRlcjI=");
    let (brokers, url) = (shop.cluster.bootstrap(), shop.registry.url());
    // A pipe can be read only once.
    let file = format!(
        "bootstrap.servers={brokers}\nschema.registry.url={url}\nbasic.auth.credentials.source=USER_INFO\nbasic.auth.user.info=ann:hunter2\n"
    );
    let run = Run::start("consume -F /dev/stdin -t t -e -s value=registry");
    assert_eq!(run.fed(file).await.quiet(), "{\"id\":1}\n");

    let wrong = url.replace("://", "://ann:hunter3@");
    for flags in [
        "consume -t t -e -s value=registry",
        "consume -t t -G g -s value=registry --exec true --attempts 1 --dead-letter dead",
        "produce -t t --value-schema latest",
        "doctor",
        "schemas list",
    ] {
        let ended = Run::start(&format!("{flags} -vvv -b {brokers} -r {wrong}"))
            .end()
            .await;
        ended.expect(1, "401");
        assert!(!format!("{ended:?}").contains("hunter"), "{ended:?}");
    }
    assert_eq!(
        (shop.values("dead").len(), committed(&shop.cluster)),
        (0, 0)
    );
}

#[tokio::test]
async fn text_from_the_registry_cannot_steer_a_terminal() {
    let shop = Shop::new();
    let schema = Schema::protobuf("// \x1b[2J\u{9b}\nmessage M {}");
    let id = shop.registry.register("evil\x1b[2J", &schema);
    assert_eq!(
        shop.schemas("list").await.quiet(),
        "SUBJECT\nevil\\x1b[2J\nt-key\nt-value\n"
    );
    let shown = shop.schemas(&format!("show --id {id}")).await.quiet();
    assert_eq!(shown, "// \\u001b[2J\\u009b\nmessage M {}\n");
    let object = shop
        .schemas(&format!("show --id {id} --json"))
        .await
        .quiet();
    assert!(object.is_ascii());
    assert_eq!(
        serde_json::from_str::<Value>(&object).unwrap()["schema"],
        schema.text()
    );
    shop.schemas("show none").await.expect(1, "has no subject");
    (shop.schemas("show t-key --version 2").await).expect(1, "has no version 2");
}

#[tokio::test]
async fn the_doctor_checks_a_registry_that_is_named() {
    let shop = Shop::new();
    let report = shop.start("doctor").end().await;
    let line = "ok       registry     subject \"t-value\" is at version 1";
    assert!(
        report.code == 0 && report.stdout.contains(line),
        "{report:?}"
    );
    shop.registry.set_outage(Some(RegistryOutage::Silent));
    let report = shop.start("doctor --json --step-timeout 3").end().await;
    report.expect(1, "the first step that fails is registry");
    let report: Value = serde_json::from_str(&report.stdout).unwrap();
    assert_eq!(
        (&report["ok"], &report["first_failure"]["step"]),
        (&json!(false), &json!("registry"))
    );
}

#[tokio::test]
async fn the_mock_serves_a_registry() {
    let (mut mock, desk) = (Run::start("mock --topic t --registry"), Desk::new());
    let flags = format!("-t t -b {} -r {}", mock.line().await, mock.line().await);
    let file = desk.0.path().join("order.avsc");
    fs::write(&file, ORDER).unwrap();
    let mut produce = command(&format!("produce {flags} --register --value-schema"));
    Run::of(produce.arg(file)).fed("{\"id\":7}").await.quiet();
    let read = Run::start(&format!("consume {flags} -e -s value=registry"));
    assert_eq!(read.end().await.quiet(), "{\"id\":7}\n");
}

#[tokio::test]
async fn mistakes_are_refused_by_the_name_of_a_flag_or_file() {
    let shop = Shop::new();
    shop.save("order.txt", ORDER);
    shop.save(
        "two.proto",
        r#"syntax = "proto3"; message A {} message B {}"#,
    );
    shop.save("cut.avsc", &ORDER[..20]);
    for (flags, named) in [
        ("consume", "add -s value=registry"),
        ("consume -s value=i", "value=registry"),
        ("produce", "add --value-schema"),
        ("produce --value-schema latest --register", "needs a FILE"),
        (
            "produce --value-schema latest --schema-type avro",
            "one FILE",
        ),
        ("produce --key-schema latest", "give -K"),
        ("produce --value-message M", "--value-schema"),
        ("produce --value-schema order.txt", "--schema-type"),
        ("produce --value-schema cut.avsc", "is not JSON"),
        ("produce --value-schema none.avsc", "cannot be read"),
        ("produce --value-schema /dev/zero", "over the limit"),
        (
            "produce --value-schema two.proto --register",
            "--value-message",
        ),
        ("produce --value-schema 99", "has no schema 99"),
    ] {
        shop.start(flags).end().await.expect(2, named);
    }
    let unnamed = crate::run::on(&shop.cluster, "consume -s value=registry");
    unnamed.end().await.expect(2, "give -r URL");
}

#[tokio::test]
async fn a_line_with_too_many_values_to_encode_is_refused_before_it_is_parsed() {
    let shop = Shop::new();
    let many = format!("{{\"id\":[{}0]}}\n{{\"id\":1}}\n", "0,".repeat(200_000));
    let ended = shop.start("produce --value-schema latest").fed(many).await;
    ended.expect(1, "line 1 not stored: it has over 131072 JSON values");
    assert_eq!(shop.cluster.topic("t").records().len(), 1);
}
