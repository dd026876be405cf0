//! The parts that need no registry. apache-avro's own reader is the second opinion on bytes.

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use proptest::prelude::*;
use serde_json::json;

use super::fault::Checked;
use super::resolve::Resolution;
use super::tree::Tree;
use super::wire::put_long;
use super::{from_json, scan, to_json};

const LIST: &str = r#"{"type":"record","name":"List","fields":[
    {"name":"next","type":["null","List"]}]}"#;
const ORDER: &str = r#"{"type":"record","name":"shop.Order","fields":[
    {"name":"id","type":"long"},
    {"name":"paid","type":"boolean"},
    {"name":"note","type":["null","string","int","long","bytes","float","double"]},
    {"name":"tags","type":{"type":"map","values":{"type":"array","items":"string"}}},
    {"name":"size","type":{"type":"enum","name":"Size","symbols":["S","L"]}},
    {"name":"at","type":{"type":"long","logicalType":"timestamp-micros"}},
    {"name":"parent","type":["null","Order"]}]}"#;

fn tree(schema: &str) -> Tree {
    Tree::parse([schema]).unwrap()
}

fn logical(kind: &str, name: &str) -> String {
    json!({"type": kind, "logicalType": name}).to_string()
}

fn record(name: &str, fields: &str) -> String {
    format!(r#"{{"type":"record","name":"{name}","fields":[{fields}]}}"#)
}

fn encode(schema: &str, json: &str) -> Checked<Vec<u8>> {
    let mut datum = Vec::new();
    from_json::encode(&tree(schema), json, &mut datum).map(|()| datum)
}

fn decode(schema: &str, datum: &[u8]) -> Checked<String> {
    to_json::decode(&tree(schema), datum)
}

#[track_caller]
fn assert_reads(schema: &str, given: &str, read: &str) {
    let datum = encode(schema, given).unwrap();
    assert_eq!(decode(schema, &datum).unwrap(), read);
    assert_eq!(encode(schema, read).unwrap(), datum);
}

#[track_caller]
fn assert_stays(schema: &str, values: &[&str]) {
    for json in values {
        assert_reads(schema, json, json);
    }
}

#[track_caller]
fn assert_refuses(schema: &str, values: &[&str]) {
    for json in values {
        assert!(encode(schema, json).is_err(), "{json} as {schema}");
    }
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Checked<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

fn resolve(writer: &str, reader: &str, json: &str) -> Checked<String> {
    let (from, to, datum) = (tree(writer), tree(reader), encode(writer, json).unwrap());
    let (resolution, mut resolved) = (Resolution::new(&from, &to), Vec::new());
    resolution.apply(&from, &datum, &mut resolved)?;
    assert!(resolution.changes_bytes() || resolved == datum);
    to_json::decode(&to, &resolved)
}

#[test]
fn numbers_are_exact_or_refused() {
    assert_stays(r#""long""#, &["9223372036854775807", "-9007199254740993"]);
    assert_refuses(
        r#""long""#,
        &["9223372036854775808", "1.5", r#""1""#, "1 2"],
    );
    assert_refuses(r#""int""#, &["2147483648", "null", ""]);
    assert_stays(r#""float""#, &["0.1", "-0.0", r#""NaN""#, r#""-Infinity""#]);
    assert_refuses(r#""float""#, &["1e39", r#""1""#]);
    assert_stays(r#""double""#, &["0.30000000000000004", "5e-324"]);
}

#[test]
fn bytes_are_one_character_each() {
    assert_eq!(encode(r#""bytes""#, r#""aÿ""#).unwrap(), [4, b'a', 0xff]);
    assert_stays(r#""bytes""#, &[r#""\u0000\"\\\u009b~""#, r#""""#]);
    assert_refuses(r#""bytes""#, &[r#""€""#]);
    assert_refuses(r#"{"type":"fixed","name":"F","size":2}"#, &[r#""abc""#]);
}

#[test]
fn decimals_are_never_rounded() {
    let bytes = r#"{"type":"bytes","logicalType":"decimal","precision":22,"scale":2}"#;
    assert_stays(bytes, &[r#""-1.28""#, r#""0.00""#, r#""0.01""#]);
    assert_reads(
        bytes,
        "12345678901234567890.12",
        r#""12345678901234567890.12""#,
    );
    assert_reads(bytes, "1.500e1", r#""15.00""#);
    assert_refuses(
        bytes,
        &["0.001", "1e20", "1e999999999999", r#""1.-5""#, r#""NaN""#],
    );
    let fixed = r#"{"type":"fixed","name":"F","size":3,"logicalType":"decimal","precision":9}"#;
    assert_eq!(encode(fixed, "-2").unwrap(), [0xff, 0xff, 0xfe]);
    assert_refuses(fixed, &["8388608"]);
    assert_stays(
        &logical("bytes", "big-decimal"),
        &[r#""1.50""#, r#""12e3""#],
    );
    let mut huge = Vec::new();
    super::wire::put_bytes(&mut huge, &[1; 100_000]);
    assert_says(decode(bytes, &huge), "1000 digits");
}

#[test]
fn times_are_text_and_may_be_given_as_numbers() {
    let millis = logical("long", "timestamp-millis");
    assert_reads(&millis, "-1", r#""1969-12-31T23:59:59.999Z""#);
    assert_reads(
        &millis,
        r#""2024-02-29 14:45:00+01:00""#,
        r#""2024-02-29T13:45:00Z""#,
    );
    assert_stays(
        &millis,
        &["9223372036854775807", r#""9999-12-31T23:59:59.999Z""#],
    );
    assert_refuses(
        &millis,
        &[r#""2024-02-29T13:45:00""#, r#""2024-02-29T13:45:00.0001Z""#],
    );
    let local = logical("long", "local-timestamp-nanos");
    assert_reads(&local, "1", r#""1970-01-01T00:00:00.000000001""#);
    assert_refuses(
        &local,
        &[r#""2024-02-29T13:45:00Z""#, r#""2300-01-01T00:00:00""#],
    );
    assert_reads(&logical("int", "date"), "19782", r#""2024-02-29""#);
    assert_refuses(
        &logical("int", "date"),
        &[r#""2024-02-29T13:45""#, r#""2023-02-29""#],
    );
    assert_stays(
        &logical("int", "time-millis"),
        &[r#""13:45:00.25""#, "86400000", "-1"],
    );
    assert_refuses(&logical("int", "time-millis"), &[r#""13:45:00+02:00""#]);
}

#[test]
fn uuids_and_durations_are_legible() {
    let uuid = r#""123e4567-e89b-12d3-a456-426614174000""#;
    assert_stays(&logical("string", "uuid"), &[uuid]);
    assert_stays(
        r#"{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}"#,
        &[uuid],
    );
    let duration = r#"{"type":"fixed","name":"D","size":12,"logicalType":"duration"}"#;
    assert_stays(duration, &[r#"{"months":1,"days":2,"milliseconds":3}"#]);
    assert_refuses(duration, &[r#"{"months":1}"#, r#""abcdefghijkl""#]);
}

#[test]
fn a_branch_is_named_only_where_its_value_would_be_taken_for_another() {
    assert_reads(r#"["null","string"]"#, r#"{"string":"a"}"#, r#""a""#);
    let numbers = r#"["float","double","int","long"]"#;
    assert_stays(
        numbers,
        &[
            "1",
            r#"{"long":1}"#,
            "4294967296",
            "1.5",
            r#"{"float":1.5}"#,
        ],
    );
    assert_stays(r#"["bytes","string"]"#, &[r#""a""#, r#"{"bytes":"a"}"#]);
    let map = r#"["string",{"type":"map","values":"string"}]"#;
    assert_stays(
        map,
        &[
            r#"{"a":"b"}"#,
            r#"{"map":{"string":"b"}}"#,
            r#"{"map":"b"}"#,
        ],
    );
    let [a, b] = ["x.A", "x.B"].map(|name| record(name, r#"{"name":"id","type":"int"}"#));
    let c = record("x.C", r#"{"name":"other","type":"int"}"#);
    let values = [r#"{"id":1}"#, r#"{"x.B":{"id":1}}"#, r#"{"other":1}"#];
    assert_stays(&format!("[{a},{b},{c}]"), &values);
}

#[test]
fn a_missing_field_takes_its_default_and_an_unknown_one_is_refused() {
    let schema = record(
        "R",
        r#"{"name":"a","type":"int"},{"name":"b","type":["string","null"]},
        {"name":"c","default":"\u00ff","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":1}}"#,
    );
    assert_reads(&schema, r#" {"a": 1} "#, r#"{"a":1,"b":null,"c":"-0.1"}"#);
    assert_says(encode(&schema, "{}"), "missing, and has no default, at /a");
    assert_says(encode(&schema, r#"{"a":1,"z":1}"#), "no field \"z\"");
    assert_says(encode(&schema, r#"{"a":1,"a":2}"#), "twice");
    assert_says(encode(&schema, r#"{"a":1,"b":2}"#), "at /b");
}

#[test]
fn a_default_that_does_not_fit_spoils_only_what_needs_it() {
    let schema = record("R", r#"{"name":"a","type":"string","default":null}"#);
    assert_stays(&schema, &[r#"{"a":"x"}"#]);
    assert_says(encode(&schema, "{}"), "default is wrong");
}

#[test]
fn a_schema_sees_every_type_that_its_references_define() {
    let inner = r#"{"name":"size","type":{"type":"enum","name":"Size","symbols":["S"]}}"#;
    let item = record("shop.Item", inner);
    let line = record("shop.Line", r#"{"name":"size","type":"Size"}"#);
    let tree = Tree::parse([&*item, &*line, r#"["shop.Line","shop.Size"]"#]).unwrap();
    assert_eq!(to_json::decode(&tree, &[0, 0]).unwrap(), r#"{"size":"S"}"#);
    assert!(Tree::parse([&*line]).is_err());
}

#[test]
fn fields_are_matched_by_name_and_alias_and_filled_from_defaults() {
    let writer = record(
        "old.R",
        r#"{"name":"gone","type":{"type":"array","items":"string"}},
        {"name":"a","type":"int"},{"name":"b","type":"string"}"#,
    );
    let reader = record(
        "new.R",
        r#"{"name":"renamed","aliases":["b"],"type":["null","bytes"]},
        {"name":"new","type":["null","int"],"default":7},{"name":"a","type":"double"}"#,
    );
    let read = resolve(&writer, &reader, r#"{"gone":["x"],"a":1,"b":"y"}"#);
    assert_eq!(read.unwrap(), r#"{"renamed":"y","new":7,"a":1.0}"#);
    assert_says(
        resolve(&reader, &writer, r#"{"a":1}"#),
        "lacks the field gone",
    );
    let other = writer.replace("old.R", "old.Other");
    assert_says(
        resolve(&reader, &other, r#"{"a":1}"#),
        "cannot be read as old.Other",
    );
}

#[test]
fn a_union_of_like_records_keeps_which_was_written() {
    let [a, b] = ["A", "B"].map(|name| record(name, r#"{"name":"id","type":"int"}"#));
    let (writer, reader) = (format!("[{a},{b}]"), format!("[{b},{a}]"));
    assert_eq!(
        resolve(&writer, &reader, r#"{"id":1}"#).unwrap(),
        r#"{"A":{"id":1}}"#
    );
    let numbers = r#"["double","long"]"#;
    assert_eq!(
        resolve(r#""long""#, numbers, "9007199254740993").unwrap(),
        "9007199254740993"
    );
}

#[test]
fn only_the_branch_or_symbol_that_the_reader_lacks_fails() {
    let (nullable, string) = (r#"["null","string"]"#, r#""string""#);
    assert_eq!(resolve(nullable, string, r#""a""#).unwrap(), r#""a""#);
    assert!(resolve(nullable, string, "null").is_err());
    let writer = r#"{"type":"enum","name":"E","symbols":["A","B"]}"#;
    let reader = r#"{"type":"enum","name":"E","symbols":["OTHER","B"]}"#;
    assert_eq!(resolve(writer, reader, r#""B""#).unwrap(), r#""B""#);
    assert_says(resolve(writer, reader, r#""A""#), "lacks the symbol A");
    let lenient = reader.replace("]}", r#"],"default":"OTHER"}"#);
    assert_eq!(resolve(writer, &lenient, r#""A""#).unwrap(), r#""OTHER""#);
    assert!(
        Resolution::new(&tree(writer), &tree(&lenient))
            .loss()
            .is_some()
    );
}

#[test]
fn a_changed_unit_or_scale_is_not_read_as_the_same_number() {
    let [millis, micros] = ["timestamp-millis", "timestamp-micros"].map(|it| logical("long", it));
    assert!(resolve(&millis, &micros, "1").is_err());
    assert_eq!(resolve(&millis, r#""long""#, "1").unwrap(), "1");
    let cents = r#"{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}"#;
    assert!(resolve(cents, &cents.replace('2', "3"), "1").is_err());
}

#[test]
fn a_schema_reads_its_own_data_without_a_copy() {
    let resolution = Resolution::new(&tree(ORDER), &tree(ORDER));
    assert!(!resolution.changes_bytes() && resolution.loss().is_none());
}

#[test]
fn layout_and_documentation_do_not_make_another_schema_but_a_default_does() {
    let is_order = |schema: String| super::same::is_same(&tree(ORDER), &tree(&schema));
    assert!(is_order(ORDER.replace(
        r#""shop.Order""#,
        r#""Order", "namespace": "shop", "doc": "d""#
    )));
    assert!(!is_order(ORDER.replace(r#""id","#, r#""id","default":0,"#)));
    assert!(!is_order(ORDER.replace("micros", "millis")));
    assert!(!is_order(
        ORDER.replace(r#""items":"string""#, r#""items":"bytes""#)
    ));
}

#[test]
fn a_huge_claim_is_refused() {
    let (mut huge, empty) = (Vec::new(), record("Empty", ""));
    put_long(&mut huge, i64::MAX);
    huge.push(0);
    let nothing = r#"{"type":"fixed","name":"F","size":0}"#;
    for items in [r#""null""#, r#""long""#, &empty, nothing] {
        assert!(decode(&format!(r#"{{"type":"array","items":{items}}}"#), &huge).is_err());
        assert!(decode(&format!(r#"{{"type":"map","values":{items}}}"#), &huge).is_err());
    }
    assert_says(decode(r#""string""#, &huge), "ends too early");
    let nulls = r#"{"type":"array","items":"null"}"#;
    assert_says(decode(nulls, &[0x7e; 10_000]), "take no bytes");
    assert_eq!(decode(nulls, &[3, 0, 2, 0]).unwrap(), "[null,null,null]");
}

#[test]
fn a_schema_that_doubles_at_each_level_is_refused() {
    let mut schemas = vec![record("R0", "")];
    schemas.extend((0..60).map(|n| {
        let field = |name| format!(r#"{{"name":"{name}","type":"R{n}","default":{{}}}}"#);
        record(&format!("R{}", n + 1), &[field("a"), field("b")].join(","))
    }));
    let tree = Tree::parse(schemas.iter().map(String::as_str)).unwrap();
    assert_says(scan::check(&tree, &[]), "take no bytes");
}

#[test]
fn nesting_ends_at_the_limit() {
    let datum = |depth: usize| [vec![2; depth - 1], vec![0]].concat();
    let deepest = decode(LIST, &datum(100)).unwrap();
    assert_eq!(encode(LIST, &deepest).unwrap(), datum(100));
    assert_says(decode(LIST, &datum(101)), "100 levels");
    assert_says(decode(LIST, &datum(1_000_000)), "100 levels");
    assert_says(
        encode(LIST, &format!(r#"{{"next":{deepest}}}"#)),
        "100 levels",
    );
    let endless = record("R", r#"{"name":"r","type":"R","default":{}}"#);
    assert_says(decode(&endless, &[]), "100 levels");
    assert_refuses(&endless, &["{}"]);
}

#[test]
fn schemas_that_other_clients_write_with_are_taken() {
    let schema = r#"{"type":"record","name":"Value","namespace":"db-1.2024","doc":null,
        "aliases":["old-value"],"fields":[
        {"name":"größe","aliases":["why"],"type":
            {"type":"enum","name":"E","symbols":["a-b","Ä"],"default":null}},
        {"name":"why","type":{"type":"error","name":"Why","namespace":"","fields":[]}},
        {"name":"again","type":[{"type":"record","name":"Other","fields":[]},"Why"]},
        {"name":"odd","type":{"type":"bytes","logicalType":"decimal","precision":1,"scale":2}}]}"#;
    assert_eq!(tree(schema).name(), Some("db-1.2024.Value"));
    assert_stays(
        schema,
        &[r#"{"größe":"Ä","why":{},"again":{"Why":{}},"odd":"x"}"#],
    );
}

#[test]
fn a_schema_that_is_incomplete_or_ambiguous_is_refused() {
    let field = r#"{"name":"a","type":"int"}"#;
    for (schema, words) in [
        (
            &*record("R", &[field, field].join(",")),
            "field a appears twice",
        ),
        (
            &record("R", r#"{"name":"a","type":"S"}"#),
            "S is not defined, at /R/a",
        ),
        (&record("R", r#"{"name":"a"}"#), "a type is missing"),
        (r#"{"type":"record","fields":[]}"#, "a name is missing"),
        (r#"{"type":"record","name":"R"}"#, r#""fields" is missing"#),
        (r#"{"type":"array"}"#, "a type is missing"),
        (
            r#"{"type":"fixed","name":"F","size":-1}"#,
            "size of a fixed",
        ),
        (
            r#"{"type":"enum","name":"E","symbols":["A","A"]}"#,
            "symbol A appears twice",
        ),
        (r#"["int",{"type":"int"}]"#, "branch int appears twice"),
        (r#"["int",["null"]]"#, "directly within a union"),
    ] {
        assert_says(Tree::parse([schema]), words);
    }
}

#[test]
fn nested_unions_of_like_records_do_not_take_exponential_time() {
    let b = record("B", r#"{"name":"next","type":["A","B"]}"#);
    let a = record("A", &format!(r#"{{"name":"next","type":["A",{b}]}}"#));
    let json = format!(
        r#"{}"{}"{}"#,
        r#"{"next":"#.repeat(60),
        " ".repeat(500),
        "}".repeat(60)
    );
    assert_says(encode(&a, &json), "too long to work out");
}

fn order() -> impl Strategy<Value = serde_json::Value> {
    let note = prop_oneof![
        Just(json!(null)),
        ".{0,4}".prop_map(|it| json!(it)),
        any::<i32>().prop_map(|it| json!({"long": it})),
        "[\0-ÿ]{0,4}".prop_map(|it| json!({"bytes": it})),
        (-1e9..1e9_f32).prop_map(|it| json!({"float": it})),
        (-1e300..1e300).prop_map(|it| json!(it)),
    ];
    let tags = prop::collection::btree_map(".{0,2}", prop::collection::vec(".?", 0..3), 0..3);
    let at = (any::<i64>(), 0..40).prop_map(|(at, shift)| at >> shift);
    let one = (any::<i64>(), any::<bool>(), note, tags, "S|L", at).prop_map(
        |(id, paid, note, tags, size, at)| {
            json!({"id": id, "paid": paid, "note": note, "tags": tags, "size": size, "at": at})
        },
    );
    prop::collection::vec(one, 1..3).prop_map(|orders| {
        orders.into_iter().fold(json!(null), |parent, mut order| {
            order["parent"] = parent;
            order
        })
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn json_loses_nothing_and_no_cut_or_extended_datum_passes(order in order()) {
        let (tree, mut datum, mut again) = (tree(ORDER), Vec::new(), Vec::new());
        from_json::encode(&tree, &order.to_string(), &mut datum).unwrap();
        from_json::encode(&tree, &to_json::decode(&tree, &datum).unwrap(), &mut again).unwrap();
        prop_assert_eq!(&again, &datum);

        let (schema, mut rest) = (Schema::parse_str(ORDER).unwrap(), &datum[..]);
        let reader = GenericDatumReader::builder(&schema).build().unwrap();
        prop_assert!(reader.read_value(&mut rest).is_ok() && rest.is_empty());

        for size in 0..datum.len() {
            prop_assert!(scan::check(&tree, &datum[..size]).is_err());
        }
        datum.push(0);
        prop_assert!(scan::check(&tree, &datum).is_err());
    }

    #[test]
    fn a_damaged_datum_is_refused_or_gives_json(
        order in order(),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..3),
    ) {
        let mut datum = encode(ORDER, &order.to_string()).unwrap();
        for (at, byte) in damage {
            *at.get_mut(&mut datum) = byte;
        }
        if let Ok(json) = decode(ORDER, &datum) {
            prop_assert!(serde_json::from_str::<serde_json::Value>(&json).is_ok());
        }
    }
}
