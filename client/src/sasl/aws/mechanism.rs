//! The two mechanisms that carry a signed request. Each login gets a new signature, from
//! credentials that all connections share.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use super::settings::CredentialsSource;
use super::signature::Signer;
use super::{AwsCredentials, MskIam, region};
use crate::error::{Error, ErrorKind, Result};
use crate::sasl::provider::Provider;
use crate::sasl::token_cache::TokenCache;
use crate::sasl::{BearerToken, BoxFuture, LoginContext, SaslExchange, SaslMechanism};

/// How the signed request travels.
#[derive(Clone, Copy)]
pub(in crate::sasl) enum Form {
    AwsMskIam,
    OAuthBearer,
}

struct Iam {
    settings: MskIam,
    form: Form,
    /// Made at the first login, since a source may need the region, which comes from a broker's name.
    credentials: OnceLock<TokenCache<AwsCredentials>>,
}

pub(in crate::sasl) fn mechanism(
    mut settings: MskIam,
    form: Form,
) -> Result<Arc<dyn SaslMechanism>> {
    if let Some(name) = &mut settings.region {
        *name = region::checked("the AWS region", name)?;
    }
    if let Some(name) = (settings.role.as_mut()).and_then(|role| role.sts_region.as_mut()) {
        *name = region::checked("the STS region", name)?;
    }
    #[cfg(not(feature = "aws-config"))]
    if settings.role.is_some() || matches!(settings.source, CredentialsSource::Profile(_)) {
        return Err(crate::error::left_out(
            "An AWS profile or role",
            "aws-config",
        ));
    }
    Ok(Arc::new(Iam {
        settings,
        form,
        credentials: OnceLock::new(),
    }))
}

impl Iam {
    fn provider(&self, _cluster_region: &str) -> Provider<AwsCredentials> {
        let environment =
            || Provider::new("reading AWS's variables", || async { from_environment() });
        match (&self.settings.source, &self.settings.role) {
            (CredentialsSource::Given(provider), None) => provider.clone(),
            // The variables are the first link of AWS's chain, so the SDK would choose the same.
            (CredentialsSource::Default, None) if from_environment().is_ok() => environment(),
            _ => cfg_select! {
                feature = "aws-config" => super::sdk::provider(self.settings.clone(), _cluster_region.into()),
                _ => environment(),
            },
        }
    }
}

fn from_environment() -> Result<AwsCredentials> {
    let read = |name| {
        let value = std::env::var(name).ok().filter(|it| !it.trim().is_empty());
        value.ok_or_else(|| {
            let message = format!(
                "{name} is not set. A profile, a web identity, or the role of a container or an \
                 instance needs steady-kafka's \"aws-config\" feature"
            );
            Error::new(ErrorKind::Config, message)
        })
    };
    let key = AwsCredentials::new(read("AWS_ACCESS_KEY_ID")?, read("AWS_SECRET_ACCESS_KEY")?);
    Ok(key.session_token(read("AWS_SESSION_TOKEN").unwrap_or_default()))
}

impl SaslMechanism for Iam {
    fn name(&self) -> &str {
        match self.form {
            Form::AwsMskIam => "AWS_MSK_IAM",
            Form::OAuthBearer => "OAUTHBEARER",
        }
    }

    fn start<'a>(
        &'a self,
        login: LoginContext<'a>,
    ) -> BoxFuture<'a, Result<Box<dyn SaslExchange>>> {
        Box::pin(async move {
            let region = &region::of_broker(self.settings.region.as_deref(), login.host())?;
            let cache = (self.credentials).get_or_init(|| TokenCache::new(self.provider(region)));
            let credentials = &cache.get().await?;
            let parts = [&credentials.access_key_id, &credentials.secret_access_key];
            if parts.iter().any(|part| part.expose().is_empty()) {
                let message = "the AWS access key id or secret access key is empty";
                return Err(Error::new(ErrorKind::Config, message));
            }
            let signer = Signer {
                credentials,
                region,
                time: SystemTime::now(),
            };
            match self.form {
                Form::AwsMskIam => Ok(Box::new(Exchange(Some(signer.payload(login.host())))) as _),
                Form::OAuthBearer => BearerToken::new(signer.token()).into_exchange(),
            }
        })
    }

    fn refused(&self) {
        if let Some(cache) = self.credentials.get() {
            cache.forget();
        }
    }
}

/// The broker refuses with an error code. Its answer to a good signature holds only a request id.
struct Exchange(Option<String>);

impl SaslExchange for Exchange {
    fn step(&mut self, _from_broker: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.0.take().map(String::into_bytes))
    }
}
