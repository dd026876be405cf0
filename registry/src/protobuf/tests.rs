use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use proptest::collection::vec;
use proptest::prelude::*;
use prost::Message;
use prost_reflect::prost_types::Any;
use steady_kafka_client::ErrorKind;
use steady_kafka_client::codec::Part;

use super::*;
use crate::format::Transcoder;
use crate::schema::Schema;

fn proto3(declarations: &str) -> Resolved {
    Schema::protobuf(format!("syntax = 'proto3'; package p; {declarations}")).into()
}

fn shape(declarations: &str) -> Shape {
    Shape::of([messages::named(&compile(&proto3(declarations)).unwrap(), Some("M")).unwrap()])
}

/// The JSON of a payload of the file's first message.
fn to_json(json: &ProtobufJson, payload: &[u8]) -> Result<String> {
    let record = [&[0; 6], payload].concat();
    json.decode(Frame::parse(&record, Part::Value, &()).unwrap())
}

fn from_json(json: &ProtobufJson, text: &str) -> Result<Vec<u8>> {
    let mut payload = Vec::new();
    json.encode(text, &mut payload).map(|()| payload)
}

#[test]
fn a_schema_can_import_no_file_of_this_machine() {
    let directory = tempfile::tempdir_in(".").unwrap();
    let path = directory.path().join("real.proto");
    std::fs::write(&path, "syntax = 'proto3'; message Real {}").unwrap();
    let relative = format!(
        "{}/real.proto",
        directory.path().file_name().unwrap().display()
    );
    for import in [relative, path.canonicalize().unwrap().display().to_string()] {
        let schema = proto3(&format!("import '{import}'; message M {{ Real r = 1; }}"));
        assert_eq!(compile(&schema).unwrap_err().kind(), ErrorKind::Unsupported);
    }
}

#[test]
fn a_mistake_in_a_schema_is_no_records_fault_and_has_its_line() {
    let error = compile(&proto3("\nmessage M { int32 = 1; }")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("(the schema):2:"), "{error}");
}

#[test]
fn deep_nesting_in_a_schema_overflows_no_stack() {
    let deep = |open: &str, close: &str| [open.repeat(20_000), close.repeat(20_000)].concat();
    assert!(compile(&proto3(&deep("message M {", "}"))).is_err());
    let option = format!(
        "import 'google/protobuf/descriptor.proto';
         extend google.protobuf.MessageOptions {{ M m = 5000; }}
         message M {{ option (m) = {{ {} }}; M m = 1; }}",
        deep("m {", "}")
    );
    compile(&proto3(&option)).unwrap();
}

#[test]
fn the_entry_of_a_map_has_the_last_index_unless_it_is_declared() {
    let indexes = |declarations| {
        let file = compile(&proto3(declarations)).unwrap();
        messages::indexes_of(&messages::named(&file, Some("p.M.Inner")).unwrap())
    };
    let implied = "message A {} message M { map<string, int32> tags = 1; message Inner {} }";
    assert_eq!(indexes(implied), [1, 0]);
    let declared = "message M {
        repeated TagsEntry tags = 1;
        message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; }
        message Inner {}
    }";
    assert_eq!(indexes(declared), [0, 1]);
}

#[test]
fn a_map_entry_that_is_none_is_refused() {
    for fields in ["", "string key = 1;", "double key = 1; int32 value = 2;"] {
        let entry = format!("message E {{ option map_entry = true; {fields} }}");
        let schema = proto3(&format!("message M {{ repeated E e = 1; {entry} }}"));
        assert!(compile(&schema).is_err(), "{fields}");
    }
}

#[test]
fn a_descriptor_in_base64_is_the_same_schema_as_its_text() {
    let text = "message M { optional int32 a = 1; map<string, M> b = 2 [deprecated = true]; }";
    let descriptor = BASE64.encode(compile(&proto3(text)).unwrap().encode_to_vec());
    assert!(has_same(
        &Schema::protobuf(descriptor + "\n").into(),
        "p.M",
        &shape(text)
    ));
    assert!(!has_same(
        &proto3(&text.replace(" a ", " c ")),
        "p.M",
        &shape(text)
    ));
}

#[test]
fn a_type_fits_a_schema_that_has_all_of_its_fields_and_values() {
    let own = shape("message M { int32 a = 1; E e = 2; } enum E { X = 0; Y = 1; }");
    let fits = |fields, values| {
        let schema = shape(&format!("message M {{ {fields} }} enum E {{ {values} }}"));
        own.misfit(&schema).is_none()
    };
    assert!(fits(
        "int32 renamed = 1; E e = 2; M more = 3;",
        "X = 0; Y = 1; Z = 2;"
    ));
    assert!(!fits("E e = 2;", "X = 0; Y = 1;"));
    assert!(!fits("sint32 a = 1; E e = 2;", "X = 0; Y = 1;"));
    assert!(!fits("repeated int32 a = 1; E e = 2;", "X = 0; Y = 1;"));
    assert!(!fits("int32 a = 1; E e = 2;", "X = 0;"));
}

#[test]
fn a_field_may_change_only_to_a_type_with_the_same_encoding() {
    let own = shape("message M { int64 a = 1; }");
    assert_eq!(
        own.misread(&shape("message M { int32 a = 1; float b = 2; }")),
        None
    );
    assert!(own.misread(&shape("message M { sint64 a = 1; }")).is_some());
}

#[test]
fn json_that_does_not_fit_is_invalid() {
    let text = "message M { required int32 id = 1; repeated M parts = 2; }";
    let json = ProtobufJson::new(&Schema::protobuf(text).into(), None).unwrap();
    assert_eq!(from_json(&json, r#"{"id":0}"#).unwrap(), [8, 0]);
    for wrong in [
        "",
        "{}",
        r#"{"id":"text"}"#,
        r#"{"id":4294967296}"#,
        r#"{"id":1,"other":1}"#,
        r#"{"id":1,"parts":[{}]}"#,
        r#"{"id":1} {"id":2}"#,
    ] {
        assert_eq!(
            from_json(&json, wrong).unwrap_err().kind(),
            ErrorKind::Invalid,
            "{wrong}"
        );
    }
}

#[test]
fn one_of_several_messages_is_written_only_by_name() {
    let schema = proto3("message A {} message B {}");
    let indexes = |name| ProtobufJson::new(&schema, name).unwrap().prepare_to_write();
    assert_eq!(indexes(Some("B")).unwrap(), Some(vec![1]));
    for name in [None, Some("p.C"), Some("google.protobuf.Empty")] {
        assert_eq!(indexes(name).unwrap_err().kind(), ErrorKind::Config);
    }
}

#[test]
fn deep_nesting_in_a_record_is_invalid_even_through_any() {
    let schema = proto3(
        "import 'google/protobuf/any.proto'; message M { M m = 1; google.protobuf.Any any = 2; }",
    );
    let json = ProtobufJson::new(&schema, None).unwrap();
    let field = |tag: u8, inner: Vec<u8>| {
        let mut outer = vec![tag];
        prost::encode_length_delimiter(inner.len(), &mut outer).unwrap();
        [outer, inner].concat()
    };
    let plain = |depth| (0..depth).fold(Vec::new(), |inner, _| field(0x0a, inner));
    let through_any = |depth| {
        (0..depth).fold(Vec::new(), |value, _| {
            let type_url = "type.googleapis.com/p.M".into();
            field(0x12, Any { type_url, value }.encode_to_vec())
        })
    };
    for (deepest, too_deep) in [
        (plain(100), plain(101)),
        (through_any(127), through_any(5000)),
    ] {
        to_json(&json, &deepest).unwrap();
        assert_eq!(
            to_json(&json, &too_deep).unwrap_err().kind(),
            ErrorKind::Invalid
        );
    }
    let deep_json = [r#"{"m":"#.repeat(5000), "}".repeat(5000)].concat();
    assert!(from_json(&json, &deep_json).is_err());
}

#[test]
fn a_record_that_is_or_claims_to_be_huge_is_invalid() {
    let json = ProtobufJson::new(&proto3("message M { repeated int64 n = 1; }"), None).unwrap();
    let claim = [0x0a, 0xff, 0xff, 0xff, 0xff, 0x7f, 1];
    for payload in [&claim[..], &[8, 1].repeat((8 << 20) + 1)] {
        assert_eq!(
            to_json(&json, payload).unwrap_err().kind(),
            ErrorKind::Invalid
        );
    }
}

#[test]
fn any_payload_is_invalid_or_means_the_same_after_a_round_trip() {
    let schema = proto3(
        "import 'google/protobuf/timestamp.proto';
         message M {
             M m = 1; repeated sint64 n = 2; map<int32, M> map = 3; google.protobuf.Timestamp t = 4;
             oneof choice { string s = 5; E e = 6; }
         }
         enum E { X = 0; }",
    );
    let json = ProtobufJson::new(&schema, None).unwrap();
    let value = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    let tags = proptest::sample::select(&[8, 10, 16, 18, 26, 34, 42, 48][..]);
    let bytes = vec(
        prop_oneof![3 => tags, 3 => 0..5_u8, 1 => any::<u8>()],
        0..10,
    );
    proptest!(crate::seeded(), |(payload in bytes)| {
        match to_json(&json, &payload) {
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Invalid),
            Ok(text) => {
                let again = to_json(&json, &from_json(&json, &text).unwrap()).unwrap();
                prop_assert_eq!(value(&again), value(&text));
            }
        }
    });
}
