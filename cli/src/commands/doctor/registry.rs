//! The step `registry`: whether a schema registry can be used, and what it has for each topic.

use std::time::Duration;

use steady_kafka::doctor::Status;
use steady_kafka::registry::{Registry, Version};

use super::finding::Finding;
use crate::exit::Result;

/// There are no findings if no registry is named.
pub async fn examine(
    registry: Result<Option<Registry>>,
    topics: &[String],
    timeout: Duration,
) -> Vec<Finding> {
    let registry = match registry {
        Ok(Some(registry)) => registry,
        Ok(None) => return Vec::new(),
        Err(failure) => return vec![finding(Status::Failed, failure.to_string())],
    };
    let it = format!("the schema registry at {}", registry.addresses());
    let failed = |why| finding(Status::Failed, why);
    if let Err(why) = within(timeout, &it, registry.ping()).await {
        return vec![failed(why)];
    }
    let mut findings = vec![finding(Status::Ok, format!("{it} answers"))];
    for topic in topics {
        let subject = format!("{topic}-value");
        let latest = within(timeout, &it, registry.version(&subject, Version::Latest)).await;
        findings.push(match latest {
            Ok(Some(found)) => {
                let (version, id, language) = (found.version(), found.id(), found.schema().schema_type());
                let message = format!("subject {subject:?} is at version {version}, which is schema {id} in {language}");
                finding(Status::Ok, message)
            }
            Ok(None) => {
                let message = format!("there is no subject {subject:?}. The topic may have no schema, or another subject");
                finding(Status::Unknown, message)
            }
            Err(why) => failed(format!("subject {subject:?}: {why}")),
        });
    }
    findings
}

async fn within<T>(
    timeout: Duration,
    registry: &str,
    work: impl Future<Output = steady_kafka::Result<T>>,
) -> Result<T, String> {
    match tokio::time::timeout(timeout, work).await {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err(format!("{registry} has not answered in {timeout:?}")),
    }
}

fn finding(status: Status, message: String) -> Finding {
    Finding {
        step: "registry".into(),
        status,
        message,
        error: None,
        bytes_per_second: None,
    }
}
