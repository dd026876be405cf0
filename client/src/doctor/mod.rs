//! Finds out why a cluster cannot be used, or what would go wrong later. See [`Doctor`].

mod coordinators;
mod fetch;
mod key_rule;
mod key_sample;
mod lag;
mod link;
mod placement;
mod reach;
mod replicas;
mod report;
mod retention;
mod rights;
mod settings;
mod silence;
mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::BrokerId;

pub use key_rule::KeyRule;
pub use placement::KeyPlacement;
pub(crate) use placement::check_default_partitioner;
pub use report::{Check, Report, Status, Step};

use crate::admin::Admin;
use crate::cluster::{Cluster, CoordinatorKey, Topic, View, check_topic_name};
use crate::error::{Error, ErrorKind, Result};
use crate::net::Connection;
use crate::{Client, ClientBuilder};

/// How long a request is retried, which is enough for a leader or a coordinator to move.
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
    step_timeout: Duration,
    stuck_after: Duration,
}

impl Doctor {
    /// Examines the cluster that these settings lead to.
    pub fn new(settings: ClientBuilder) -> Self {
        Self {
            builder: settings,
            topics: Vec::new(),
            group: None,
            step_timeout: Duration::from_secs(10),
            stuck_after: Duration::ZERO,
        }
    }

    /// Looks at this topic in place of all, and also at the rights to it, the link to its leaders
    /// and the placement of its keys. It may be called for several.
    pub fn topic(mut self, name: impl Into<String>) -> Self {
        self.topics.push(name.into().into());
        self
    }

    /// Also looks at this group's coordinator, the rights to it and its lag. To tell whether it is
    /// stuck, also set [`stuck_after`](Self::stuck_after).
    pub fn group(mut self, id: impl Into<String>) -> Self {
        self.group = Some(id.into().into());
        self
    }

    /// Watches a group that lags, and calls it stuck if an offset stands still for this long, such as
    /// [`LagMonitor::STUCK_AFTER`](crate::admin::LagMonitor::STUCK_AFTER). That takes twice the time at
    /// most. The default is zero, which takes one look and does not hold up a service's start.
    pub fn stuck_after(mut self, time: Duration) -> Self {
        self.stuck_after = time;
        self
    }

    /// How long one step may take, besides the time for which a group is watched. The default is 10 s.
    /// Brokers are examined side by side, so the whole takes eleven times this at the very most.
    pub fn step_timeout(mut self, timeout: Duration) -> Self {
        self.step_timeout = timeout;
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
            step_timeout,
            stuck_after,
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
            () if step_timeout.is_zero() || step_timeout > Duration::from_secs(3600) => {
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
        let survey = Survey {
            admin: Admin::new(&client).retry_for(RETRY_FOR),
            client,
            topics,
            group: group.map(CoordinatorKey::Group),
            step_timeout,
            stuck_after,
            view: View::default(),
            reached: BTreeMap::new(),
        };
        Ok(Report::new(examine(survey).await))
    }
}

/// Runs every step, in the order in which a client would meet them.
async fn examine(mut survey: Survey) -> Vec<Check> {
    let settings = survey.cluster().settings();
    let kept = [
        ("producer", &settings.producer.mistakes),
        ("consumer", &settings.consumer.mistakes),
    ];
    let mut checks = Vec::from_iter(kept.iter().filter_map(|(role, mistakes)| {
        let message = format!("a {role} would refuse {}", mistakes.check().err()?);
        Some(Check::warning(Step::Settings, message))
    }));
    if !reach::check(&mut survey, &mut checks).await {
        return checks;
    }
    let survey = &survey;
    checks.extend(replicas::leaders(survey));
    let (settings, coordinators) =
        tokio::join!(biased; settings::of_examined_topics(survey), coordinators::check(survey));
    checks.extend(replicas::in_sync_replicas(survey, &settings));
    checks.extend(replicas::durability(survey, &settings));
    checks.extend(coordinators.checks);
    let retention = retention::check(survey, coordinators.serves_group);
    let lag = lag::check(survey, coordinators.serves_group);
    let (rights, retention, lag) = tokio::join!(biased; rights::check(survey), retention, lag);
    checks.extend(rights.into_iter().chain(retention).chain(lag));
    // These run one after the other, so that nothing else is on the link while it is measured.
    checks.extend(link::check(survey).await);
    checks.extend(placement::check(survey).await);
    checks
}

/// What the steps are given. The first step fills in `view` and `reached`, and the others only read.
struct Survey {
    client: Client,
    admin: Admin,
    /// The topics that were named, sorted.
    topics: Vec<Arc<str>>,
    group: Option<CoordinatorKey>,
    step_timeout: Duration,
    stuck_after: Duration,
    view: View,
    /// The advertised brokers that answer.
    reached: BTreeMap<BrokerId, Connection>,
}

impl Survey {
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

    /// The named topics. If none was named, every topic but `__consumer_offsets`, which has its own step.
    fn examined(&self) -> Vec<&Topic> {
        if !self.topics.is_empty() {
            return self.named();
        }
        let all = self.view.topics.values().map(|topic| &**topic);
        all.filter(|topic| !topic.partitions.is_empty() && &*topic.name != coordinators::TOPIC)
            .collect()
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| Err(too_late(self.step_timeout));
        tokio::time::timeout(self.step_timeout, work)
            .await
            .unwrap_or_else(late)
    }
}

fn too_late(step_timeout: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("no answer in {step_timeout:?}"))
}
