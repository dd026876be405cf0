//! Replies, and rows of two schemas and a value as JSON. They are small, so that most mutations count.

pub(super) const REPLIES: [&str; 3] = [
    r#"{"schema":"\"int\"","subject":":.c:s","version":1,"id":2,"references":[{"name":"a","subject":"b","version":3}]}"#,
    r#"{"schema":"{}","schemaType":"JSON","ruleSet":{"domainRules":[{"mode":"READ","disabled":false}],"encodingRules":[{}]}}"#,
    r#"{"is_compatible":false,"messages":["a"]}"#,
];

/// The first schema may reference the second.
pub(super) const AVRO: &[[&str; 3]] = &[
    [
        r#"{"type":"record","name":"n.R","fields":[{"name":"a","type":"int"},{"name":"b","type":["null","R"],"default":null},{"name":"c","type":"E"}]}"#,
        r#"{"type":"enum","name":"E","namespace":"n","symbols":["X","Y"],"default":"X"}"#,
        r#"{"a":1,"b":{"a":-2,"c":"X"},"c":"Y"}"#,
    ],
    [
        r#"{"type":"array","items":["boolean","long","float","double","string","bytes",{"type":"map","values":"int"}]}"#,
        "",
        r#"[true,7,{"float":0.5},1e9,"é",{"bytes":"\u00ff"},{"k":1}]"#,
    ],
    [
        r#"{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}"#,
        "",
        r#""-12.50""#,
    ],
    [
        r#"{"type":"fixed","name":"F","size":4,"logicalType":"decimal","precision":9}"#,
        "",
        "12",
    ],
    [
        r#"{"type":"bytes","logicalType":"big-decimal"}"#,
        "",
        r#""1.25""#,
    ],
    [
        r#"{"type":"int","logicalType":"date"}"#,
        "",
        r#""2024-02-29""#,
    ],
    [
        r#"{"type":"long","logicalType":"time-micros"}"#,
        "",
        r#""13:45:00.25""#,
    ],
    [
        r#"{"type":"long","logicalType":"timestamp-millis"}"#,
        "",
        r#""2024-02-29T13:45:00Z""#,
    ],
    [
        r#"{"type":"long","logicalType":"local-timestamp-nanos"}"#,
        "",
        r#""2024-02-29T13:45:00""#,
    ],
    [
        r#"{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}"#,
        "",
        r#""00112233-4455-6677-8899-aabbccddeeff""#,
    ],
    [
        r#"{"type":"fixed","name":"D","size":12,"logicalType":"duration"}"#,
        "",
        r#"{"months":1,"days":2,"milliseconds":3}"#,
    ],
];

/// The first schema may reference the second.
pub(super) const PROTOBUF: &[[&str; 3]] = &[
    [
        r#"syntax="proto3";package p;import "import";message M{sint32 a=1;repeated double b=2;map<string,M> c=3;oneof o{bytes d=4;E e=5;}}"#,
        r#"syntax="proto3";package p;enum E{X=0;Y=1;}"#,
        r#"{"a":-1,"b":[0.5],"c":{"k":{"d":"/w=="}},"e":"Y"}"#,
    ],
    [
        r#"message M{required fixed64 a=1;optional group G=2{optional string s=3[default="x"];}extensions 9 to 10;extend M{optional bool b=9;}}"#,
        "",
        r#"{"a":"7","g":{"s":"é"}}"#,
    ],
    [
        r#"syntax="proto3";import "google/protobuf/timestamp.proto";import "google/protobuf/struct.proto";message M{google.protobuf.Timestamp t=1;google.protobuf.Value v=2;}"#,
        "",
        r#"{"t":"2024-02-29T13:45:00Z","v":{"a":[1,null]}}"#,
    ],
    [
        r#"syntax="proto3";import "google/protobuf/any.proto";import "google/protobuf/duration.proto";message M{google.protobuf.Any a=1;google.protobuf.Duration d=2;}"#,
        "",
        r#"{"a":{"@type":"type.googleapis.com/M","d":"1.5s"}}"#,
    ],
    // The descriptor of `message M { optional int32 a = 1; }`.
    ["Ig4KAU0SCQoBYRgBIAEoBQ==", "", r#"{"a":1}"#],
];

/// The first schema may reference the second.
pub(super) const JSON_SCHEMA: &[[&str; 3]] = &[
    [
        r##"{"type":"object","required":["a"],"properties":{"a":{"$ref":"import"},"b":{"items":{"$ref":"#"}}},"additionalProperties":false}"##,
        r#"{"anyOf":[{"type":"integer","minimum":0,"multipleOf":2},{"enum":[null,"x"]}]}"#,
        r#"{"a": 4, "b": [{"a": "x"}]}"#,
    ],
    [
        r##"{"$schema":"https://json-schema.org/draft/2020-12/schema","$defs":{"s":{"pattern":"^\\w[a-z-.]+$","maxLength":9}},"prefixItems":[{"$ref":"#/$defs/s"}],"unevaluatedItems":{"not":{"const":1}},"uniqueItems":true}"##,
        "",
        r#"["ab", 2.50]"#,
    ],
];

/// A writer's schema and a reader's.
pub(super) const RESOLUTIONS: [[&str; 3]; 3] = [
    [
        r#"{"type":"record","name":"R","fields":[{"name":"a","type":"int"},{"name":"b","type":"string"},{"name":"c","type":["null","R"]}]}"#,
        r#"{"type":"record","name":"S","aliases":["R"],"fields":[{"name":"c","type":["S","null"]},{"name":"d","aliases":["a"],"type":"double"},{"name":"e","type":{"type":"array","items":"long"},"default":[1]}]}"#,
        r#"{"a":1,"b":"x","c":{"a":2,"b":"","c":null}}"#,
    ],
    [
        r#"{"type":"map","values":{"type":"enum","name":"E","symbols":["X","Y"]}}"#,
        r#"{"type":"map","values":["null",{"type":"enum","name":"E","symbols":["Z","X"],"default":"Z"}]}"#,
        r#"{"a":"X","b":"Y"}"#,
    ],
    [
        r#"{"type":"array","items":["long","float","bytes",{"type":"fixed","name":"F","size":1}]}"#,
        r#"{"type":"array","items":["string","double",{"type":"fixed","name":"F","size":1}]}"#,
        r#"[1,{"float":2},{"bytes":"a"},{"F":"b"}]"#,
    ],
];
