//! The handle to a cluster, and its builder.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::address::Address;
use crate::cluster::{Cluster, check_topic_name};
use crate::config::{Loader, RegistrySettings, Role, SecurityProperties, Settings, Unresolved};
use crate::connector::{Adapted, Connector};
use crate::environment::Environment;
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::health::LinkHealth;
use crate::route::Rewrite;
use crate::secret::Secret;
use crate::{Sasl, Tls, file};

const MAX_PROPERTIES_BYTES: usize = 1 << 20;

/// A handle to one Kafka cluster, from which producers, consumers and readers are built.
///
/// Clones share metadata and measurements. Its background task ends with the last clone and the
/// last thing built from it.
///
/// ```no_run
/// # use steady_kafka_client::{Client, Result};
/// # async fn example() -> Result<()> {
/// let kafka = Client::builder().bootstrap("localhost:9092").connect().await?;
/// println!("orders has {} partitions", kafka.partition_count("orders").await?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    pub(crate) cluster: Cluster,
}

impl Client {
    /// Starts from the default settings. Only the bootstrap addresses must be given.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    pub(crate) fn of(cluster: &Cluster) -> Self {
        let cluster = cluster.clone();
        Self { cluster }
    }

    /// The id of the cluster, once a broker has reported one. Kafka has it from 0.10.1.
    pub fn cluster_id(&self) -> Option<&str> {
        self.cluster.cluster_id()
    }

    /// How many partitions a topic has, by the metadata that producers and consumers go by.
    ///
    /// It is ready at once, without I/O, for a topic that this client is reading or writing.
    ///
    /// # Errors
    ///
    /// A topic that stays missing for 10 s, a denial, or no answer within the connect timeout.
    ///
    /// # Cancellation
    ///
    /// It changes nothing.
    pub async fn partition_count(&self, topic: &str) -> Result<i32> {
        if let Ok(known) = self.cluster.view().topic(topic) {
            return Ok(known.partitions.len() as i32);
        }
        check_topic_name(topic)?;
        let _interest = self.cluster.track(topic.into());
        Ok(self.cluster.wait_for_topic(topic).await?.partitions.len() as i32)
    }

    /// Makes one small round trip to any broker, within `deadline`, as a readiness probe needs it.
    ///
    /// It uses an open connection if there is one, asks about no topic and needs no right. If a
    /// broker is silent for an eighth of the deadline, another is asked as well. Success does not show
    /// that a certain partition can be written.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Timeout`] at the deadline, or sooner the reason why every broker has failed.
    ///
    /// # Cancellation
    ///
    /// It changes nothing.
    pub async fn ping(&self, deadline: Duration) -> Result<()> {
        self.cluster.ping(deadline).await
    }

    /// What has been measured of the link to each broker in use. Does no I/O.
    pub fn links(&self) -> Vec<LinkHealth> {
        self.cluster.links()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("bootstrap", &self.cluster.settings().client.bootstrap)
            .finish_non_exhaustive()
    }
}

/// Settings for a [`Client`]. A value that is not valid is reported by [`connect`](Self::connect).
///
/// Properties take Java's names and librdkafka's; [`Property::all`](crate::Property::all) lists
/// them. Each call overrides the ones before it.
///
/// An error in a property that only producers read, such as `acks=0`, stops no other client. It is
/// returned when a producer is built. The same goes for the consumers' properties.
///
/// ```no_run
/// # use steady_kafka_client::{Client, Result, Role};
/// # async fn example() -> Result<()> {
/// let kafka = Client::builder()
///     .client_id("billing")
///     .properties_file("client.properties")?
///     .check_for(Role::Producer) // report a bad producer property before connecting
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientBuilder {
    pub(crate) settings: Settings,
    pub(crate) security: SecurityProperties,
    pub(crate) environment: Environment,
    pub(crate) mistake: Option<Error>,
    pub(crate) unresolved: Unresolved,
    roles: Vec<Role>,
}

impl ClientBuilder {
    /// The brokers to contact first, as `host:port[,host:port...]`.
    pub fn bootstrap(mut self, addresses: impl AsRef<str>) -> Self {
        self.unresolved.forget("bootstrap.servers");
        match Address::parse_list(addresses.as_ref()) {
            Ok(list) => self.settings.client.bootstrap = list,
            Err(error) => self.mistake = self.mistake.or(Some(error)),
        }
        self
    }

    /// The name that brokers see in their logs and quotas. The default is `steady-kafka`.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.unresolved.forget("client.id");
        self.settings.client.client_id = id.into();
        self
    }

    /// How long a connection that owes a reply may be silent. The default is 30 s.
    ///
    /// This is no limit on a whole request: it starts again whenever bytes arrive.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.unresolved.forget("request.timeout.ms");
        self.settings.client.request_timeout = timeout;
        self
    }

    /// How long to try for a first broker, and for a group's coordinator. The default is 30 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.unresolved.forget("connect.timeout.ms");
        self.settings.client.connect_timeout = timeout;
        self
    }

    /// Whether producers and consumers send metrics to a cluster that subscribes to them (KIP-714).
    /// By default they do. They send latencies and counts, and nothing of records or topics.
    pub fn push_metrics(mut self, enabled: bool) -> Self {
        self.unresolved.forget("enable.metrics.push");
        self.settings.client.pushes_metrics = enabled;
        self
    }

    /// Connects to `to` wherever a broker's address, or a bootstrap address, is `from`. This is
    /// for port forwards, containers and private links. TLS and SASL still use the name in `from`.
    ///
    /// Each side is `host:port`. Without a port, `from` matches any, and `to` keeps it. A host in
    /// `from` may start with `*`. Each call adds a rule, and the most specific rule applies.
    /// The rules of `broker.address.rewrite` count too.
    ///
    /// ```
    /// # use steady_kafka_client::Client;
    /// let settings = Client::builder()
    ///     .bootstrap("kafka-0.kafka:9092")
    ///     .rewrite_address("kafka-0.kafka:9092", "localhost:19092")
    ///     .rewrite_address("kafka-1.kafka:9092", "localhost:19093");
    /// ```
    pub fn rewrite_address(mut self, from: impl AsRef<str>, to: impl AsRef<str>) -> Self {
        match Rewrite::new(from.as_ref(), to.as_ref()) {
            Ok(rule) => self.settings.client.route.rewrites.push(rule),
            Err(why) => self.note_mistake("an address to rewrite", why),
        }
        self
    }

    /// Reaches every broker through the SOCKS5 proxy at `host:port`, which resolves their names.
    /// Addresses are [rewritten](Self::rewrite_address) first. Token endpoints are not reached this way.
    pub fn socks5_proxy(mut self, address: impl AsRef<str>) -> Self {
        self.unresolved.forget("socks5.proxy");
        if let Err(why) = self.settings.client.route.set_proxy(address.as_ref()) {
            self.note_mistake("the SOCKS5 proxy's address", why);
        }
        self
    }

    /// The login for that proxy. SOCKS5 sends it unencrypted.
    pub fn socks5_login(
        mut self,
        username: impl Into<String>,
        password: impl Into<String>,
    ) -> Self {
        self.unresolved.forget("socks5.username");
        self.unresolved.forget("socks5.password");
        let route = &mut self.settings.client.route;
        (route.proxy_username, route.proxy_password) =
            (Secret::new(username), Secret::new(password));
        self
    }

    /// Opens streams to brokers with `connector`, in place of TCP. It is given the
    /// [rewritten](Self::rewrite_address) address, or that of the [proxy](Self::socks5_proxy).
    pub fn connector(mut self, connector: impl Connector) -> Self {
        self.environment.network = Arc::new(Adapted(Arc::new(connector)));
        self.environment.uses_resolver = false;
        self
    }

    /// Encrypts every connection. This takes the place of all `ssl.*` properties.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.settings.client.tls = Some(tls);
        self
    }

    /// Logs in on every connection. This takes the place of all `sasl.*` properties.
    ///
    /// Any mechanism other than Kerberos also promises that no broker is older than 0.10. Kafka 0.9
    /// has only Kerberos, and a SASL listener does not allow the request that detects 0.9.
    pub fn sasl(mut self, sasl: Sasl) -> Self {
        self.settings.client.sasl = Some(sasl);
        self
    }

    /// Reads a Java properties file or kcat's configuration file, in UTF-8 or UTF-16.
    ///
    /// A key that is unknown or has no effect is logged as a warning, because such files often
    /// serve other libraries too. This reads the file at once, and blocks while it does.
    ///
    /// ```no_run
    /// # async fn example() -> steady_kafka_client::Result<()> {
    /// # use steady_kafka_client::Client;
    /// let kafka = Client::builder()
    ///     .properties_file("client.properties")?
    ///     .env("KAFKA")?
    ///     .property("linger.ms", "20")?
    ///     .connect()
    ///     .await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`], with the file, the line and the cause, for
    /// a bad value of a property that every client reads, or an unknown key about security. Also
    /// if the file cannot be read or is over 1 MiB. No message shows a secret.
    pub fn properties_file(self, path: impl AsRef<Path>) -> Result<Self> {
        let source = format!("{:?}", path.as_ref());
        let bytes = file::read(path.as_ref(), MAX_PROPERTIES_BYTES).map_err(|why| {
            let message = format!("cannot read the properties file {source}: {why}");
            Error::new(ErrorKind::Config, message).with_source(why)
        })?;
        self.file_contents(&source, &bytes)
    }

    pub(crate) fn file_contents(self, source: &str, bytes: &[u8]) -> Result<Self> {
        self.load(|loader| loader.text(source, &file::text(bytes)))
    }

    /// Reads the text of a properties file.
    ///
    /// # Errors
    ///
    /// As for [`properties_file`](Self::properties_file).
    pub fn properties(self, text: impl AsRef<str>) -> Result<Self> {
        self.load(|loader| loader.text("the properties", text.as_ref()))
    }

    /// Sets one property. The value is taken as it is, without escapes.
    ///
    /// # Errors
    ///
    /// As for [`properties_file`](Self::properties_file), and for any unknown key.
    pub fn property(self, key: impl AsRef<str>, value: impl AsRef<str>) -> Result<Self> {
        self.load(|loader| loader.property(key.as_ref(), value.as_ref()))
    }

    /// Reads environment variables: with the prefix `KAFKA`, `KAFKA_LINGER_MS` sets `linger.ms`.
    /// An empty variable counts as not set.
    ///
    /// # Errors
    ///
    /// As for [`properties_file`](Self::properties_file), and for an empty prefix.
    pub fn env(self, prefix: impl AsRef<str>) -> Result<Self> {
        self.load(|loader| loader.variables(prefix.as_ref(), std::env::vars_os()))
    }

    /// Makes [`connect`](Self::connect) return an error in the properties of this kind of client,
    /// before it contacts a broker. Otherwise that error waits until such a client is built.
    pub fn check_for(mut self, role: Role) -> Self {
        self.roles.push(role);
        self
    }

    /// Connects to the cluster, and returns once a broker has answered.
    ///
    /// It first resolves the placeholders of `config.providers`, and blocks while it reads their files.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] for a bad setting or placeholder. Otherwise why no bootstrap broker could be used:
    /// at once if trying again cannot help, else after the connect timeout. A port with
    /// another security protocol often just closes the connection, as a proxy without a backend
    /// does. That is retried, and the error names the protocol that the port probably has.
    ///
    /// # Cancellation
    ///
    /// Dropping the future closes whatever it had opened.
    pub async fn connect(mut self) -> Result<Client> {
        if let Some(mistake) = self.mistake {
            return Err(mistake);
        }
        self.resolve()?;
        if self.settings.client.bootstrap.is_empty() {
            let message = "no broker to connect to: give the bootstrap brokers as host:port";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let cluster = Cluster::connect(self.settings, self.environment).await?;
        Ok(Client { cluster })
    }

    fn load(mut self, read: impl FnOnce(&mut Loader<'_>) -> Result<()>) -> Result<Self> {
        let mut loader = self.loader();
        read(&mut loader)?;
        for warning in loader.warnings {
            tracing::warn!("{warning}");
        }
        Ok(self)
    }

    fn note_mistake(&mut self, what: &str, why: &str) {
        let error = Error::new(ErrorKind::Config, format!("{what} is not valid: {why}"));
        self.mistake.get_or_insert(error);
    }

    fn loader(&mut self) -> Loader<'_> {
        Loader::new(&mut self.settings, &mut self.security, &mut self.unresolved)
    }

    pub(crate) fn registry_settings(&self) -> Result<RegistrySettings> {
        self.unresolved.registry_settings(|| {
            let mut brokers = self.clone();
            brokers.loader().resolve_placeholders()?;
            Ok(brokers.security)
        })
    }

    /// Settles what depends on several keys, now that no more can come, and checks the whole.
    pub(crate) fn resolve(&mut self) -> Result<()> {
        self.loader().resolve_placeholders()?;
        self.security.apply(&mut self.settings.client)?;
        self.settings.client.route.validate()?;
        for &role in &self.roles {
            self.settings.mistakes(role).check()?;
        }
        self.settings.validate()
    }
}
