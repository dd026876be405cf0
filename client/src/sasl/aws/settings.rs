//! The settings of a login to Amazon MSK: as whom, and in which region.

use std::sync::Arc;

use super::{AwsCredentials, AwsCredentialsProvider};
use crate::sasl::provider::Provider;
use crate::secret::Secret;

/// As whom [`Sasl::aws_msk_iam`](crate::Sasl::aws_msk_iam) logs in.
///
/// A source of credentials that is named here is the only one that is used. If it fails, the login
/// fails, and no other identity is tried.
///
/// ```
/// # use steady_kafka_client::{AwsRole, MskIam, Sasl};
/// let usual = Sasl::aws_msk_iam(MskIam::new());
/// let role = AwsRole::new("arn:aws:iam::123456789012:role/orders");
/// let assumed = Sasl::aws_msk_iam(MskIam::new().profile("build").assume_role(role));
/// ```
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "aws-msk-iam"), allow(dead_code))]
#[must_use]
pub struct MskIam {
    pub(super) source: CredentialsSource,
    pub(super) role: Option<AwsRole>,
    pub(super) region: Option<String>,
}

#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "aws-config"), expect(dead_code))]
pub(super) enum CredentialsSource {
    #[default]
    Default,
    Profile(String),
    Given(Provider<AwsCredentials>),
}

impl MskIam {
    /// Takes credentials from `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and `AWS_SESSION_TOKEN`.
    ///
    /// With the `aws-config` feature, the rest of AWS's default chain follows: the shared files,
    /// a web identity token, and the container's or the instance's role.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes credentials from `provider` instead.
    pub fn credentials(mut self, provider: impl AwsCredentialsProvider) -> Self {
        let provider = Arc::new(provider);
        let call = move || {
            let provider = provider.clone();
            async move { provider.credentials().await }
        };
        let provider = Provider::new("the AWS credentials provider", call);
        self.source = CredentialsSource::Given(provider);
        self
    }

    /// Takes credentials from a profile in AWS's shared files instead. Needs the `aws-config`
    /// feature.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.source = CredentialsSource::Profile(name.into());
        self
    }

    /// Uses the credentials only to assume `role`, and logs in as that role. Needs the
    /// `aws-config` feature.
    pub fn assume_role(mut self, role: AwsRole) -> Self {
        self.role = Some(role);
        self
    }

    /// The cluster's region. The default is the one in the broker's host name, or else
    /// `AWS_REGION` or `AWS_DEFAULT_REGION`.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.region = Some(region.into());
        self
    }
}

/// An IAM role, for [`MskIam::assume_role`].
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "aws-config"), expect(dead_code))]
#[must_use]
pub struct AwsRole {
    pub(super) arn: String,
    pub(super) session_name: String,
    pub(super) external_id: Option<Secret>,
    pub(super) sts_region: Option<String>,
    /// Java has an option for this. A program sets `AWS_USE_FIPS_ENDPOINT`.
    pub(crate) use_fips: bool,
}

impl AwsRole {
    /// The role with this Amazon Resource Name.
    pub fn new(arn: impl Into<String>) -> Self {
        Self {
            arn: arn.into(),
            session_name: "aws-msk-iam-auth".into(),
            external_id: None,
            sts_region: None,
            use_fips: false,
        }
    }

    /// The session's name, which is part of the principal. The default is `aws-msk-iam-auth`, as
    /// in AWS's library for Java.
    pub fn session_name(mut self, name: impl Into<String>) -> Self {
        self.session_name = name.into();
        self
    }

    /// The external id that the role's trust policy asks for.
    pub fn external_id(mut self, id: impl Into<String>) -> Self {
        self.external_id = Some(Secret::new(id));
        self
    }

    /// The region whose STS endpoint is asked. The default is `AWS_REGION` or
    /// `AWS_DEFAULT_REGION`, or else the cluster's region.
    pub fn sts_region(mut self, region: impl Into<String>) -> Self {
        self.sts_region = Some(region.into());
        self
    }
}
