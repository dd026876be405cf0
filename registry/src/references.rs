//! Gathers the schemas that a schema uses, within stated limits.

use std::collections::BTreeSet;

use steady_kafka_client::internal::printable;
use steady_kafka_client::{Error, ErrorKind, Result, codec};

use crate::registry::Registry;
use crate::schema::{Reference, Schema};

const MAX_DEPTH: usize = 32;
const MAX_IMPORTS: usize = 256;
const MAX_TOTAL_BYTES: usize = 16 << 20;

/// A schema with everything that it uses.
#[derive(Clone, Debug)]
pub struct Resolved {
    /// The schema itself.
    pub(crate) schema: Schema,
    /// What it uses, directly or not, by the name of the reference. Each stands after those that it
    /// uses. Of two references with one name the first counts, as in Confluent's clients.
    pub(crate) imports: Vec<(String, Schema)>,
}

/// A schema whose references are not fetched yet.
impl From<Schema> for Resolved {
    fn from(schema: Schema) -> Self {
        let imports = Vec::new();
        Self { schema, imports }
    }
}

/// A schema on the way from the root, and how many of its references have been followed.
struct Step {
    reference: Reference,
    schema: Schema,
    followed: usize,
}

pub(crate) async fn resolve(registry: &Registry, schema: Schema) -> Result<Resolved> {
    let (mut imports, mut names) = (Vec::new(), BTreeSet::new());
    let (mut path, mut total) = (Vec::<Step>::new(), schema.text().len());
    let mut direct = schema.references.iter();
    loop {
        let next = match path.last_mut() {
            Some(step) => {
                step.followed += 1;
                step.schema.references.get(step.followed - 1)
            }
            None => direct.next(),
        };
        let Some(reference) = next.cloned() else {
            match path.pop() {
                Some(done) => imports.push((done.reference.name, done.schema)),
                None => return Ok(Resolved { schema, imports }),
            }
            continue;
        };
        let Reference {
            subject, version, ..
        } = &reference;
        let place = || format!("version {version} of {:?}", printable(subject));
        let is_it = |it: &Reference| it.subject == *subject && it.version == *version;
        if path.iter().any(|step| is_it(&step.reference)) {
            return Err(refused(format!("form a cycle through {}", place())));
        }
        if !names.insert(reference.name.clone()) {
            continue;
        }
        if path.len() == MAX_DEPTH {
            return Err(refused(format!("form a chain of over {MAX_DEPTH}")));
        }
        if names.len() > MAX_IMPORTS {
            return Err(refused(format!("lead to over {MAX_IMPORTS} schemas")));
        }
        let found = registry.referenced(subject, *version).await?;
        // A registry deletes nothing that is referenced, so it may only be behind.
        let missing = || {
            codec::unavailable(format_args!(
                "it references {}, which the schema registry lacks",
                place()
            ))
        };
        let schema = found.ok_or_else(missing)?;
        total += schema.text().len();
        if total > MAX_TOTAL_BYTES {
            return Err(refused(format!(
                "lead to over {} MiB",
                MAX_TOTAL_BYTES >> 20
            )));
        }
        path.push(Step {
            reference,
            schema,
            followed: 0,
        });
    }
}

fn refused(what: String) -> Error {
    Error::new(ErrorKind::Unsupported, format!("its references {what}"))
}
