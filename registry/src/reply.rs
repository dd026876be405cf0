//! The JSON of the registry's API. Members that are unknown, null or left out are all allowed for.

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use steady_kafka_client::internal::printable;
use steady_kafka_client::{Error, ErrorKind, Result};

use crate::schema::{Compatibility, Guid, RegisteredSchema, Rules, Schema, SchemaType};
use crate::subject;

pub(crate) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|why| malformed(&why.to_string()))
}

fn malformed(why: &str) -> Error {
    let why = printable(why);
    let message = format!("the schema registry's reply is not what its API gives: {why}");
    Error::new(ErrorKind::Protocol, message)
}

/// The body of a request that holds a schema.
pub(crate) fn body_for(schema: &Schema) -> Bytes {
    let mut body = json!({ "schema": schema.text() });
    // Registries that know only Avro refuse the other members.
    if schema.schema_type() != SchemaType::Avro {
        body["schemaType"] = schema.schema_type().as_str().into();
    }
    if !schema.references.is_empty() {
        body["references"] = (schema.references.iter())
            .map(|it| json!({ "name": it.name, "subject": it.subject, "version": it.version }))
            .collect();
    }
    body.to_string().into()
}

/// The reply to a registration.
#[derive(Deserialize)]
pub(crate) struct Registration {
    pub id: u32,
}

#[derive(Deserialize)]
pub(crate) struct CompatibilityReply {
    is_compatible: bool,
    messages: Option<Vec<String>>,
}

impl From<CompatibilityReply> for Compatibility {
    fn from(reply: CompatibilityReply) -> Self {
        Self {
            is_compatible: reply.is_compatible,
            reasons: Vec::from_iter(reply.messages.iter().flatten().map(|it| printable(it))),
        }
    }
}

/// A schema, with as much about it as the request and the registry's release give.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SchemaReply {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<ReferenceReply>>,
    rule_set: Option<RuleSet>,
    subject: Option<String>,
    version: Option<i32>,
    id: Option<i32>,
    guid: Option<String>,
}

#[derive(Deserialize)]
struct ReferenceReply {
    name: String,
    subject: String,
    version: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RuleSet {
    domain_rules: Option<Vec<Rule>>,
    encoding_rules: Option<Vec<Rule>>,
}

#[derive(Deserialize)]
struct Rule {
    mode: Option<String>,
    disabled: Option<bool>,
}

impl SchemaReply {
    pub fn guid(&self) -> Option<Guid> {
        self.guid.as_ref()?.parse().ok()
    }

    /// `usual_type` stands for a type that the reply leaves out. `asked` is the subject in the
    /// request, in whose context the references are unless the reply names another.
    pub fn schema(&self, usual_type: SchemaType, asked: &str) -> Result<Schema> {
        let known = [SchemaType::Avro, SchemaType::Protobuf, SchemaType::Json];
        let schema_type = match self.schema_type.as_deref() {
            None | Some("") => usual_type,
            Some(name) => (known.into_iter().find(|it| it.as_str() == name)).ok_or_else(|| {
                let message = format!(
                    "schemas of the type {:?} are not supported",
                    printable(name)
                );
                Error::new(ErrorKind::Unsupported, message)
            })?,
        };
        let home = self.subject.as_deref().and_then(subject::prefix_of);
        let context = home.or(subject::prefix_of(asked)).unwrap_or_default();
        let mut schema = Schema::new(schema_type, &self.schema);
        for it in self.references.iter().flatten() {
            schema = schema.reference(
                &it.name,
                subject::qualified(context, &it.subject),
                it.version,
            );
        }
        schema.rules = self
            .rule_set
            .as_ref()
            .map(RuleSet::effects)
            .unwrap_or_default();
        Ok(schema)
    }

    pub fn registered(&self, usual_type: SchemaType, asked: &str) -> Result<RegisteredSchema> {
        let number = |given: Option<i32>| u32::try_from(given?).ok();
        let (id, version) = (number(self.id).zip(number(self.version)))
            .ok_or_else(|| malformed("it lacks an id or a version"))?;
        Ok(RegisteredSchema {
            subject: asked.into(),
            version,
            id,
            guid: self.guid(),
            schema: self.schema(usual_type, asked)?,
        })
    }
}

impl RuleSet {
    fn effects(&self) -> Rules {
        let any_on_write = |rules: &Option<Vec<Rule>>| {
            (rules.iter().flatten())
                .any(|rule| rule.disabled != Some(true) && rule.mode.as_deref() != Some("READ"))
        };
        let on_bytes = any_on_write(&self.encoding_rules);
        let on_write = on_bytes || any_on_write(&self.domain_rules);
        Rules { on_write, on_bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schema(reply: &str) -> Result<Schema> {
        parse::<SchemaReply>(reply.as_bytes())?.schema(SchemaType::Avro, "orders-value")
    }

    #[test]
    fn a_reply_may_leave_out_or_null_all_but_the_text() {
        let nulls = r#"{"schema":"a","schemaType":null,"references":null,"ruleSet":null,"new":1}"#;
        for reply in [r#"{"schema":"a"}"#, nulls] {
            assert_eq!(schema(reply).unwrap(), Schema::avro("a"));
        }
        assert_eq!(schema("{}").unwrap_err().kind(), ErrorKind::Protocol);
        let other = schema(r#"{"schema":"a","schemaType":"XSD"}"#);
        assert_eq!(other.unwrap_err().kind(), ErrorKind::Unsupported);
    }

    #[test]
    fn a_reference_is_in_the_context_of_the_schema_that_has_it() {
        let reply = r#"{"schema":"a","subject":":.eu:a","references":[{"name":"B","subject":"b","version":2}]}"#;
        assert_eq!(
            schema(reply).unwrap(),
            Schema::avro("a").reference("B", ":.eu:b", 2)
        );
    }

    #[test]
    fn only_rules_that_act_on_writing_count() {
        let rules = |set: &str| {
            let rules = schema(&format!(r#"{{"schema":"a","ruleSet":{set}}}"#))
                .unwrap()
                .rules;
            (rules.on_write, rules.on_bytes)
        };
        let idle = r#"{"domainRules":[{"mode":"READ"},{"mode":"WRITE","disabled":true}]}"#;
        assert_eq!(rules(idle), (false, false));
        assert_eq!(
            rules(r#"{"domainRules":[{"mode":"WRITEREAD"}]}"#),
            (true, false)
        );
        assert_eq!(
            rules(r#"{"encodingRules":[{"mode":"WRITEREAD"}]}"#),
            (true, true)
        );
    }
}
