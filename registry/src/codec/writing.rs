//! Chooses the schema that a field is written with.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use steady_kafka_client::codec::{self, Field, Output};
use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, Remedy, Result};

use super::field_cache::{FieldCache, Key};
use super::options::{Choice, Own, Setup, blameless, check_type, guarded};
use crate::format::Format;
use crate::framing::{self, Framing};
use crate::references::{Resolved, resolve};
use crate::registry::Registry;
use crate::schema::{Guid, RegisteredSchema, Schema, SchemaId, Version};
use crate::subject;

/// How many of a subject's newest versions are compared with a schema that the registry does not find.
const MAX_VERSIONS_COMPARED: usize = 100;

pub(super) struct Writers<F: Format> {
    setup: Arc<Setup<F>>,
    cache: FieldCache<(), Writer<F>>,
}

/// A compiled schema, and the frame that names it.
pub(super) struct Writer<F: Format> {
    compiled: F::Writer,
    id: u32,
    frame: Vec<u8>,
    framing: Framing,
    header: &'static str,
}

impl<F: Format> Writer<F> {
    #[inline]
    pub fn encode(&self, format: &F, value: &F::Borrowed, output: &mut Output<'_>) -> Result<()> {
        if output.buffer().capacity() == 0 {
            // A new buffer costs less than making one grow.
            *output.buffer() = Vec::with_capacity(self.frame.len() + F::size_hint(value));
        }
        match self.framing {
            Framing::Header => output.set_header(self.header, &*self.frame),
            Framing::Prefix => {
                // A header that was copied from another record would win over the prefix.
                output.remove_header(self.header);
                output.buffer().extend_from_slice(&self.frame);
            }
        }
        (format.encode(&self.compiled, value, output.buffer()))
            .map_err(|error| error.context(format_args!("it does not fit schema {}", self.id)))
    }
}

impl<F: Format> Writers<F> {
    pub fn new(setup: Arc<Setup<F>>) -> Self {
        let cache = FieldCache::new(setup.registry.settings().cache_capacity);
        Self { setup, cache }
    }

    #[inline]
    pub fn pinned(&self, field: Field<'_>) -> Option<&Arc<Writer<F>>> {
        self.cache.pinned(&Key::new(field, ()))
    }

    pub async fn get(&self, field: Field<'_>) -> Result<Arc<Writer<F>>> {
        let key = Key::new(field, ());
        self.cache.get_or(&key, || self.load(field).boxed()).await
    }

    async fn load(&self, field: Field<'_>) -> Result<Arc<Writer<F>>> {
        let (setup, key) = (self.setup.clone(), Key::new(field, ()).into_owned());
        let own_key = key.clone();
        let load = async move { Ok(prepare(&setup, own_key.field()).await?.map(Arc::new)) };
        let writer = self.cache.load(key, load.boxed()).await.and_then(|writer| {
            writer.ok_or_else(|| {
                codec::unavailable(
                    "the schema registry does not list the schema that it has just registered",
                )
            })
        });
        writer.map_err(|error| {
            let error = blameless(error);
            let (part, topic) = (field.part(), field.topic());
            (error.context(format_args!("no schema for the {part}s of {topic:?}")))
                .with_topic(topic)
        })
    }
}

/// A schema in the registry, with both of its names.
struct Chosen {
    id: u32,
    guid: Option<Guid>,
    schema: Schema,
}

impl From<RegisteredSchema> for Chosen {
    fn from(
        RegisteredSchema {
            id, guid, schema, ..
        }: RegisteredSchema,
    ) -> Self {
        Self { id, guid, schema }
    }
}

/// Gives `None` if a replica of the registry has not yet seen what was registered.
async fn prepare<F: Format>(setup: &Setup<F>, field: Field<'_>) -> Result<Option<Writer<F>>> {
    let own = setup.own().await?;
    let Some(Chosen { id, guid, schema }) = choose(setup, field, own.as_ref()).await? else {
        return Ok(None);
    };
    let compile = async {
        check_type::<F>(&schema, ErrorKind::Config)?;
        if schema.rules.on_write && !setup.options.ignores_rules {
            let message = "its data contract has rules, which may encrypt or check fields, and \
                           this client runs none";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let resolved = resolve(&setup.registry, schema).await?;
        guarded(|| {
            setup
                .format
                .writer(&resolved, own.as_ref().map(|own| &own.resolved))
        })
    };
    let compiled = (compile.await).map_err(|error| error.context(format_args!("schema {id}")))?;
    let name = match setup.options.framing {
        Framing::Prefix => SchemaId::Id(id),
        Framing::Header => SchemaId::Guid(guid.ok_or_else(|| {
            let message = "a header names a schema by its GUID, and this registry gives none";
            Error::new(ErrorKind::Unsupported, message)
        })?),
    };
    Ok(Some(Writer {
        frame: framing::encode(name, F::message_indexes(&compiled)),
        compiled,
        id,
        framing: setup.options.framing,
        header: framing::header_name(field.part()),
    }))
}

async fn choose<F: Format>(
    setup: &Setup<F>,
    field: Field<'_>,
    own: Option<&Own>,
) -> Result<Option<Chosen>> {
    let registry = &setup.registry;
    let lacks = |what: String| {
        let addresses = registry.addresses();
        Error::new(
            ErrorKind::Config,
            format!("the schema registry at {addresses} has no {what}"),
        )
    };
    let subject = || setup.subject(field, own.map(|own| &own.resolved));
    match (setup.options.choice, own) {
        (Choice::Id(id), _) => {
            let subject = subject().unwrap_or_else(|_| subject::of_topic(field));
            let found = registry.schema_for(id.into(), &subject).await?;
            let (schema, guid) = found.ok_or_else(|| lacks(format!("schema {id}")))?;
            Ok(Some(Chosen { id, guid, schema }))
        }
        (Choice::Latest, _) => {
            let subject = subject()?;
            let latest = registry.version(&subject, Version::Latest).await?;
            Ok(Some(
                latest
                    .ok_or_else(|| lacks(format!("subject {subject:?}")))?
                    .into(),
            ))
        }
        (Choice::Lookup | Choice::Register, None) => {
            let message = "the codec has no schema of its own. Give it one, or have it write \
                           with the latest version or with a fixed id";
            Err(Error::new(ErrorKind::Config, message))
        }
        (Choice::Lookup, Some(own)) => {
            let subject = subject()?;
            let found = find(setup, &subject, own).await?.ok_or_else(|| {
                lacks(format!("version of {subject:?} that is this schema")).with_remedy(
                    Remedy::RegisterSchema,
                    "Register it first, since nothing is registered unless that is asked for",
                )
            })?;
            Ok(Some(found.into()))
        }
        (Choice::Register, Some(own)) => {
            let subject = subject()?;
            // Looking first needs no right to write, and adds no version that differs only in its text.
            if let Some(found) = find(setup, &subject, own).await? {
                return Ok(Some(found.into()));
            }
            // A lenient registry would keep a schema that nobody can use.
            guarded(|| setup.format.writer(&own.resolved, Some(&own.resolved)))?;
            Ok(register(registry, &subject, own).await?.map(Chosen::from))
        }
    }
}

/// The version of `subject` that is the codec's own schema. Registries differ in what they take for
/// the same schema, and Apicurio compares the text. So the format has the last word.
async fn find<F: Format>(
    setup: &Setup<F>,
    subject: &str,
    own: &Own,
) -> Result<Option<RegisteredSchema>> {
    let registry = &setup.registry;
    if !own.has_local_imports
        && let Some(found) = registry.lookup(subject, &own.resolved.schema).await?
    {
        return Ok(Some(found));
    }
    let versions = registry.versions(subject).await?;
    for &version in versions.iter().rev().take(MAX_VERSIONS_COMPARED) {
        let found = registry.version(subject, version).await?;
        let schema_type = own.resolved.schema.schema_type();
        let Some(found) = found.filter(|it| it.schema.schema_type() == schema_type) else {
            continue;
        };
        let resolved = match resolve(registry, found.schema.clone()).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => continue,
            resolved => resolved?,
        };
        if guarded(|| Ok(setup.format.is_same(&own.resolved, &resolved))).unwrap_or(false) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Registers local imports under their own names, as Confluent's serializers do, and then the schema.
async fn register(
    registry: &Registry,
    subject: &str,
    own: &Own,
) -> Result<Option<RegisteredSchema>> {
    let Resolved { schema, imports } = &own.resolved;
    let local = imports.iter().filter(|_| own.has_local_imports);
    let all = local.map(|(name, schema)| (&**name, schema));
    let (mut versions, mut last) = (BTreeMap::new(), None);
    for (subject, schema) in Vec::from_iter(all.chain([(subject, schema)])) {
        let mut schema = schema.clone();
        for reference in &mut schema.references {
            reference.version = *versions
                .get(&*reference.subject)
                .unwrap_or(&reference.version);
        }
        registry.register(subject, &schema).await?;
        let Some(registered) = registry.lookup(subject, &schema).await? else {
            return Ok(None);
        };
        versions.insert(subject, registered.version);
        last = Some(registered);
    }
    Ok(last)
}
