//! An embedded schema registry.

mod api;
mod server;
mod store;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use steady_kafka_client::internal::lock;
use steady_kafka_client::{BoxFuture, Connector, Transport};
use steady_kafka_registry::{Registry, RegistryBuilder, Schema};
use tokio::sync::watch;

use self::server::Listener;
use self::store::{Content, Store};
use crate::cluster::or_fail;

/// The URL in memory, where the host and port decide nothing.
const IN_MEMORY: &str = "http://localhost:8081";

/// A schema registry inside this process, with Confluent's API. Needs the feature `registry`.
///
/// In memory it waits for no real time, so it works beside a [`TestCluster`](crate::TestCluster) on
/// paused time. Clones are the same registry.
///
/// ```
/// use steady_kafka_registry::Schema;
/// use steady_kafka_testkit::{RegistryOutage, TestRegistry};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let schemas = TestRegistry::new();
/// let id = schemas.register("orders-value", &Schema::avro(r#""string""#));
/// let registry = schemas.client();
///
/// schemas.set_outage(Some(RegistryOutage::Silent));
/// assert!(registry.schema(id).await.unwrap_err().is_retriable());
/// # }
/// ```
///
/// It has ids, GUIDs, contexts and references, but compiles no schema. So two schemas are the same
/// only if their text is, and each is compatible unless a test [says otherwise](Self::refuse_changes).
/// Nothing can be deleted.
#[derive(Clone)]
pub struct TestRegistry {
    shared: Arc<Shared>,
    listener: Option<Arc<Listener>>,
}

/// A way in which a [`TestRegistry`] fails every request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RegistryOutage {
    /// It closes each connection without an answer.
    Down,
    /// It answers nothing until the outage ends.
    Silent,
    /// It answers with this HTTP status, such as 401, 429 or 503.
    Status(u16),
    /// It answers as if it held no schema, as a replica that is behind does.
    Empty,
}

struct Shared {
    state: Mutex<State>,
    outage: watch::Sender<Option<RegistryOutage>>,
}

#[derive(Default)]
struct State {
    store: Store,
    /// The value that the `Authorization` header must have.
    authorization: Option<String>,
    requests: VecDeque<String>,
}

impl TestRegistry {
    /// An empty registry in memory.
    pub fn new() -> Self {
        let shared = Shared {
            state: Mutex::default(),
            outage: watch::Sender::new(None),
        };
        Self {
            shared: Arc::new(shared),
            listener: None,
        }
    }

    /// An empty registry on this port of 127.0.0.1, or with 0 on a free one. It has a thread of its
    /// own, and stops when its last clone is dropped.
    ///
    /// # Errors
    /// If the port is taken.
    pub fn listen(port: u16) -> io::Result<Self> {
        let mut registry = Self::new();
        registry.listener = Some(Arc::new(Listener::start(&registry.shared, port)?));
        Ok(registry)
    }

    /// Its URL. Other programs can use it if the registry [listens](Self::listen).
    pub fn url(&self) -> String {
        match &self.listener {
            Some(listener) => format!("http://{}", listener.address),
            None => IN_MEMORY.into(),
        }
    }

    /// A new client with default settings and empty caches.
    pub fn client(&self) -> Registry {
        or_fail(self.client_builder().build())
    }

    /// A client builder that is pointed at this registry. In memory it reaches nothing else.
    pub fn client_builder(&self) -> RegistryBuilder {
        let builder = Registry::builder().url(self.url());
        match self.listener {
            Some(_) => builder,
            None => builder.connector(self.clone()),
        }
    }

    /// Makes `schema` the next version of `subject`, unless it is one already, and gives its id.
    ///
    /// # Panics
    /// If the registry refuses it, as for a reference to a version that does not exist.
    #[track_caller]
    pub fn register(&self, subject: &str, schema: &Schema) -> u32 {
        let id = lock(&self.shared.state)
            .store
            .register(subject, Content::from(schema));
        or_fail(id.map_err(|refusal| refusal.message))
    }

    /// The subjects of all contexts, sorted.
    pub fn subjects(&self) -> Vec<String> {
        lock(&self.shared.state).store.subjects()
    }

    /// Makes every schema that `subject` does not have yet incompatible with it.
    pub fn refuse_changes(&self, subject: &str) {
        lock(&self.shared.state).store.refuse_changes(subject);
    }

    /// Answers 401 unless the `Authorization` header has this value, such as `Bearer abc`.
    pub fn require_authorization(&self, value: &str) {
        lock(&self.shared.state).authorization = Some(value.into());
    }

    /// Starts an outage, or with `None` ends it.
    pub fn set_outage(&self, outage: Option<RegistryOutage>) {
        self.shared.outage.send_replace(outage);
    }

    /// The last 100,000 requests, oldest first, each as `GET /subjects`.
    pub fn requests(&self) -> Vec<String> {
        lock(&self.shared.state).requests.iter().cloned().collect()
    }
}

impl Default for TestRegistry {
    fn default() -> Self {
        Self::new()
    }
}

/// Opens a stream in memory to this registry, whatever the host and port.
impl Connector for TestRegistry {
    fn connect<'a>(&'a self, _: &'a str, _: u16) -> BoxFuture<'a, io::Result<Box<dyn Transport>>> {
        Box::pin(async { Ok(server::connect_in_memory(self.shared.clone())) })
    }
}

impl fmt::Debug for TestRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TestRegistry({})", self.url())
    }
}
