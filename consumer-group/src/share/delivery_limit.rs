//! How often the group delivers a record. No share response has this limit, so it is read from the
//! group's configuration.

use std::fmt;

use steady_kafka_client::admin::{Admin, ConfigEntry, ConfigResource};
use steady_kafka_client::{Error, ErrorKind, Result};

use super::configs::{describe, unless_withheld, value_of};

const GROUP_SETTING: &str = "share.delivery.count.limit";
const BROKER_SETTING: &str = "group.share.delivery.count.limit";
const KAFKA_DEFAULT: i16 = 5;
/// The lowest limit that Kafka lets an operator set.
const KAFKA_MINIMUM: i16 = 2;
/// How many brokers are tried for their limit. Each that is down costs the admin's retry time.
const MAX_BROKERS_ASKED: usize = 3;

/// The limit, or `None` if the brokers do not show it to this client. An outage never gives `None`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DeliveryLimit(Option<i16>);

impl DeliveryLimit {
    /// The limit among a group's `settings`. If groups have no limits of their own, a broker is
    /// asked for the one that they all share.
    pub async fn read(admin: &Admin, settings: &[ConfigEntry]) -> Result<Self> {
        if let Some(limit) = find(settings, GROUP_SETTING) {
            return Ok(Self(Some(limit)));
        }
        let Some(cluster) = unless_withheld(admin.describe_cluster().await)? else {
            return Ok(Self(None));
        };
        let brokers: Vec<_> = cluster.brokers().iter().map(|it| it.id()).collect();
        Self::of_brokers(brokers, |id| async move {
            let settings = describe(admin, ConfigResource::Broker(id)).await?;
            Ok(find(&settings, BROKER_SETTING))
        })
        .await
    }

    /// The limit of the first broker that answers.
    async fn of_brokers<F>(brokers: Vec<i32>, ask: impl Fn(i32) -> F) -> Result<Self>
    where
        F: Future<Output = Result<Option<i16>>>,
    {
        let mut found = Err(Error::new(
            ErrorKind::Network,
            "the cluster lists no brokers",
        ));
        for id in brokers.into_iter().take(MAX_BROKERS_ASKED) {
            found = unless_withheld(ask(id).await);
            if found.is_ok() {
                break;
            }
        }
        Ok(Self(found?.flatten()))
    }

    #[cfg(test)]
    pub fn of(limit: i16) -> Self {
        Self(Some(limit))
    }

    pub fn is_known(self) -> bool {
        self.0.is_some()
    }

    /// Whether the broker may discard a record that is not finished on this delivery. Whatever keeps
    /// a record from being lost goes by this.
    pub fn may_be_reached(self, delivery_count: i16) -> bool {
        delivery_count >= self.0.unwrap_or(KAFKA_MINIMUM)
    }

    /// Whether such a record is reported as discarded. An unknown limit is taken to be Kafka's
    /// default here, or every second restart of a healthy member would end in an error.
    pub fn is_reached(self, delivery_count: i16) -> bool {
        delivery_count >= self.0.unwrap_or(KAFKA_DEFAULT)
    }
}

fn find(settings: &[ConfigEntry], name: &str) -> Option<i16> {
    value_of(settings, name)?.parse().ok()
}

impl fmt::Display for DeliveryLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(limit) => write!(f, "{GROUP_SETTING} is {limit}"),
            None => write!(
                f,
                "this client cannot read {GROUP_SETTING}, which is {KAFKA_DEFAULT} by default and \
                 at least {KAFKA_MINIMUM}"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_a_refusal_leaves_the_brokers_limit_unknown() {
        let read = |answers: [Result<i16, ErrorKind>; 2]| {
            let answers = answers.map(|it| it.map(Some).map_err(|kind| Error::new(kind, "no")));
            let ask = |id: i32| ready(answers[id as usize].clone());
            let found = DeliveryLimit::of_brokers(vec![0, 1], ask).now_or_never();
            found.unwrap().map(|it| it.0).map_err(|error| error.kind())
        };
        let down = Err(ErrorKind::Network);
        assert_eq!(read([down, Ok(3)]), Ok(Some(3)));
        assert_eq!(read([down, down]), Err(ErrorKind::Network));
        assert_eq!(read([Err(ErrorKind::Denied), down]), Ok(None));
    }
}
