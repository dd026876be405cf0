//! Properties for Amazon MSK's IAM access control. `config::login::aws` reads them together.

use super::security::TEXT;
use crate::config::Property;

pub(super) const ROWS: &[Property] = &[
    Property::new(
        "sasl.aws.region",
        "The cluster's region, in place of the one in a broker's name or in AWS_REGION.",
        TEXT,
    ),
    Property::new(
        "sasl.aws.access.key.id",
        "The id of an AWS access key to use in place of the default credentials.",
        TEXT,
    )
    .secret(),
    Property::new(
        "sasl.aws.secret.access.key",
        "The secret of the AWS access key.",
        TEXT,
    )
    .secret(),
    Property::new(
        "sasl.aws.session.token",
        "The session token of a temporary AWS access key.",
        TEXT,
    )
    .secret(),
    Property::new(
        "sasl.aws.profile",
        "A profile, in place of the default credentials. Needs the aws-config feature.",
        TEXT,
    ),
    Property::new(
        "sasl.aws.role.arn",
        "A role to assume with the credentials. Needs the aws-config feature.",
        TEXT,
    ),
    Property::new(
        "sasl.aws.role.session.name",
        "The name of the role's session, in place of aws-msk-iam-auth.",
        TEXT,
    ),
    Property::new(
        "sasl.aws.role.external.id",
        "The external id that the role's trust policy asks for.",
        TEXT,
    )
    .secret(),
    Property::new(
        "sasl.aws.sts.region",
        "The region in which the role is assumed, in place of AWS_REGION or the cluster's.",
        TEXT,
    ),
];
