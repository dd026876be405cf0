//! The handle to a cluster, and its builder.

use std::fmt;
use std::time::Duration;

use crate::address::Address;
use crate::cluster::{Cluster, check_topic_name};
use crate::config::{Held, Settings};
use crate::environment::Environment;
use crate::error::{Error, ErrorKind, Result};
use crate::health::LinkHealth;
use crate::{Sasl, Tls};

/// A handle to one Kafka cluster, from which producers, consumers and readers are built.
///
/// Clones share metadata and measurements. Its background task ends with the last clone and the
/// last thing built from it.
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

    /// The id of the cluster, which brokers have from 0.10.1.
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
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientBuilder {
    pub(crate) settings: Settings,
    pub(crate) held: Held,
    pub(crate) environment: Environment,
    pub(crate) mistake: Option<Error>,
}

impl ClientBuilder {
    /// The brokers to contact first, as `host:port[,host:port...]`.
    pub fn bootstrap(mut self, addresses: impl AsRef<str>) -> Self {
        match Address::parse_list(addresses.as_ref()) {
            Ok(list) => self.settings.client.bootstrap = list,
            Err(error) => self.mistake = self.mistake.or(Some(error)),
        }
        self
    }

    /// The name that brokers see in their logs and quotas. The default is `steady-kafka`.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.settings.client.client_id = id.into();
        self
    }

    /// How long a connection that owes a reply may be silent. The default is 30 s.
    ///
    /// This is no limit on a whole request: it starts again whenever bytes arrive.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.settings.client.request_timeout = timeout;
        self
    }

    /// How long to try for a first broker, and for a group's coordinator. The default is 30 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.client.connect_timeout = timeout;
        self
    }

    /// Encrypts every connection. This takes the place of all `ssl.*` properties.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.settings.client.tls = Some(tls);
        self
    }

    /// Logs in on every connection. This takes the place of all `sasl.*` properties.
    ///
    /// It also promises that no broker is older than 0.10, because a SASL listener does not allow
    /// the harmless request that would find out.
    pub fn sasl(mut self, sasl: Sasl) -> Self {
        self.settings.client.sasl = Some(sasl);
        self
    }

    /// Connects to the cluster, and returns once a broker has answered.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] for a bad setting. Otherwise why no bootstrap broker could be used:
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
}
