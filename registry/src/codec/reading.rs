//! Finds and compiles the schema that a record names.

use std::sync::Arc;

use futures::FutureExt;
use steady_kafka_client::codec::Field;
use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, Result};

use super::field_cache::{FieldCache, Key};
use super::options::{Setup, blameless, check_type, guarded};
use super::unknown::{Streak, UnknownIds};
use crate::format::Format;
use crate::framing::Frame;
use crate::references::resolve;
use crate::schema::SchemaId;

pub(super) struct Readers<F: Format> {
    setup: Arc<Setup<F>>,
    cache: FieldCache<SchemaId, Reader<F>>,
    unknown: UnknownIds,
}

pub(super) struct Reader<F: Format> {
    /// The error is why every record with this schema is invalid.
    compiled: Result<F::Reader>,
    streak: Arc<Streak>,
}

impl<F: Format> Reader<F> {
    #[inline]
    pub fn decode(&self, format: &F, frame: Frame<'_>) -> Result<F::Owned> {
        let decoded = match &self.compiled {
            Ok(compiled) => format.decode(compiled, frame),
            Err(error) => Err(error.clone()),
        };
        if decoded.is_ok() {
            self.streak.end();
        }
        decoded.map_err(|error| naming(error, frame.id()))
    }
}

#[cold]
fn naming(error: Error, id: SchemaId) -> Error {
    error.context(format_args!("schema {id}"))
}

impl<F: Format> Readers<F> {
    pub fn new(setup: Arc<Setup<F>>) -> Self {
        Self {
            cache: FieldCache::new(setup.registry.settings().cache_capacity),
            unknown: UnknownIds::new(&setup.registry),
            setup,
        }
    }

    #[inline]
    pub fn pinned(&self, field: Field<'_>, id: SchemaId) -> Option<&Arc<Reader<F>>> {
        self.cache.pinned(&Key::new(field, id))
    }

    pub async fn get(&self, field: Field<'_>, id: SchemaId) -> Result<Arc<Reader<F>>> {
        let key = Key::new(field, id);
        self.cache
            .get_or(&key, || self.load(field, id).boxed())
            .await
    }

    async fn load(&self, field: Field<'_>, id: SchemaId) -> Result<Arc<Reader<F>>> {
        let (setup, subject) = (self.setup.clone(), self.setup.subject_for_reading(field));
        let load = prepare(setup, id, subject.clone(), self.unknown.streak(field));
        let key = Key::new(field, id).into_owned();
        match self.cache.load(key, load.boxed()).await {
            Ok(Some(reader)) => Ok(reader),
            Ok(None) => Err(self.unknown.verdict(field, id, subject).await),
            Err(error) => {
                self.unknown.forget(id);
                Err(naming(blameless(error), id))
            }
        }
    }
}

async fn prepare<F: Format>(
    setup: Arc<Setup<F>>,
    id: SchemaId,
    subject: String,
    streak: Arc<Streak>,
) -> Result<Option<Arc<Reader<F>>>> {
    let Some((schema, _)) = setup.registry.schema_for(id, &subject).await? else {
        return Ok(None);
    };
    let compiled = match check_type::<F>(&schema, ErrorKind::Invalid) {
        Err(other_type) => Err(other_type),
        Ok(()) if schema.rules.on_bytes => {
            let message = "its data contract has rules that change the encoded bytes, as \
                           encryption does, and this client runs none";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(()) => {
            let own = setup.own().await?.map(|own| own.resolved);
            let resolved = resolve(&setup.registry, schema).await?;
            guarded(|| setup.format.reader(&resolved, own.as_ref()))
        }
    };
    match compiled {
        Err(error) if error.kind() != ErrorKind::Invalid => Err(error),
        compiled => Ok(Some(Arc::new(Reader { compiled, streak }))),
    }
}
