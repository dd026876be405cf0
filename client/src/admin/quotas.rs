//! Limits on users, client ids and addresses.

use std::collections::BTreeMap;
use std::fmt;

use steady_kafka_protocol::messages::{
    AlterClientQuotasRequest, DescribeClientQuotasRequest, alter_client_quotas,
};

use super::call::{Answers, BrokerCall, check_with};
use super::operation::{Key, Mode, Operation};
use super::route::Route;
use super::{Admin, Results};
use crate::error::{Annotate, Error, Result};

const LIST: Operation = Operation::reads("list quotas", "DescribeConfigs on the cluster");
const ALTER: Operation = Operation::sets("change the quotas of", "AlterConfigs on the cluster");

type Changes = BTreeMap<String, Option<f64>>;

/// Whom a quota limits: a user, a client id, both together, or an IP address. `None` for a name
/// stands for everyone who has no quota of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[must_use]
pub struct QuotaEntity(BTreeMap<String, Option<String>>);

impl QuotaEntity {
    /// An entity that names nobody yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A user, without `User:` before the name.
    pub fn user(self, name: Option<&str>) -> Self {
        self.with("user", name)
    }

    /// A `client.id`.
    pub fn client_id(self, id: Option<&str>) -> Self {
        self.with("client-id", id)
    }

    /// An IP address.
    pub fn ip(self, address: Option<&str>) -> Self {
        self.with("ip", address)
    }

    /// Each part's kind (`user`, `client-id` or `ip`) and name.
    pub fn parts(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().map(|(kind, name)| (&**kind, name.as_deref()))
    }

    fn with(mut self, kind: &str, name: Option<&str>) -> Self {
        self.0.insert(kind.into(), name.map(str::to_owned));
        self
    }
}

impl fmt::Display for QuotaEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().map(|(kind, name)| match name {
            Some(name) => format!("{kind} {name:?}"),
            None => format!("the default {kind}"),
        });
        f.write_str(&parts.collect::<Vec<_>>().join(" with "))
    }
}

impl Key for QuotaEntity {
    fn add_context(&self, verb: &str, error: Error) -> Error {
        error.context(format_args!("cannot {verb} {self}"))
    }
}

impl Admin {
    /// Every entity that has quotas, and its limits by name. Needs Kafka 2.6.
    ///
    /// # Errors
    ///
    /// See [`Admin`].
    pub async fn list_quotas(&self) -> Result<BTreeMap<QuotaEntity, BTreeMap<String, f64>>> {
        self.run_one(LIST, Route::Any, list).await
    }

    /// Sets limits such as `producer_byte_rate`, or with `None` removes them. The changes to one
    /// entity are made together, and leave its other limits. Needs Kafka 2.6.
    pub async fn alter_quotas(
        &self,
        changes: impl IntoIterator<Item = (QuotaEntity, impl Into<String>, Option<f64>)>,
    ) -> Results<QuotaEntity> {
        self.change_quotas(changes, Mode::Execute).await
    }

    pub(super) async fn change_quotas(
        &self,
        changes: impl IntoIterator<Item = (QuotaEntity, impl Into<String>, Option<f64>)>,
        mode: Mode,
    ) -> Results<QuotaEntity> {
        let mut all = BTreeMap::<_, Changes>::new();
        for (entity, name, value) in changes {
            all.entry(entity).or_default().insert(name.into(), value);
        }
        let ask = |call, changes| alter(call, changes, mode);
        self.run(ALTER.under(mode), Vec::from_iter(all), |_| Route::Any, ask)
            .await
    }
}

async fn list(call: BrokerCall) -> Result<BTreeMap<QuotaEntity, BTreeMap<String, f64>>> {
    let reply = call.send(&DescribeClientQuotasRequest::default()).await?;
    check_with(reply.error_code, reply.error_message)?;
    let entries = reply.entries.into_iter().flatten().map(|entry| {
        let parts = entry
            .entity
            .into_iter()
            .map(|p| (p.entity_type, p.entity_name));
        let limits = entry
            .values
            .into_iter()
            .map(|limit| (limit.key, limit.value));
        (QuotaEntity(parts.collect()), limits.collect())
    });
    Ok(entries.collect())
}

async fn alter(
    call: BrokerCall,
    changes: Vec<(QuotaEntity, Changes)>,
    mode: Mode,
) -> Answers<QuotaEntity> {
    let mut request = AlterClientQuotasRequest {
        validate_only: call.validate_only(mode)?,
        ..Default::default()
    };
    for (entity, changes) in changes {
        let parts = entity.0.into_iter().map(|(entity_type, entity_name)| {
            alter_client_quotas::EntityPart {
                entity_type,
                entity_name,
            }
        });
        let changes = changes
            .into_iter()
            .map(|(key, value)| alter_client_quotas::Change {
                key,
                value: value.unwrap_or_default(),
                remove: value.is_none(),
            });
        request.entries.push(alter_client_quotas::RequestEntry {
            entity: parts.collect(),
            ops: changes.collect(),
        });
    }
    let answers = call.send(&request).await?.entries.into_iter().map(|entry| {
        let parts = entry
            .entity
            .into_iter()
            .map(|p| (p.entity_type, p.entity_name));
        (
            QuotaEntity(parts.collect()),
            check_with(entry.error_code, entry.error_message),
        )
    });
    Ok(answers.collect())
}
