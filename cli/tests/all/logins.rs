//! Kerberos and delegation tokens, on a real broker.

use serde_json::Value;
use steady_kafka_integration_tests::{Kdc, SecureBroker, soon};

use crate::run::{Ended, Run, command};

#[tokio::test]
async fn the_default_ticket_cache_logs_in_and_manages_a_token_that_logs_in_too() {
    let (broker, kdc) = (SecureBroker::shared().await, Kdc::shared().await);
    let cache = kdc.path("default-cache");
    let by_ticket = async |arguments: &str| -> Ended {
        let mut command = command(&format!(
            "{arguments} -b {} -X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=GSSAPI",
            broker.address("KERBEROS")
        ));
        command.env("KRB5_CONFIG", kdc.config_file());
        Run::of(command.env("KRB5CCNAME", &cache)).end().await
    };
    let keytab = kdc.add("ann", "").await.display().to_string();
    let by_keytab = format!("-X sasl.kerberos.keytab={keytab} -X sasl.kerberos.principal=ann");
    by_ticket(&format!("cluster {by_keytab}")).await.quiet();
    assert!(!cache.exists(), "a keytab leaves the user's cache alone");
    by_ticket("cluster").await.expect(1, "Run kinit");
    kdc.run(&format!("kinit -k -t {keytab} ann")).await;

    let created = by_ticket("tokens create --renewer User:bob --show-hmac --json").await;
    let token: Value = serde_json::from_str(&created.quiet()).unwrap();
    let [id, hmac, owner] = ["id", "hmac", "owner"].map(|key| token[key].as_str().unwrap());
    assert_eq!(
        (owner, &token["renewers"][0]),
        ("User:ann", &"User:bob".into())
    );
    let by_token = format!(
        "cluster -b {} -X security.protocol=SASL_SSL -X ssl.ca.location={} \
         -X sasl.mechanism=SCRAM-SHA-256 -X sasl.username={id} -X sasl.password={hmac} \
         -X sasl.tokenauth=true",
        broker.address("SASL"),
        broker.ca_file().display()
    );
    let logs_in = async || Run::start(&by_token).end().await.code == 0;
    soon("the token to log in", logs_in).await;

    let listed = by_ticket("tokens list").await.quiet();
    assert!(listed.contains(id) && !listed.contains(hmac), "{listed}");
    let renewed = by_ticket(&format!("tokens renew {id} --period 10m --json")).await;
    let renewed: Value = serde_json::from_str(&renewed.quiet()).unwrap();
    assert!(renewed["expires"].as_i64().unwrap() < token["expires"].as_i64().unwrap());

    let mistaken = by_ticket(&format!("tokens expire {hmac} --execute")).await;
    mistaken.expect(1, "no token with that id");
    assert!(!mistaken.stderr.contains(hmac));
    by_ticket(&format!("tokens expire {id} --execute"))
        .await
        .quiet();
    soon("the token to be refused", async || !logs_in().await).await;
}
