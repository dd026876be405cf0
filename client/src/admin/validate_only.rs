//! Asking the brokers whether they would make a change.

use super::operation::Mode;
use super::{Admin, ConfigChanges, ConfigResource, NewPartitions, NewTopic, QuotaEntity, Results};

/// The changes that Kafka can check without making them, from [`Admin::validate_only`].
///
/// Each call gives the results that the change would have now. It needs the same rights.
///
/// # Errors
///
/// Those of [`Admin`]. A broker that might make the change all the same is sent nothing, and gives
/// [`Unsupported`](crate::ErrorKind::Unsupported): Kafka 0.10.1, and KRaft mode before 3.3.
///
/// # Cancellation
///
/// Nothing has changed.
#[derive(Clone, Copy, Debug)]
pub struct ValidateOnly<'a>(&'a Admin);

impl Admin {
    /// The calls that can check a change without making it.
    ///
    /// ```no_run
    /// # use steady_kafka_client::admin::{Admin, NewTopic};
    /// # async fn example(admin: Admin) -> steady_kafka_client::Result<()> {
    /// let orders = NewTopic::new("orders").partitions(6).replicas(3);
    /// admin.validate_only().create_topics([orders]).await.all()?;
    /// # Ok(()) }
    /// ```
    pub fn validate_only(&self) -> ValidateOnly<'_> {
        ValidateOnly(self)
    }
}

impl ValidateOnly<'_> {
    /// Checks [`Admin::create_topics`]. Needs Kafka 0.10.2.
    pub async fn create_topics(
        self,
        topics: impl IntoIterator<Item = NewTopic>,
    ) -> Results<String> {
        let topics = topics.into_iter().collect();
        self.0.create(topics, Mode::Validate).await
    }

    /// Checks [`Admin::add_partitions`].
    pub async fn add_partitions(
        self,
        totals: impl IntoIterator<Item: Into<NewPartitions>>,
    ) -> Results<String> {
        let totals = totals.into_iter().map(Into::into).collect();
        self.0.grow(totals, Mode::Validate).await
    }

    /// Checks [`Admin::alter_configs`].
    pub async fn alter_configs(
        self,
        changes: impl IntoIterator<Item = (ConfigResource, ConfigChanges)>,
    ) -> Results<ConfigResource> {
        let changes = changes.into_iter().collect();
        self.0.change_configs(changes, Mode::Validate).await
    }

    /// Checks [`Admin::alter_quotas`].
    pub async fn alter_quotas(
        self,
        changes: impl IntoIterator<Item = (QuotaEntity, impl Into<String>, Option<f64>)>,
    ) -> Results<QuotaEntity> {
        self.0.change_quotas(changes, Mode::Validate).await
    }
}
