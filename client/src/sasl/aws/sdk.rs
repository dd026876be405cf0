//! Credentials from AWS's own SDK: its default chain, a profile, or an assumed role.
//!
//! The SDK's providers are built anew for each call, because they read the shared files only once
//! and other programs rewrite those. The caller keeps credentials until they are due.

use std::error::Error as _;

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::settings::CredentialsSource;
use super::{AwsCredentials, AwsRole, MskIam, region, sdk_http};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::sasl::failure;
use crate::sasl::provider::Provider;
use crate::secret::Secret;

pub(super) fn provider(settings: MskIam, cluster_region: String) -> Provider<AwsCredentials> {
    let name = match (&settings.role, &settings.source) {
        (Some(role), _) => format!("assuming the AWS role {:?}", role.arn),
        (None, CredentialsSource::Profile(name)) => format!("the AWS profile {name:?}"),
        (None, _) => "AWS's default credential chain".into(),
    };
    Provider::new(&name, move || {
        // The SDK's own log lines can show a whole request or reply. Its errors give the cause.
        load(settings.clone(), cluster_region.clone()).with_subscriber(NoSubscriber::default())
    })
}

async fn load(settings: MskIam, cluster_region: String) -> Result<AwsCredentials> {
    let sts_region = match (settings.role.as_ref()).and_then(|role| role.sts_region.clone()) {
        Some(region) => region,
        None => region::from_environment()?.unwrap_or(cluster_region),
    };
    let region = Region::new(sts_region);
    let mut credentials = from_source(&settings.source, &region).await?;
    if let Some(role) = settings.role {
        credentials = assume(role, credentials, &region).await?;
    }
    let mut ours =
        AwsCredentials::new(credentials.access_key_id(), credentials.secret_access_key());
    ours.expires_at = credentials.expiry();
    Ok(ours.session_token(credentials.session_token().unwrap_or_default()))
}

fn loader(region: &Region) -> aws_config::ConfigLoader {
    aws_config::defaults(BehaviorVersion::latest())
        .http_client(sdk_http::client())
        .region(region.clone())
}

async fn from_source(source: &CredentialsSource, region: &Region) -> Result<Credentials> {
    match source {
        CredentialsSource::Default => {
            let chain = loader(region).load().await.credentials_provider();
            let chain = chain.ok_or_else(|| Error::new(ErrorKind::Config, "it is empty"))?;
            chain.provide_credentials().await.map_err(explain)
        }
        // The default chain would prefer the environment's keys, even if it were given this name.
        CredentialsSource::Profile(name) => {
            let config = ProviderConfig::without_region()
                .with_behavior_version(Some(BehaviorVersion::latest()))
                .with_http_client(sdk_http::client())
                .with_region(Some(region.clone()));
            let profile = ProfileFileCredentialsProvider::builder().configure(&config);
            let profile = profile.profile_name(name).build();
            let outcome = profile.provide_credentials().await;
            outcome.map_err(|error| match error {
                CredentialsError::CredentialsNotLoaded(_) => {
                    failure("AWS's config and credentials files have no credentials for it")
                }
                other => explain(other),
            })
        }
        CredentialsSource::Given(provider) => {
            let given = provider.get().await?;
            Ok(Credentials::new(
                given.access_key_id.expose(),
                given.secret_access_key.expose(),
                given.session_token.map(|token| token.expose().into()),
                given.expires_at,
                "steady-kafka",
            ))
        }
    }
}

async fn assume(role: AwsRole, caller: Credentials, region: &Region) -> Result<Credentials> {
    let mut loader = loader(region).credentials_provider(caller);
    if role.use_fips {
        loader = loader.use_fips(true);
    }
    let mut builder = AssumeRoleProvider::builder(role.arn)
        .session_name(role.session_name)
        .configure(&loader.load().await);
    if let Some(id) = role.external_id.as_ref().map(Secret::expose) {
        builder = builder.external_id(id);
    }
    let provider = builder.build().await;
    provider.provide_credentials().await.map_err(explain)
}

/// The SDK's error is not kept as the source, since its `Debug` output can show a whole reply.
fn explain(error: CredentialsError) -> Error {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let mut causes = Vec::from_iter(causes.map(|cause| cause.to_string()));
    causes.dedup();
    if causes.is_empty() {
        causes.push(error.to_string());
    }
    let kind = match error {
        CredentialsError::InvalidConfiguration(_) | CredentialsError::NonRecoverable(_) => {
            ErrorKind::Authentication
        }
        _ => ErrorKind::Credentials,
    };
    Error::new(kind, printable(&causes.join(": ")))
}
