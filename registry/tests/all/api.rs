//! One set of cases for the embedded registry, for Apicurio and for srfake.

use steady_kafka_client::ErrorKind;
use steady_kafka_client::codec::{Codec, Field};
use steady_kafka_integration_tests::{Apicurio, srfake_url, unique};
use steady_kafka_registry::{
    Framing, Guid, Registry, RegistryBuilder, Schema, SchemaType, SubjectStrategy, Version,
};
use steady_kafka_testkit::TestRegistry;

use crate::support::{decode, encode, order, patient, record};

async fn apicurio() -> RegistryBuilder {
    patient(&Apicurio::shared().await.url())
}

async fn srfake() -> RegistryBuilder {
    patient(&srfake_url().await)
}

async fn embedded() -> RegistryBuilder {
    TestRegistry::new().client_builder()
}

/// A module with a test of this case on each of these registries.
macro_rules! on {
    ($case:ident: $($registry:ident),+) => {
        mod $case {
            $(#[tokio::test]
            async fn $registry() {
                super::$case(super::$registry().await).await;
            })+
        }
    };
}

/// An Avro record that no other test has.
fn avro(fields: &str) -> impl Fn(&str) -> Schema {
    let name = unique("R").replace('-', "");
    move |more| {
        Schema::avro(format!(
            r#"{{"type":"record","name":"{name}","fields":[{fields}{more}]}}"#
        ))
    }
}

const ID: &str = r#"{"name":"id","type":"int"}"#;

async fn a_schema_is_registered_once_and_found_by_each_of_its_names(builder: RegistryBuilder) {
    let (registry, subject, schema) = (builder.build().unwrap(), unique("orders"), avro(ID));
    let (first, second) = (
        schema(""),
        schema(r#",{"name":"n","type":"int","default":0}"#),
    );
    let id = registry.register(&subject, &first).await.unwrap();
    let next = registry.register(&subject, &second).await.unwrap();
    assert_ne!(id, next);
    assert_eq!(registry.register(&subject, &first).await.unwrap(), id);
    assert_eq!(
        registry.register(&unique("copies"), &first).await.unwrap(),
        id
    );

    assert!(registry.subjects().await.unwrap().contains(&subject));
    assert_eq!(registry.versions(&subject).await.unwrap(), [1, 2]);
    assert_eq!(registry.schema(id).await.unwrap().unwrap(), first);
    let found = registry.lookup(&subject, &first).await.unwrap().unwrap();
    assert_eq!(
        (found.subject(), found.version(), found.id()),
        (&*subject, 1, id)
    );
    assert_eq!(registry.version(&subject, 1).await.unwrap().unwrap(), found);
    let latest = registry
        .version(&subject, Version::Latest)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        (latest.version(), latest.id(), latest.schema()),
        (2, next, &second)
    );
}
on!(a_schema_is_registered_once_and_found_by_each_of_its_names: embedded, apicurio, srfake);

async fn what_does_not_exist_is_an_answer_and_no_problem(builder: RegistryBuilder) {
    let (registry, subject, schema) = (builder.build().unwrap(), unique("orders"), avro(ID)(""));
    assert_eq!(registry.versions(&subject).await.unwrap(), [0; 0]);
    assert_eq!(
        registry.version(&subject, Version::Latest).await.unwrap(),
        None
    );
    assert_eq!(registry.lookup(&subject, &schema).await.unwrap(), None);
    registry.register(&subject, &schema).await.unwrap();
    assert_eq!(registry.version(&subject, 2).await.unwrap(), None);
    assert_eq!(
        registry.lookup(&subject, &avro(ID)("")).await.unwrap(),
        None
    );
    assert_eq!(registry.schema(i32::MAX as u32).await.unwrap(), None);
    registry.ping().await.unwrap();
    assert!(registry.health().is_healthy());
}
on!(what_does_not_exist_is_an_answer_and_no_problem: embedded, apicurio, srfake);

async fn a_subject_may_have_any_characters(builder: RegistryBuilder) {
    let (registry, schema) = (builder.build().unwrap(), avro(ID)(""));
    for start in [
        "shop/item.proto",
        "a b+c",
        "what?x=1#y",
        "100%2F",
        "../config",
        "naïve",
    ] {
        let subject = unique(start);
        let id = registry.register(&subject, &schema).await.unwrap();
        assert!(
            registry.subjects().await.unwrap().contains(&subject),
            "{subject}"
        );
        assert_eq!(
            registry.version(&subject, 1).await.unwrap().unwrap().id(),
            id
        );
    }
}
on!(a_subject_may_have_any_characters: embedded, apicurio, srfake);

async fn a_schema_keeps_its_type_and_references(builder: RegistryBuilder) {
    let (registry, items, orders) = (builder.build().unwrap(), unique("items"), unique("orders"));
    let item = Schema::protobuf("syntax = \"proto3\"; package shop; message Item { int32 n = 1; }");
    registry.register(&items, &item).await.unwrap();
    let text = format!(
        "syntax = \"proto3\"; package shop; import \"{items}.proto\"; message Order {{ Item item = 1; }}"
    );
    let with =
        |version| Schema::protobuf(&text).reference(format!("{items}.proto"), &items, version);
    assert_eq!(
        registry
            .register(&orders, &with(2))
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::Config
    );

    let id = registry.register(&orders, &with(1)).await.unwrap();
    assert_eq!(registry.schema(id).await.unwrap().unwrap(), with(1));
    let found = registry.lookup(&orders, &with(1)).await.unwrap().unwrap();
    assert_eq!(found.schema().schema_type(), SchemaType::Protobuf);
    let json = r#"{"item":{"n":3}}"#;
    let record = encode(&registry.dynamic().id(id), "t", json).await.unwrap();
    assert_eq!(
        decode(&registry.dynamic(), "t", &record).await.unwrap(),
        json
    );
}
on!(a_schema_keeps_its_type_and_references: embedded, apicurio, srfake);

async fn a_schema_that_is_not_valid_is_refused(builder: RegistryBuilder) {
    let registry = builder.build().unwrap();
    let error = registry
        .register(&unique("orders"), &Schema::avro("{"))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    assert!(registry.health().is_healthy());
}
on!(a_schema_that_is_not_valid_is_refused: embedded, apicurio);

async fn a_change_is_refused(registry: Registry, forbid: impl AsyncFnOnce(&str)) {
    let (subject, schema) = (unique("orders"), avro(ID));
    let (first, breaking) = (schema(""), schema(r#",{"name":"n","type":"int"}"#));
    let check = async |schema| {
        let answer = registry
            .compatibility(&subject, Version::Latest, schema)
            .await;
        answer.unwrap().map(|answer| answer.is_compatible())
    };
    assert_eq!(check(&first).await, None);
    registry.register(&subject, &first).await.unwrap();
    forbid(&subject).await;
    assert_eq!(
        (check(&first).await, check(&breaking).await),
        (Some(true), Some(false))
    );
    assert_eq!(
        registry
            .register(&subject, &breaking)
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::Config
    );
    assert_eq!(registry.versions(&subject).await.unwrap(), [1]);
}

#[tokio::test]
async fn an_incompatible_schema_is_refused_by_the_embedded_registry_as_by_apicurio() {
    let (embedded, real) = (TestRegistry::new(), Apicurio::shared().await);
    a_change_is_refused(embedded.client(), async |subject| {
        embedded.refuse_changes(subject)
    })
    .await;
    let forbid = async |subject: &str| real.require_backward_compatibility(subject).await;
    a_change_is_refused(apicurio().await.build().unwrap(), forbid).await;
}

#[tokio::test]
async fn a_wrong_path_is_never_taken_for_an_unknown_id() {
    let (embedded, real) = (
        TestRegistry::listen(0).unwrap(),
        Apicurio::shared().await.url(),
    );
    let root = real.strip_suffix("/apis/ccompat/v6").unwrap().to_owned();
    for url in [
        embedded.url() + "/v9",
        real + "/v9",
        root,
        srfake_url().await + "/v9",
    ] {
        let builder = patient(&url).unknown_ids(Default::default(), u32::MAX);
        let registry = builder.build().unwrap();
        for record in [record(1), vec![1; 18].into()] {
            let error = decode(&registry.dynamic(), "t", &record).await.unwrap_err();
            assert!(
                matches!(error.kind(), ErrorKind::Config | ErrorKind::Protocol),
                "{url}: {error:?}"
            );
        }
        assert!(!registry.health().is_healthy(), "{url}");
    }
}

async fn a_context_has_its_own_ids_subjects_and_references(builder: RegistryBuilder) {
    let in_context = |name| builder.clone().context(unique(name)).build().unwrap();
    let (east, west) = (in_context("east"), in_context("west"));
    for (registry, field) in [(&east, "east"), (&west, "west")] {
        let item = Schema::protobuf(format!(
            "syntax = 'proto3'; message Item {{ int32 {field} = 1; }}"
        ));
        registry.register("item", &item).await.unwrap();
        let order =
            Schema::protobuf("syntax = 'proto3'; import 'i'; message Order { Item item = 1; }");
        let codec = registry
            .dynamic()
            .schema(order.reference("i", "item", 1))
            .register();
        let json = format!(r#"{{"item":{{"{field}":1}}}}"#);
        let record = encode(
            &codec.subject_strategy(SubjectStrategy::RecordName),
            "t",
            &json,
        )
        .await
        .unwrap();
        assert_eq!(record.bytes[..5], [0, 0, 0, 0, 2]);
        assert_eq!(
            decode(&registry.dynamic(), "t", &record).await.unwrap(),
            json
        );
        assert_eq!(registry.subjects().await.unwrap(), ["Order", "item"]);
    }
}
on!(a_context_has_its_own_ids_subjects_and_references: embedded, srfake);

#[tokio::test]
async fn a_context_may_be_in_the_path_of_the_url() {
    let (url, context) = (srfake_url().await, unique("linked"));
    let direct = Registry::builder()
        .url(&url)
        .context(&context)
        .build()
        .unwrap();
    let id = direct
        .register("shop.Order", &order("int32 linked = 1;"))
        .await
        .unwrap();
    let registry = Registry::builder()
        .url(format!("{url}/contexts/.{context}"))
        .build()
        .unwrap();
    assert_eq!(
        decode(&registry.dynamic(), "t", &record(id)).await.unwrap(),
        r#"{"linked":7}"#
    );
}

async fn a_header_names_a_schema_by_its_guid(builder: RegistryBuilder) {
    let (registry, topic) = (builder.build().unwrap(), unique("orders"));
    let codec = registry
        .dynamic()
        .schema(order("int32 id = 1;"))
        .register()
        .framing(Framing::Header);
    let record = encode(&codec, &topic, r#"{"id":7}"#).await.unwrap();
    let registered = registry
        .version(&format!("{topic}-value"), 1)
        .await
        .unwrap()
        .unwrap();
    let header = [&[1][..], &registered.guid().unwrap().to_bytes(), &[0]].concat();
    assert_eq!(
        (&record.bytes[..], &record.headers[..]),
        (&[8, 7][..], &[("__value_schema_id".into(), header)][..])
    );
    assert_eq!(
        decode(&registry.dynamic(), &topic, &record).await.unwrap(),
        r#"{"id":7}"#
    );

    let by_id = registry
        .dynamic()
        .id(registered.id())
        .framing(Framing::Header);
    assert_eq!(encode(&by_id, &topic, r#"{"id":7}"#).await.unwrap(), record);
    assert_eq!(
        registry.schema(Guid::from_bytes([7; 16])).await.unwrap(),
        None
    );
}
on!(a_header_names_a_schema_by_its_guid: embedded, srfake);

#[tokio::test]
async fn a_registry_without_guids_fails_a_writer_of_headers_and_lacks_every_guid() {
    let builder = apicurio().await.unknown_ids(Default::default(), 10);
    let (registry, topic) = (builder.build().unwrap(), unique("orders"));
    let codec = registry
        .dynamic()
        .schema(order("int32 id = 1;"))
        .register()
        .framing(Framing::Header);
    let error = codec.check(Field::value(&topic)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    for (topic, kind) in [
        (&*topic, ErrorKind::Invalid),
        ("unheard-of", ErrorKind::Config),
    ] {
        assert_eq!(
            decode(&codec, topic, &vec![1; 18].into())
                .await
                .unwrap_err()
                .kind(),
            kind
        );
    }
    assert!(registry.health().is_healthy());
}
