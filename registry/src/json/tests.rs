//! The parts that need no registry.

use std::net::TcpListener;

use proptest::prelude::*;
use serde_json::{Value, json};
use steady_kafka_client::{ErrorKind, Result};

use super::text::compact;
use super::validator::Validator;
use crate::references::Resolved;
use crate::schema::Schema;

fn compile(schema: Value, imports: &[(&str, Value)]) -> Result<Validator> {
    let of = |schema: &Value| Schema::json(schema.to_string());
    let imports = imports.iter().map(|(name, it)| (name.to_string(), of(it)));
    let (schema, imports) = (of(&schema), imports.collect());
    Validator::new(&Resolved { schema, imports })
}

#[test]
fn an_error_gives_the_place_and_not_the_content() {
    let validator = compile(json!({"properties": {"id": {"type": "integer"}}}), &[]).unwrap();
    validator.check(br#"{"id": 1}"#).unwrap();
    let error = validator.check(br#"{"id": "secret"}"#).unwrap_err();
    let message = error.to_string();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(
        message.ends_with("at /id") && !message.contains("secret"),
        "{message}"
    );
}

#[test]
fn a_multiple_that_is_not_positive_is_the_schemas_fault_wherever_it_is() {
    let zero = || json!({"multipleOf": 0});
    for (schema, import) in [
        (json!({"$ref": "a"}), zero()),
        (json!({"$ref": "a"}), json!({"multipleOf": -2})),
        (
            json!({"$ref": "a"}),
            json!({"properties": {"enum": zero()}}),
        ),
        (json!({"$ref": "#/other", "other": zero()}), json!({})),
    ] {
        let error = compile(schema, &[("a", import)]).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
    compile(json!({"multipleOf": 0.5, "default": zero()}), &[]).unwrap();
}

#[test]
fn what_is_not_one_whole_json_value_is_invalid() {
    let validator = compile(json!({"items": {"$ref": "#"}}), &[]).unwrap();
    let nested = |depth| [vec![b'['; depth], vec![b']'; depth]].concat();
    validator.check(&nested(127)).unwrap();
    for bad in [
        &b""[..],
        b"[",
        b"[] []",
        b"\"\xff\"",
        &nested(128),
        &nested(1_000_000),
    ] {
        assert_eq!(validator.check(bad).unwrap_err().kind(), ErrorKind::Invalid);
    }
}

#[test]
fn a_ref_leads_to_the_reference_with_its_name() {
    for name in [
        "id.json",
        "./a/id.json",
        "../id.json",
        "https://example.invalid/id.json",
        "urn:id",
    ] {
        for base in [
            json!({}),
            json!({"$id": "https://example.invalid/shop/order.json"}),
        ] {
            let mut schema = base;
            schema["items"] = json!({"$ref": format!("{name}#/definitions/id")});
            let import = json!({"definitions": {"id": {"type": "integer"}}});
            let validator = compile(schema, &[("d.json", json!(false)), (name, import)]).unwrap();
            assert!(validator.check(b"[1]").is_ok() && validator.check(b"[null]").is_err());
        }
    }
}

#[test]
fn a_schema_can_fetch_no_url_and_no_file() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut file, b"{}").unwrap();
    let url = format!("http://{}/schema.json", listener.local_addr().unwrap());
    for target in [&url, &format!("file://{}", file.path().display())] {
        let error = compile(json!({"$ref": target}), &[]).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
    compile(json!({"$schema": url}), &[]).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn the_draft_is_the_one_named_or_else_draft_7() {
    let unnamed = compile(
        json!({"items": [{"type": "string", "format": "email"}]}),
        &[],
    )
    .unwrap();
    assert!(unnamed.check(br#"["a", 1]"#).is_ok() && unnamed.check(b"[1]").is_err());
    let draft = "https://json-schema.org/draft/2020-12/schema";
    let named = compile(
        json!({"$schema": draft, "prefixItems": [{"type": "string"}]}),
        &[],
    );
    assert!(named.unwrap().check(b"[1]").is_err());
}

#[test]
fn refs_without_an_end_do_not_overflow_the_stack() {
    if let Ok(cycle) = compile(json!({"allOf": [{"$ref": "#"}]}), &[]) {
        let _either = cycle.check(b"1");
    }
    let link = |n| {
        (
            format!("d{n}"),
            json!({"allOf": [{"$ref": format!("#/definitions/d{}", n + 1)}]}),
        )
    };
    let mut chain: serde_json::Map<_, _> = (0..5000).map(link).collect();
    chain.insert("d5000".into(), json!({"type": "string"}));
    let chain = compile(
        json!({"$ref": "#/definitions/d0", "definitions": chain}),
        &[],
    );
    let chain = chain.unwrap();
    assert!(chain.check(br#""a""#).is_ok() && chain.check(b"1").is_err());

    let mut ring: serde_json::Map<_, _> = (0..100).map(link).collect();
    ring.insert(
        "d100".into(),
        json!({"type": "array", "items": {"$ref": "#"}}),
    );
    let ring = compile(
        json!({"$ref": "#/definitions/d0", "definitions": ring}),
        &[],
    )
    .unwrap();
    for depth in [1, 2, 126] {
        let nested = |core: &str| "[".repeat(depth) + core + &"]".repeat(depth);
        ring.check(nested("").as_bytes()).unwrap();
        ring.check(nested("1").as_bytes()).unwrap_err();
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn compacting_removes_only_the_space_between_tokens(
        members in prop::collection::btree_map(r#"[ a"\\]{0,4}"#, r#"[ \n"\\é]{0,4}"#, 0..4),
    ) {
        let pretty = serde_json::to_vec_pretty(&members).unwrap();
        prop_assert_eq!(Vec::from_iter(compact(&pretty)), serde_json::to_vec(&members).unwrap());
    }
}

#[test]
fn a_hyphen_after_a_set_of_characters_is_no_range() {
    let pattern = r"^[\w-\.]+@[\d-]\d-[a-c]$";
    let validator = compile(json!({"items": {"pattern": pattern}}), &[]).unwrap();
    validator.check(br#"["a-b.c@-1-b"]"#).unwrap();
    assert!(validator.check(br#"["a,b@-1-b"]"#).is_err());

    let data = json!({"pattern": pattern});
    let validator = compile(json!({"const": data}), &[]).unwrap();
    validator.check(data.to_string().as_bytes()).unwrap();
}
