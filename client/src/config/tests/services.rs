//! Loads every block of `docs/services.md`, and what the services themselves add to such files.

use crate::config::{Loader, Role};
use crate::{Client, Result};

/// The warnings for a file that both producers and consumers accept.
fn load(text: &str) -> Result<Vec<String>> {
    let (mut settings, mut security, mut unresolved) = Default::default();
    let mut loader = Loader::new(&mut settings, &mut security, &mut unresolved);
    loader.text("the block", text)?;
    let builder = Client::builder().check_for(Role::Producer);
    let mut builder = builder.check_for(Role::Consumer).properties(text)?;
    builder.resolve()?;
    assert!(!builder.settings.client.bootstrap.is_empty(), "{text}");
    Ok(loader.warnings)
}

#[test]
fn every_block_of_the_page_loads_without_a_warning() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/services.md");
    let page = std::fs::read_to_string(path).unwrap();
    let blocks: Vec<_> = page.split("```properties").skip(1).collect();
    assert!(blocks.len() >= 9);
    for block in blocks {
        let text = block.split_once("```").unwrap().0;
        match load(text) {
            Ok(warnings) => assert_eq!(warnings, [""; 0], "{text}"),
            Err(error) => panic!("{error}\n{text}"),
        }
    }
}

#[test]
fn the_keys_that_services_recommend_stop_no_client() {
    for more in [
        // Confluent Cloud
        "ssl.endpoint.identification.algorithm=https\nclient.dns.lookup=use_all_dns_ips\nacks=all\n\
         session.timeout.ms=45000\nschema.registry.url=https://{{ SR_ENDPOINT }}\n\
         basic.auth.credentials.source=USER_INFO\nbasic.auth.user.info={{ KEY }}:{{ SECRET }}\n\
         schema.registry.ssl.truststore.location=a\nbroker.version.fallback=0.10.0.0\n\
         api.version.fallback.ms=0\nssl.ca.location=probe",
        // Event Hubs
        "metadata.max.age.ms=180000\nconnections.max.idle.ms=180000\nmetadata.max.idle.ms=180000\n\
         max.request.size=1046528\nretries=2147483647\nsocket.keepalive.enable=true\n\
         partitioner=consistent_random\ncompression.codec=none\nheartbeat.interval.ms=3000\n\
         group.id=$Default\nenable.auto.commit=true\nauto.offset.reset=earliest",
        // Aiven and MSK
        "ssl.protocol=TLS\nssl.truststore.type=JKS\nssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1",
    ] {
        let login = "bootstrap.servers=a\nsecurity.protocol=SASL_SSL\nsasl.mechanisms=PLAIN\n\
                     sasl.username=$ConnectionString\nsasl.password=a=sb://b/;c=d=";
        load(&format!("{login}\n{more}")).unwrap();
    }
}
