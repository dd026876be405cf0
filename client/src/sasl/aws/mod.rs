//! Amazon MSK's IAM access control: a login is a request that is signed with AWS credentials.

mod credentials;
#[cfg(feature = "aws-msk-iam")]
mod mechanism;
#[cfg(feature = "aws-msk-iam")]
mod region;
#[cfg(feature = "aws-config")]
mod sdk;
#[cfg(feature = "aws-config")]
mod sdk_http;
mod settings;
#[cfg(feature = "aws-msk-iam")]
mod signature;

pub use credentials::{AwsCredentials, AwsCredentialsProvider};
#[cfg(feature = "aws-msk-iam")]
pub(super) use mechanism::{Form, mechanism};
#[cfg(feature = "fuzzing")]
pub use region::read_region;
pub use settings::{AwsRole, MskIam};
#[cfg(all(feature = "aws-msk-iam", feature = "simulation"))]
pub use signature::sign_for_msk;
