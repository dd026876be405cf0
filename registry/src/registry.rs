//! The handle to a registry, and the calls of its API.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde::de::{DeserializeOwned, IgnoredAny};
use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, Result};

use crate::cache::Cache;
use crate::health::RegistryHealth;
use crate::reply::{self, CompatibilityReply, Registration, SchemaReply};
use crate::schema::{Compatibility, Guid, RegisteredSchema, Schema, SchemaId, SchemaType, Version};
use crate::subject::{self, escaped};
use crate::transport::{GUIDS, Reply, Request, Transport};

/// A handle to one schema registry. Clones share its caches.
///
/// ```no_run
/// # async fn example() -> steady_kafka_client::Result<()> {
/// # use steady_kafka_registry::{Registry, Version};
/// let registry = Registry::builder().properties_file("client.properties")?.build()?;
/// if let Some(latest) = registry.version("orders-value", Version::Latest).await? {
///     println!("schema {}: {}", latest.id(), latest.schema().text());
/// }
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Each async method tries every URL once. If none answers, the error names them all:
///
/// | Kind | Cause |
/// |---|---|
/// | [`Unavailable`](ErrorKind::Unavailable) | No connection, silence, or HTTP 408, 429 or 5xx. It is retriable |
/// | [`Authentication`](ErrorKind::Authentication), [`Denied`](ErrorKind::Denied), [`Tls`](ErrorKind::Tls) | The login, its rights, or a certificate |
/// | [`Config`](ErrorKind::Config), [`Protocol`](ErrorKind::Protocol) | The URL leads to something else, or the registry refuses the schema |
///
/// # Cancellation
///
/// Every method is safe to cancel and to repeat.
#[derive(Clone)]
pub struct Registry(Arc<Inner>);

struct Inner {
    transport: Transport,
    settings: Settings,
    /// By id, and by the subject that it was asked for with.
    schemas: Cache<(SchemaId, String), (Schema, Option<Guid>)>,
    /// The targets of references, by subject and version.
    referenced: Cache<(String, u32), Schema>,
}

/// What the builder has settled, beyond the way to the registry.
pub(crate) struct Settings {
    /// The `:.name:` of the context, or nothing.
    pub context_prefix: String,
    pub cache_capacity: usize,
    pub unknown_id_grace: Duration,
    pub unknown_id_max_records: u32,
}

impl Registry {
    pub(crate) fn new(transport: Transport, settings: Settings) -> Self {
        Self(Arc::new(Inner {
            transport,
            schemas: Cache::new(settings.cache_capacity),
            referenced: Cache::new(settings.cache_capacity),
            settings,
        }))
    }

    /// How the registry was doing when it was last asked. Does no I/O.
    pub fn health(&self) -> RegistryHealth {
        self.0.transport.health()
    }

    /// The host and port of each URL, for messages. It holds no login.
    pub fn addresses(&self) -> String {
        self.0.transport.addresses()
    }

    /// Makes sure that a registry answers and takes the login, and so renews [`health`](Self::health).
    pub async fn ping(&self) -> Result<()> {
        let subjects = self.get::<Vec<IgnoredAny>>("/subjects?limit=1".into());
        subjects.await.map(drop)
    }

    /// The subjects, sorted. With a context, only its own, and without its prefix.
    pub async fn subjects(&self) -> Result<Vec<String>> {
        let prefix = &self.settings().context_prefix;
        let target = match &**prefix {
            "" => "/subjects".into(),
            prefix => format!("/subjects?subjectPrefix={}", escaped(prefix)),
        };
        let all: Vec<String> = self.get(target).await?.unwrap_or_default();
        let own = all.iter().filter_map(|it| it.strip_prefix(prefix));
        let mut subjects = Vec::from_iter(own.map(String::from));
        subjects.sort();
        Ok(subjects)
    }

    /// The versions of a subject, oldest first. There are none if it does not exist.
    pub async fn versions(&self, subject: &str) -> Result<Vec<u32>> {
        let target = format!("/subjects/{}/versions", self.segment(subject)?);
        let mut versions: Vec<u32> = self.get(target).await?.unwrap_or_default();
        versions.sort_unstable();
        Ok(versions)
    }

    /// One version of a subject, if it exists.
    pub async fn version(
        &self,
        subject: &str,
        version: impl Into<Version>,
    ) -> Result<Option<RegisteredSchema>> {
        let target = format!(
            "/subjects/{}/versions/{}",
            self.segment(subject)?,
            version.into()
        );
        let reply: Option<SchemaReply> = self.get(target).await?;
        (reply.map(|reply| reply.registered(SchemaType::Avro, subject))).transpose()
    }

    /// The schema with this id or GUID, unless every URL says that there is none. It is cached.
    pub async fn schema(&self, id: impl Into<SchemaId>) -> Result<Option<Schema>> {
        Ok(self.schema_for(id.into(), "").await?.map(|found| found.0))
    }

    /// The version of `subject` that is `schema`, if there is one. Some registries compare the text.
    pub async fn lookup(&self, subject: &str, schema: &Schema) -> Result<Option<RegisteredSchema>> {
        let target = format!("/subjects/{}", self.segment(subject)?);
        let reply: Option<SchemaReply> = parsed(self.post(target, schema).await?)?;
        // Apicurio leaves the type out of this reply.
        (reply.map(|reply| reply.registered(schema.schema_type(), subject))).transpose()
    }

    /// Makes `schema` the next version of `subject`, unless it is one already, and gives its id.
    ///
    /// # Errors
    ///
    /// Also [`ErrorKind::Config`], with the registry's reason, if it is not valid or not compatible.
    pub async fn register(&self, subject: &str, schema: &Schema) -> Result<u32> {
        let target = format!("/subjects/{}/versions", self.segment(subject)?);
        let refusal = match self.post(target, schema).await? {
            Reply::Found(body) => return Ok(reply::parse::<Registration>(&body)?.id),
            Reply::Missing(words) => Error::new(ErrorKind::Config, words),
            Reply::Refused(error) => error,
        };
        Err(refusal.context(format_args!(
            "the schema registry refuses the schema for {subject:?}"
        )))
    }

    /// Whether `schema` could follow this version of `subject`, if that exists. It registers nothing.
    pub async fn compatibility(
        &self,
        subject: &str,
        version: impl Into<Version>,
        schema: &Schema,
    ) -> Result<Option<Compatibility>> {
        let (subject, version) = (self.segment(subject)?, version.into());
        let target = format!("/compatibility/subjects/{subject}/versions/{version}?verbose=true");
        let reply: Option<CompatibilityReply> = parsed(self.post(target, schema).await?)?;
        Ok(reply.map(Compatibility::from))
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// A schema and its GUID. `subject` need not have it. It lets Confluent's registry look in the
    /// other contexts that have such a subject, as one that was linked from another registry.
    pub(crate) async fn schema_for(
        &self,
        id: SchemaId,
        subject: &str,
    ) -> Result<Option<(Schema, Option<Guid>)>> {
        let subject = subject::qualified(&self.settings().context_prefix, subject);
        let context = subject::prefix_of(&subject).map(String::from);
        let hint = context.clone().unwrap_or(subject);
        let (registry, key) = (self.clone(), (id, hint.clone()));
        let load = async move {
            let mut reply = registry.by_id(id, &hint).await?;
            // With a context in the URL's path, only the subject's own schemas are found that way.
            let was_narrowed =
                matches!(id, SchemaId::Id(_)) && context.is_none() && !hint.is_empty();
            if reply.is_none() && was_narrowed {
                reply = registry.by_id(id, "").await?;
            }
            let found = |it: SchemaReply| Ok((it.schema(SchemaType::Avro, &hint)?, it.guid()));
            reply.map(found).transpose()
        };
        self.0.schemas.get_or_load(key, load.boxed()).await
    }

    async fn by_id(&self, id: SchemaId, subject: &str) -> Result<Option<SchemaReply>> {
        let target = match id {
            SchemaId::Guid(guid) => format!("{GUIDS}{guid}"),
            SchemaId::Id(id) if subject.is_empty() => format!("/schemas/ids/{id}"),
            SchemaId::Id(id) => format!("/schemas/ids/{id}?subject={}", escaped(subject)),
        };
        self.expected(target).await
    }

    /// The target of a reference, even if it has been deleted from its subject.
    pub(crate) async fn referenced(&self, subject: &str, version: u32) -> Result<Option<Schema>> {
        let target = format!(
            "/subjects/{}/versions/{version}?deleted=true",
            self.segment(subject)?
        );
        let (registry, asked) = (self.clone(), subject.to_owned());
        let load = async move {
            let reply = registry.expected(target).await?;
            (reply.map(|reply| reply.schema(SchemaType::Avro, &asked))).transpose()
        };
        let key = (subject.into(), version);
        self.0.referenced.get_or_load(key, load.boxed()).await
    }

    fn segment(&self, subject: &str) -> Result<String> {
        subject::segment(&self.settings().context_prefix, subject)
    }

    async fn get<T: DeserializeOwned>(&self, target: String) -> Result<Option<T>> {
        parsed(self.send(target, None, false).await?)
    }

    async fn expected(&self, target: String) -> Result<Option<SchemaReply>> {
        parsed(self.send(target, None, true).await?)
    }

    async fn post(&self, target: String, schema: &Schema) -> Result<Reply> {
        self.send(target, Some(schema), false).await
    }

    async fn send(
        &self,
        target: String,
        body: Option<&Schema>,
        is_expected: bool,
    ) -> Result<Reply> {
        let request = Request {
            target,
            body: body.map(reply::body_for),
            is_expected,
        };
        self.0.transport.send(&request).await
    }
}

fn parsed<T: DeserializeOwned>(reply: Reply) -> Result<Option<T>> {
    match reply {
        Reply::Found(body) => reply::parse(&body).map(Some),
        Reply::Missing(_) => Ok(None),
        Reply::Refused(error) => Err(error.context("the schema registry refuses the request")),
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Registry({})", self.addresses())
    }
}
