//! Reading configs from the brokers, and telling a refusal from an outage.

use steady_kafka_client::admin::{Admin, ConfigEntry, ConfigResource};
use steady_kafka_client::{ErrorKind, Result};
use steady_kafka_protocol::ErrorCode;

pub(super) async fn describe(admin: &Admin, resource: ConfigResource) -> Result<Vec<ConfigEntry>> {
    let found = admin.describe_configs([resource]).await.all()?;
    Ok(found.into_values().flatten().collect())
}

/// `None` if the brokers do not show the group's configs to this client.
pub(super) async fn describe_group(admin: &Admin, group: &str) -> Result<Option<Vec<ConfigEntry>>> {
    unless_withheld(describe(admin, ConfigResource::Group(group.into())).await)
}

pub(super) fn value_of<'a>(settings: &'a [ConfigEntry], name: &str) -> Option<&'a str> {
    settings.iter().find(|entry| entry.name() == name)?.value()
}

/// `None` if asking again would not help, because the client lacks the ACL or the service lacks
/// such configs. Any other failure stays an error, so that no guess outlives an outage.
pub(super) fn unless_withheld<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(found) => Ok(Some(found)),
        Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported) => {
            Ok(None)
        }
        Err(error) if error.code() == Some(ErrorCode::INVALID_REQUEST.0) => Ok(None),
        Err(error) => Err(error),
    }
}
