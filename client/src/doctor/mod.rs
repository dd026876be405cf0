//! Finds out why a cluster cannot be used, or what would go wrong later. See [`Doctor`].

mod age;
mod coordinators;
mod fetch;
mod key_rule;
mod link;
mod placement;
mod reach;
mod replicas;
mod report;
mod retention;
mod rights;
mod settings;
mod silence;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::BrokerId;

pub(crate) use fetch::LAST_BY_NAME;
pub use key_rule::KeyRule;
pub use placement::KeyPlacement;
pub use report::{Check, Report, Status, Step};

use crate::admin::Admin;
use crate::cluster::{Cluster, CoordinatorKey, Topic, View, check_topic_name};
use crate::error::{Error, ErrorKind, Result};
use crate::net::Connection;
use crate::{Client, ClientBuilder};

/// Long enough for a leader or a coordinator that is just moving.
const RETRY_FOR: Duration = Duration::from_secs(2);

/// Walks the steps that a client takes, from DNS to a fetch, and reports on each.
///
/// It changes nothing: it joins no group, stores no record and creates no topic. It starts from
/// settings and not from a [`Client`], because it is needed most where connecting fails.
///
/// ```no_run
/// # async fn example() -> steady_kafka_client::Result<()> {
/// # use steady_kafka_client::{Client, doctor::Doctor};
/// let settings = Client::builder().properties_file("client.properties")?;
/// let report = Doctor::new(settings.clone()).topic("orders").group("billing").run().await?;
/// for warning in report.warnings() {
///     eprintln!("{warning}");
/// }
/// report.require_no_failure()?;
/// let kafka = settings.connect().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Doctor {
    builder: ClientBuilder,
    topics: Vec<Arc<str>>,
    group: Option<Arc<str>>,
    limit: Duration,
}

impl Doctor {
    /// Examines the cluster that these settings lead to.
    pub fn new(settings: ClientBuilder) -> Self {
        Self {
            builder: settings,
            topics: Vec::new(),
            group: None,
            limit: Duration::from_secs(10),
        }
    }

    /// Looks at this topic in place of all, and also at the rights to it, the link to its leaders
    /// and the placement of its keys. It may be called for several.
    pub fn topic(mut self, name: impl Into<String>) -> Self {
        self.topics.push(name.into().into());
        self
    }

    /// Also looks at this group's coordinator, the rights to it and its lag.
    pub fn group(mut self, id: impl Into<String>) -> Self {
        self.group = Some(id.into().into());
        self
    }

    /// How long one step may take. The default is 10 s. Brokers are examined side by side, so the
    /// whole takes ten times this at the very most, however many there are.
    pub fn step_timeout(mut self, timeout: Duration) -> Self {
        self.limit = timeout;
        self
    }

    /// Examines the cluster.
    ///
    /// # Errors
    ///
    /// Only [`ErrorKind::Config`], for settings or names that are not valid. Whatever is wrong with
    /// the cluster or the way to it is in the report.
    ///
    /// # Cancellation
    ///
    /// Dropping the future closes whatever it had opened.
    pub async fn run(self) -> Result<Report> {
        let Self {
            mut builder,
            mut topics,
            group,
            limit,
        } = self;
        if let Some(mistake) = builder.mistake {
            return Err(mistake);
        }
        builder.resolve()?;
        topics.sort();
        topics.dedup();
        topics.iter().try_for_each(|name| check_topic_name(name))?;
        let mistake = match () {
            () if builder.settings.client.bootstrap.is_empty() => {
                Some("no broker to examine: give the bootstrap brokers as host:port")
            }
            () if group.as_deref() == Some("") => Some("the group id is empty"),
            () if limit.is_zero() || limit > Duration::from_secs(3600) => {
                Some("the step timeout must be above zero, and an hour at most")
            }
            () => None,
        };
        if let Some(message) = mistake {
            return Err(Error::new(ErrorKind::Config, message));
        }
        let client = Client {
            cluster: Cluster::start(builder.settings, builder.environment),
        };
        let mut visit = Visit {
            admin: Admin::new(&client).retry_for(RETRY_FOR),
            client,
            topics,
            group: group.map(CoordinatorKey::Group),
            limit,
            view: View::default(),
            reached: BTreeMap::new(),
        };
        Ok(Report::new(visit.examine().await))
    }
}

/// One examination, and what its steps have learnt so far.
struct Visit {
    client: Client,
    admin: Admin,
    /// The topics that were named, sorted.
    topics: Vec<Arc<str>>,
    group: Option<CoordinatorKey>,
    limit: Duration,
    view: View,
    /// The advertised brokers that answer.
    reached: BTreeMap<BrokerId, Connection>,
}

impl Visit {
    async fn examine(&mut self) -> Vec<Check> {
        let mut checks = Vec::new();
        if !self.reach(&mut checks).await {
            return checks;
        }
        checks.extend(self.leaders());
        let (settings, coordinator) =
            tokio::join!(biased; self.topic_settings(), self.coordinators());
        checks.extend(self.replicas(&settings));
        checks.extend(self.durability(&settings));
        checks.extend(coordinator.checks);
        let (rights, retention) =
            tokio::join!(biased; self.rights(), self.retention(coordinator.serves_group));
        checks.extend(rights.into_iter().chain(retention));
        // One after the other, so that nothing else is on the link while it is measured.
        checks.extend(self.link().await);
        checks.extend(self.placement().await);
        checks
    }

    fn cluster(&self) -> &Cluster {
        &self.client.cluster
    }

    /// The topics that were named and can be seen.
    fn named(&self) -> Vec<&Topic> {
        let found = self
            .topics
            .iter()
            .filter_map(|name| self.view.topic(name).ok());
        found.map(|topic| &**topic).collect()
    }

    /// Those, or if none was named, all but the one that the coordinator step looks at.
    fn examined(&self) -> Vec<&Topic> {
        if !self.topics.is_empty() {
            return self.named();
        }
        let all = self.view.topics.values().map(|topic| &**topic);
        all.filter(|topic| !topic.partitions.is_empty() && &*topic.name != coordinators::TOPIC)
            .collect()
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| Err(too_late(self.limit));
        tokio::time::timeout(self.limit, work)
            .await
            .unwrap_or_else(late)
    }
}

fn too_late(limit: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("no answer in {limit:?}"))
}
