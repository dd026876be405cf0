//! The registry's schemas and subjects. A subject's name starts with `:.name:` if it is in a context.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};
use steady_kafka_registry::{Guid, Schema, SchemaType};

/// A schema, as the API's requests and replies have it.
#[derive(Clone, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Content {
    schema: String,
    /// `None` for Avro.
    #[serde(skip_serializing_if = "Option::is_none")]
    schema_type: Option<String>,
    /// `None` if there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    references: Option<Vec<Reference>>,
}

#[derive(Clone, PartialEq, Hash, Serialize, Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: u32,
}

impl From<&Schema> for Content {
    fn from(schema: &Schema) -> Self {
        let references = schema.references().iter().map(|it| Reference {
            name: it.name().into(),
            subject: it.subject().into(),
            version: it.version(),
        });
        Self {
            schema: schema.text().into(),
            schema_type: Some(schema.schema_type().as_str().into()),
            references: Some(references.collect()),
        }
    }
}

impl Content {
    fn normalised(mut self) -> Self {
        self.schema_type
            .take_if(|name| name == SchemaType::Avro.as_str());
        self.references.take_if(|references| references.is_empty());
        self
    }

    fn guid(&self) -> String {
        let half = |seed: u8| {
            let mut hasher = DefaultHasher::new();
            (seed, self).hash(&mut hasher);
            u128::from(hasher.finish())
        };
        Guid::from_bytes((half(0) << 64 | half(1)).to_be_bytes()).to_string()
    }
}

/// One version of a subject, as the API's replies have it.
#[derive(Clone, Serialize)]
pub(super) struct Version {
    subject: String,
    version: u32,
    id: u32,
    guid: String,
    #[serde(flatten)]
    content: Content,
}

/// The body of a reply that is no success.
#[derive(Serialize)]
pub(super) struct Refusal {
    /// An HTTP status, or one with two more digits.
    pub error_code: u32,
    pub message: String,
}

impl Refusal {
    pub fn new(error_code: u32, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            error_code,
            message,
        }
    }

    fn no_schema() -> Self {
        Self::new(40403, "there is no such schema")
    }
}

#[derive(Default)]
pub(super) struct Store {
    subjects: BTreeMap<String, Vec<Version>>,
    unchangeable: BTreeSet<String>,
}

impl Store {
    pub fn subjects(&self) -> Vec<String> {
        self.subjects.keys().cloned().collect()
    }

    pub fn refuse_changes(&mut self, subject: &str) {
        self.unchangeable.insert(subject.into());
    }

    pub fn versions(&self, subject: &str) -> Result<&[Version], Refusal> {
        let missing = || Refusal::new(40401, format!("there is no subject {subject:?}"));
        Ok(self.subjects.get(subject).ok_or_else(missing)?)
    }

    /// `version` is a number or `latest`.
    pub fn version(&self, subject: &str, version: &str) -> Result<&Version, Refusal> {
        let versions = self.versions(subject)?;
        let found = match version {
            "latest" | "-1" => versions.last(),
            number => versions.iter().find(|it| it.version.to_string() == number),
        };
        found.ok_or_else(|| Refusal::new(40402, format!("{subject:?} has no such version")))
    }

    /// The schema with this id, in the context of `subject`.
    pub fn by_id(&self, id: &str, subject: &str) -> Result<&Version, Refusal> {
        let mut candidates = self.in_context_of(subject);
        (candidates.find(|it| it.id.to_string() == id)).ok_or_else(Refusal::no_schema)
    }

    pub fn by_guid(&self, guid: &str) -> Result<&Version, Refusal> {
        let mut all = self.subjects.values().flatten();
        (all.find(|it| it.guid == guid)).ok_or_else(Refusal::no_schema)
    }

    pub fn lookup(&self, subject: &str, content: Content) -> Result<&Version, Refusal> {
        let (content, mut versions) = (content.normalised(), self.versions(subject)?.iter());
        (versions.find(|it| it.content == content)).ok_or_else(Refusal::no_schema)
    }

    pub fn is_compatible(&self, subject: &str, content: Content) -> bool {
        !self.unchangeable.contains(subject) || self.lookup(subject, content).is_ok()
    }

    pub fn register(&mut self, subject: &str, content: Content) -> Result<u32, Refusal> {
        let content = content.normalised();
        if let Ok(existing) = self.lookup(subject, content.clone()) {
            return Ok(existing.id);
        }
        self.validate(subject, &content)?;
        let same = self.in_context_of(subject).find(|it| it.content == content);
        let highest = self.in_context_of(subject).map(|it| it.id).max();
        let id = same.map_or(highest.unwrap_or(0) + 1, |same| same.id);
        let versions = self.subjects.entry(subject.into()).or_default();
        versions.push(Version {
            subject: subject.into(),
            version: versions.len() as u32 + 1,
            id,
            guid: content.guid(),
            content,
        });
        Ok(id)
    }

    fn validate(&self, subject: &str, content: &Content) -> Result<(), Refusal> {
        let invalid = |why: String| Refusal::new(42201, format!("the schema is not valid: {why}"));
        match content.schema_type.as_deref() {
            Some("PROTOBUF") => {}
            None | Some("JSON") => {
                let parsed = serde_json::from_str::<serde::de::IgnoredAny>(&content.schema);
                parsed.map_err(|why| invalid(why.to_string()))?;
            }
            Some(other) => return Err(invalid(format!("there is no type {other:?}"))),
        }
        for reference in content.references.iter().flatten() {
            let target = match context_of(&reference.subject) {
                "" => [context_of(subject), &reference.subject].concat(),
                _ => reference.subject.clone(),
            };
            let found = self.version(&target, &reference.version.to_string());
            found.map_err(|refusal| invalid(refusal.message))?;
        }
        match self.unchangeable.contains(subject) {
            true => Err(Refusal::new(
                409,
                "the schema is incompatible with an earlier one",
            )),
            false => Ok(()),
        }
    }

    fn in_context_of(&self, subject: &str) -> impl Iterator<Item = &Version> {
        let all = self.subjects.values().flatten();
        all.filter(move |it| context_of(&it.subject) == context_of(subject))
    }
}

/// The `:.name:` that `subject` starts with, or nothing.
fn context_of(subject: &str) -> &str {
    let end = subject.strip_prefix(":.").and_then(|rest| rest.find(':'));
    &subject[..end.map_or(0, |end| end + 3)]
}
