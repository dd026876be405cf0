//! A compiled JSON Schema. Its `$ref`s lead to its references in the registry, and nowhere else.

use std::error::Error;

use jsonschema::json::JsonText;
use jsonschema::{Draft, Retrieve, Uri};
use serde_json::Value;
use steady_kafka_client::Result;
use steady_kafka_client::codec::invalid;

use super::{patterns, stack};
use crate::format::uncompilable;
use crate::references::Resolved;
use crate::schema::Schema;

pub struct Validator {
    compiled: jsonschema::Validator<JsonText>,
    /// See [`stack::steps`].
    steps: usize,
}

impl Validator {
    pub(super) fn new(resolved: &Resolved) -> Result<Self> {
        let imports = resolved.imports.iter();
        let imports = imports.map(|(name, import)| Ok((name.clone(), parse(import)?)));
        let (imports, schema) = (
            Imports(imports.collect::<Result<_>>()?),
            parse(&resolved.schema)?,
        );
        let all = imports.0.iter().map(|(_, import)| import).chain([&schema]);
        let steps = all.map(stack::steps).sum();
        let options = jsonschema::options_for::<JsonText>()
            // Confluent's registry takes a schema that names no draft for draft 7.
            .with_draft(Draft::Draft7.detect(&schema))
            // The drafts make `format` optional to check, and writers disagree on what each allows.
            .should_validate_formats(false)
            // This takes the place of the crate's own, which another dependency's features could
            // give the means to read files and URLs.
            .with_retriever(imports);
        let compiled = options.build(&schema).map_err(uncompilable)?;
        Ok(Self { compiled, steps })
    }

    #[inline]
    pub(super) fn check(&self, json: &[u8]) -> Result<()> {
        stack::with_room(self.steps, json, || self.validate(json))
    }

    fn validate(&self, json: &[u8]) -> Result<()> {
        let document = JsonText::parse(json)
            .map_err(|error| invalid(format_args!("it is not JSON: {error}")))?;
        if self.compiled.is_valid(document.root()) {
            return Ok(());
        }
        self.compiled.validate(document.root()).map_err(|error| {
            // Masked, it does not quote the record.
            let what = error.masked_with("the value");
            match error.instance_path().as_str() {
                "" => invalid(what),
                path => invalid(format_args!("{what}, at {path}")),
            }
        })
    }
}

/// The schema's `title`, which Confluent's serializers take for the name of the record.
pub(super) fn title(schema: &Resolved) -> Result<Option<String>> {
    Ok(parse(&schema.schema)?["title"].as_str().map(String::from))
}

/// Whether the two differ only in their layout.
pub(super) fn is_same(ours: &Resolved, theirs: &Resolved) -> bool {
    let values = |resolved: &Resolved| {
        let imports = resolved.imports.iter();
        let imports = imports.map(|(name, import)| Some((name.clone(), parse(import).ok()?)));
        let imports: serde_json::Map<_, _> = imports.collect::<Option<_>>()?;
        Some((parse(&resolved.schema).ok()?, imports))
    };
    values(ours).is_some_and(|ours| Some(ours) == values(theirs))
}

/// Leaves out a `$schema` that names no draft, as its meta-schema would have to be fetched.
fn parse(schema: &Schema) -> Result<Value> {
    let mut schema: Value = serde_json::from_str(schema.text()).map_err(uncompilable)?;
    if Draft::Draft7.detect(&schema) == Draft::Unknown
        && let Some(members) = schema.as_object_mut()
    {
        members.remove("$schema");
    }
    if has_bad_multiple(&schema) {
        return Err(uncompilable("multipleOf must be greater than 0"));
    }
    patterns::mend(&mut schema);
    Ok(schema)
}

/// Whether a `multipleOf` is zero or negative. jsonschema refuses that only where the root's
/// meta-schema applies. Elsewhere, as in a referenced schema, its arithmetic overflows on a record.
fn has_bad_multiple(schema: &Value) -> bool {
    let is_in = |(keyword, value): (&String, &Value)| match (keyword.as_str(), value) {
        ("multipleOf", Value::Number(number)) => number.as_f64() <= Some(0.0),
        // These hold data.
        ("const" | "enum" | "default" | "examples", _) => false,
        // These hold schemas by name, and a name may look like a keyword.
        (
            "properties" | "patternProperties" | "dependencies" | "dependentSchemas"
            | "definitions" | "$defs",
            Value::Object(named),
        ) => named.values().any(has_bad_multiple),
        _ => has_bad_multiple(value),
    };
    match schema {
        Value::Array(items) => items.iter().any(has_bad_multiple),
        Value::Object(members) => members.iter().any(is_in),
        _ => false,
    }
}

/// By the name of the reference, which is the text of a `$ref`.
struct Imports(Vec<(String, Value)>);

impl Retrieve for Imports {
    /// `uri` is absolute, so it ends with the name of a relative reference.
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn Error + Send + Sync>> {
        let found = self.0.iter().filter_map(|(name, schema)| {
            let name = name.split('#').next()?;
            let name = name.rsplit("./").next()?.trim_start_matches('/');
            let before = uri.as_str().strip_suffix(name)?;
            (before.is_empty() || before.ends_with('/')).then_some((name.len(), schema))
        });
        let (_, schema) = (found.max_by_key(|(length, _)| *length))
            .ok_or("it is not among the schema's references, and nothing else is fetched")?;
        Ok(schema.clone())
    }
}
