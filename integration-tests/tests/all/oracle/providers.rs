//! Config providers against Apache's own.

use steady_kafka_client::fuzzing::read_properties;
use steady_kafka_integration_tests::V4_4;

use super::{ask, items};

const DECLARED: &str = "bootstrap.servers=localhost:1\nconfig.providers=file,dir,env\n\
    config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider\n\
    config.providers.file.param.allowed.paths=@/in\n\
    config.providers.dir.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider\n\
    config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider\n\
    config.providers.env.param.allowlist.pattern=CARGO_PKG_N.*|CARGO\n";
const FILE: &str = "a=1\na : 2\nA 3\nsasl.password=\\\\\\q\\u00e9\\\n  \\=#é\nquoted=\"x\"\nempty\n\
    again=${file:@/in/file:a}\n! b=1\nwith\\:colon\\ and\\=more=4\nspace=\\ 5\\ \nlast=6";

/// Where Java leaves a placeholder in the value, this client has an error.
#[tokio::test]
async fn placeholders_are_resolved_as_apache_resolves_them() {
    let dir = tempfile::tempdir().unwrap();
    let here = |text: &str| text.replace('@', dir.path().to_str().unwrap());
    std::fs::create_dir(dir.path().join("in")).unwrap();
    for (name, text) in [("in/file", FILE), ("inner", "a=1"), ("in/lines", " x\ny\n")] {
        std::fs::write(dir.path().join(name), here(text)).unwrap();
    }
    let keys = [
        "a",
        "A",
        "sasl.password",
        "quoted",
        "empty",
        "again",
        "b",
        "with:colon and=more",
        "space",
        "last",
    ];
    let values = keys.map(|key| format!("<${{file:@/in/file:{key}}}>"));
    let others = [
        "${file:@/inner:a}",
        "${file:@/in/../inner:a}",
        "${file:@/in/../in/file:a}",
        "${file:a}",
        "${dir:@/in:lines}",
        "${dir:@/in:lines}${dir:@/in:lines}",
        "${dir:@:in/lines}",
        "${dir:@:in}",
        "${env:CARGO_PKG_NAME}-${env::CARGO_PKG_NAME}",
        "${env:CARGO_PKG_VERSION}",
        "${other:a}",
        "$${file:@/in/file:a}} ${a}",
    ];
    let values: Vec<_> = (values.iter().map(|it| &**it).chain(others))
        .map(here)
        .collect();
    let files = values
        .iter()
        .map(|value| format!("{}client.id={value}", here(DECLARED)));
    let cases: Vec<_> = files.clone().map(Into::into).collect();
    let theirs = ask(V4_4, include_str!("Providers.java"), &[], &cases).await;
    assert_eq!(items(&theirs).len(), values.len());
    for ((file, value), theirs) in files.zip(&values).zip(items(&theirs)) {
        let ours = read_properties(file.as_bytes()).map(|settings| settings.client.client_id);
        let theirs = theirs.as_str().filter(|resolved| resolved != value);
        assert_eq!(ours.as_deref().ok(), theirs, "{value}: {ours:?}");
    }
}
