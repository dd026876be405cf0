//! The codec that all formats share: it finds schemas, frames records, and says whose fault an
//! error is.

mod field_cache;
mod options;
mod reading;
mod unknown;
mod writing;

use std::fmt;
use std::sync::Arc;

use steady_kafka_client::Result;
use steady_kafka_client::codec::{Codec, Field, Headers, Output};

use self::options::{Choice, Naming, Options, Setup};
use self::reading::Readers;
use self::writing::Writers;
use crate::format::Format;
use crate::framing::{Frame, Framing};
use crate::registry::Registry;
use crate::schema::Schema;
use crate::subject::SubjectStrategy;

/// A [`Codec`] for records that name their schema in a [`Registry`].
///
/// Make it once and clone it, since it holds the compiled schemas. It reads a record with the schema
/// that the record names. It chooses one schema to write each topic with, and keeps to it:
///
/// | Call | Writes with |
/// |---|---|
/// | None | Its own schema, which must be a version of the subject already |
/// | [`register`](Self::register) | Its own schema, which it registers if need be |
/// | [`latest`](Self::latest) | The subject's latest version |
/// | [`id`](Self::id) | The schema with that id |
///
/// ```no_run
/// # use steady_kafka_client::{Producer, Result, codec};
/// # use steady_kafka_registry::Registry;
/// # async fn example(registry: Registry, producer: Producer) -> Result<()> {
/// let orders = producer.typed("orders", codec::Utf8, registry.dynamic().latest()).await?;
/// orders.send("o-17", r#"{"id": 17}"#).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Only bytes or a value that are wrong give [`Invalid`](steady_kafka_client::ErrorKind::Invalid),
/// which a runner sends to the dead letter. A registry that cannot be used, or a schema that does
/// not compile, never does.
///
/// An id that the registry lacks may be garbage, but also the sign of a wrong URL or context, or of
/// a replica that is behind. So its record is invalid only if all of this holds:
///
/// - Every URL has said so, for 10 s.
/// - The registry knows the topic: it has the topic's subject, or a record of it has been decoded.
/// - Fewer than 10 records of the topic have failed this way since one was decoded.
#[must_use]
pub struct SchemaCodec<F: Format>(Arc<Inner<F>>);

struct Inner<F: Format> {
    setup: Arc<Setup<F>>,
    writers: Writers<F>,
    readers: Readers<F>,
}

impl<F: Format> SchemaCodec<F> {
    pub(crate) fn new(registry: &Registry, format: F) -> Self {
        Self::of(Setup {
            registry: registry.clone(),
            format,
            options: Options::default(),
        })
    }

    /// Gives it its own schema, in place of one that comes with the Rust type.
    pub fn schema(self, schema: Schema) -> Self {
        self.with(|setup| setup.options.schema = Some(schema))
    }

    /// Registers its own schema, if the subject lacks it.
    pub fn register(self) -> Self {
        self.with(|setup| setup.options.choice = Choice::Register)
    }

    /// Writes with the version of the subject that is the latest when a topic is first written.
    pub fn latest(self) -> Self {
        self.with(|setup| setup.options.choice = Choice::Latest)
    }

    /// Writes with the schema that has this id.
    pub fn id(self, id: u32) -> Self {
        self.with(|setup| setup.options.choice = Choice::Id(id))
    }

    /// How the subject is named. The default is [`SubjectStrategy::TopicName`].
    pub fn subject_strategy(self, strategy: SubjectStrategy) -> Self {
        self.with(|setup| setup.options.naming = Naming::Strategy(strategy))
    }

    /// Uses this subject for every topic, in place of a strategy.
    pub fn subject(self, subject: impl Into<String>) -> Self {
        self.with(|setup| setup.options.naming = Naming::Fixed(subject.into()))
    }

    /// Where the records that it writes name their schema. The default is [`Framing::Prefix`].
    pub fn framing(self, framing: Framing) -> Self {
        self.with(|setup| setup.options.framing = framing)
    }

    /// Writes with a schema whose data contract has rules, without running them. By default that is
    /// an error, because a rule may be there to encrypt a field.
    pub fn ignore_rules(self) -> Self {
        self.with(|setup| setup.options.ignores_rules = true)
    }

    /// Changes a setting of the format.
    pub(crate) fn with_format(self, change: impl FnOnce(&mut F)) -> Self {
        self.with(|setup| change(&mut setup.format))
    }

    /// A codec with other settings, and so with empty caches.
    fn with(self, change: impl FnOnce(&mut Setup<F>)) -> Self {
        let mut setup = Setup::clone(&self.0.setup);
        change(&mut setup);
        Self::of(setup)
    }

    fn of(setup: Setup<F>) -> Self {
        let setup = Arc::new(setup);
        Self(Arc::new(Inner {
            writers: Writers::new(setup.clone()),
            readers: Readers::new(setup.clone()),
            setup,
        }))
    }
}

impl<F: Format> Codec for SchemaCodec<F> {
    type Borrowed = F::Borrowed;
    type Owned = F::Owned;

    async fn check(&self, field: Field<'_>) -> Result<()> {
        self.0.writers.get(field).await.map(drop)
    }

    #[inline]
    async fn encode(
        &self,
        value: &F::Borrowed,
        field: Field<'_>,
        output: &mut Output<'_>,
    ) -> Result<()> {
        let format = &self.0.setup.format;
        match self.0.writers.pinned(field) {
            Some(writer) => writer.encode(format, value, output),
            None => (self.0.writers.get(field).await?).encode(format, value, output),
        }
    }

    #[inline]
    async fn decode(
        &self,
        bytes: &[u8],
        field: Field<'_>,
        headers: &dyn Headers,
    ) -> Result<F::Owned> {
        let (format, frame) = (
            &self.0.setup.format,
            Frame::parse(bytes, field.part(), headers)?,
        );
        match self.0.readers.pinned(field, frame.id()) {
            Some(reader) => reader.decode(format, frame),
            None => (self.0.readers.get(field, frame.id()).await?).decode(format, frame),
        }
    }
}

impl<F: Format> Clone for SchemaCodec<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F: Format> fmt::Debug for SchemaCodec<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Setup {
            registry, options, ..
        } = &*self.0.setup;
        (f.debug_struct("SchemaCodec").field("registry", registry))
            .field("choice", &options.choice)
            .field("subject", &options.naming)
            .finish_non_exhaustive()
    }
}
