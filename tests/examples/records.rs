//! The programs on typed records and tables.

use super::*;

/// The output of an example that ends by itself.
async fn output_of(mut command: Command) -> String {
    let output = in_time("the example to end", command.output())
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn typed_orders_come_back_past_a_record_that_is_not_json_on_any_cluster() {
    AnyCluster::lend(async |kafka| {
        let topic = kafka.topic("typed", 1).await;
        kafka.produce(&topic, ["not JSON"]).await;
        let group = kafka.group("typed");
        let output = output_of(example("json_orders", kafka, [&topic, &group])).await;
        let expected = [
            r#"Order { customer: "ann", cents: 250 }"#,
            r#"Order { customer: "bob", cents: 1999 }"#,
        ];
        assert_eq!(output.lines().collect::<Vec<_>>(), expected);
        assert_eq!(kafka.committed(&group).await.values().sum::<i64>(), 3);
    })
    .await;
}

#[tokio::test]
async fn the_lookup_answers_from_the_whole_topic_and_follows_it_on_any_cluster() {
    AnyCluster::lend(async |kafka| {
        let topic = kafka.topic("prices", 3).await;
        kafka
            .produce(&topic, ["apple:1", "pear:2", "apple:3"])
            .await;
        let mut command = Command::new(built("price_lookup"));
        command
            .arg(&topic)
            .env_clear()
            .env(CLUSTER_VARIABLE, kafka.locator());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let mut lookup = command.spawn().unwrap();
        let mut stdin = lookup.stdin.take().unwrap();
        let mut lines = BufReader::new(lookup.stdout.take().unwrap()).lines();
        let mut ask = async |product: &str| {
            stdin
                .write_all(format!("{product}\n").as_bytes())
                .await
                .unwrap();
            in_time("an answer", lines.next_line())
                .await
                .unwrap()
                .unwrap()
        };
        assert_eq!(ask("apple").await, "apple: 3");
        assert_eq!(ask("plum").await, "plum: not for sale");

        kafka.produce(&topic, ["plum:4"]).await;
        soon("the new price", async || ask("plum").await == "plum: 4").await;
        drop(stdin);
        assert!(
            in_time("the example to end", lookup.wait())
                .await
                .unwrap()
                .success()
        );
    })
    .await;
}

#[tokio::test]
async fn an_avro_order_is_registered_sent_and_handled() {
    let cluster = TestCluster::builder().topic("orders", 1).listen(0).build();
    let (registry, file) = (
        TestRegistry::listen(0).unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    let (brokers, url) = (cluster.bootstrap(), registry.url());
    let properties = format!("bootstrap.servers={brokers}\nschema.registry.url={url}\n");
    std::fs::write(&file, properties).unwrap();

    let mut example = Command::new(built("avro_orders"));
    example.arg(file.path()).arg("orders").kill_on_drop(true);
    let output = in_time("the example to end", example.output())
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let handled = String::from_utf8(output.stdout).unwrap();
    assert_eq!(
        handled.trim(),
        r#"Some("o-17"): Some(Order { item: "tea", cents: 250 })"#
    );
    assert_eq!(registry.subjects(), ["orders-value"]);
    let records = cluster.partition("orders", 0).records();
    assert_eq!(records[0].value().unwrap(), b"\0\0\0\0\x01\x06tea\xf4\x03");
}
