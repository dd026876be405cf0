//! What a member has to know of its group's configuration.

use steady_kafka_client::Result;
use steady_kafka_client::admin::{Admin, ConfigResource};

use super::configs::{describe, unless_withheld, value_of};
use super::delivery_limit::DeliveryLimit;

/// A name and a value.
pub(super) type Setting = (&'static str, &'static str);

pub(super) const READ_COMMITTED: Setting = ("share.isolation.level", "read_committed");

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct GroupConfig {
    pub delivery_limit: DeliveryLimit,
    /// Whether the brokers are known to keep open and aborted transactions from the group.
    pub is_read_committed: bool,
}

impl GroupConfig {
    /// `None` if the brokers do not show the group's configs to this client. The delivery limit
    /// is read only if `with_limit`.
    pub async fn read(admin: &Admin, group: &str, with_limit: bool) -> Result<Option<Self>> {
        let settings = describe(admin, ConfigResource::Group(group.into())).await;
        let Some(settings) = unless_withheld(settings)? else {
            return Ok(None);
        };
        let (name, wanted) = READ_COMMITTED;
        Ok(Some(Self {
            delivery_limit: match with_limit {
                true => DeliveryLimit::read(admin, &settings).await?,
                false => DeliveryLimit::default(),
            },
            is_read_committed: value_of(&settings, name)
                .is_some_and(|value| value.eq_ignore_ascii_case(wanted)),
        }))
    }
}
