//! The paths of Confluent's API that clients and serializers use.

use hyper::{Method, Uri};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::store::{Content, Refusal, Store};

pub(super) fn answer(
    store: &mut Store,
    method: &Method,
    uri: &Uri,
    body: &[u8],
) -> Result<Value, Refusal> {
    let segments = Vec::from_iter(uri.path().split('/').skip(1).map(decoded));
    let segments = Vec::from_iter(segments.iter().map(String::as_str));
    let parameter = |name: &str| {
        let mut pairs = uri
            .query()?
            .split('&')
            .filter_map(|pair| pair.split_once('='));
        pairs.find_map(|(key, value)| (key == name).then(|| decoded(value)))
    };
    let content = || {
        let parsed = serde_json::from_slice::<Content>(body);
        parsed.map_err(|why| Refusal::new(42201, format!("the request holds no schema: {why}")))
    };
    Ok(match (method.as_str(), &segments[..]) {
        ("GET", ["schemas", "types"]) => json!(["AVRO", "JSON", "PROTOBUF"]),
        ("GET", ["schemas", "ids", id]) => {
            json!(store.by_id(id, &parameter("subject").unwrap_or_default())?)
        }
        ("GET", ["schemas", "guids", guid]) => json!(store.by_guid(guid)?),
        ("GET", ["subjects"]) => {
            let (mut subjects, prefix) = (store.subjects(), parameter("subjectPrefix"));
            subjects.retain(|subject| subject.starts_with(prefix.as_deref().unwrap_or_default()));
            json!(subjects)
        }
        ("POST", ["subjects", subject]) => json!(store.lookup(subject, content()?)?),
        ("GET", ["subjects", subject, "versions"]) => {
            (1..=store.versions(subject)?.len()).collect()
        }
        ("POST", ["subjects", subject, "versions"]) => {
            store.register(subject, content()?)?;
            json!(store.lookup(subject, content()?)?)
        }
        ("GET", ["subjects", subject, "versions", version]) => {
            json!(store.version(subject, version)?)
        }
        ("POST", ["compatibility", "subjects", subject, "versions", version]) => {
            store.version(subject, version)?;
            json!({ "is_compatible": store.is_compatible(subject, content()?) })
        }
        _ => return Err(Refusal::new(404, "the embedded registry has no such path")),
    })
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
