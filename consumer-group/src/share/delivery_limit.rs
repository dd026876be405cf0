//! How often the group delivers a record. No share response has this limit, so it is read from the
//! group's configuration.

use std::fmt;

use steady_kafka_client::admin::{Admin, ConfigEntry, ConfigResource};

const GROUP_SETTING: &str = "share.delivery.count.limit";
const BROKER_SETTING: &str = "group.share.delivery.count.limit";
const KAFKA_DEFAULT: i16 = 5;

/// The limit, or `None` if it could not be read. Kafka's default is then assumed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DeliveryLimit(Option<i16>);

impl DeliveryLimit {
    /// The limit among a group's `settings`. A broker whose groups have no limits of their own is
    /// asked for the one that they all share.
    pub async fn read(admin: &Admin, settings: &[ConfigEntry]) -> Self {
        let find = |settings: &[ConfigEntry], name| {
            let entry = settings.iter().find(|entry| entry.name() == name)?;
            entry.value()?.parse().ok()
        };
        let of_broker = async || {
            let id = admin.describe_cluster().await.ok()?.brokers().first()?.id();
            let found = admin.describe_configs([ConfigResource::Broker(id)]).await;
            find(&found.all().ok()?.pop_first()?.1, BROKER_SETTING)
        };
        Self(match find(settings, GROUP_SETTING) {
            None => of_broker().await,
            found => found,
        })
    }

    #[cfg(test)]
    pub fn of(limit: i16) -> Self {
        Self(Some(limit))
    }

    pub fn is_known(self) -> bool {
        self.0.is_some()
    }

    /// Whether the broker discards a record that is not finished on this delivery.
    pub fn is_reached(self, delivery_count: i16) -> bool {
        delivery_count >= self.0.unwrap_or(KAFKA_DEFAULT)
    }
}

impl fmt::Display for DeliveryLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(limit) => write!(f, "{GROUP_SETTING} is {limit}"),
            None => write!(
                f,
                "{GROUP_SETTING} could not be read, and is assumed to be {KAFKA_DEFAULT}"
            ),
        }
    }
}
