//! Properties for OAuth's signed assertions. `config::login::assertion` reads them together.

use super::security::{PATH, PEM, TEXT, security};
use crate::config::Property;
use crate::config::field::Field::Security;

pub(super) const ROWS: &[Property] = &[
    Property::new(
        "sasl.oauthbearer.assertion.file",
        "An assertion that another program signs. The other keys here then have no effect.",
        PATH,
    )
    .secret(),
    Property::new(
        "sasl.oauthbearer.assertion.private.key.file",
        "The RSA or P-256 key that signs assertions.",
        PATH,
    )
    .secret(),
    Property::new(
        "sasl.oauthbearer.assertion.private.key.pem",
        "The same, inline.",
        PEM,
    )
    .secret(),
    Property::new(
        "sasl.oauthbearer.assertion.private.key.passphrase",
        "The password of an encrypted key.",
        TEXT,
    )
    .secret(),
    Property::new(
        "sasl.oauthbearer.assertion.algorithm",
        "The key decides. If this is set, it must agree.",
        security("RS256, ES256"),
    ),
    Property::new("sasl.oauthbearer.assertion.claim.iss", "The issuer.", TEXT),
    Property::new("sasl.oauthbearer.assertion.claim.sub", "The subject.", TEXT),
    Property::new(
        "sasl.oauthbearer.assertion.claim.aud",
        "The audience.",
        TEXT,
    ),
    Property::new(
        "sasl.oauthbearer.assertion.claim.exp.seconds",
        "How long an assertion is valid.",
        Security {
            values: "1 to 2147483647 seconds",
            default: "300",
        },
    ),
    Property::new(
        "sasl.oauthbearer.assertion.claim.nbf.seconds",
        "How long before it is signed an assertion becomes valid.",
        Security {
            values: "0 to 2147483647 seconds",
            default: "60",
        },
    ),
    Property::new(
        "sasl.oauthbearer.assertion.claim.jti.include",
        "Whether each assertion has a random id, by which an issuer can refuse a replay.",
        Security {
            values: "true, false",
            default: "true",
        },
    ),
    Property::new(
        "sasl.oauthbearer.assertion.template.file sasl.oauthbearer.assertion.jwt.template.file",
        "JSON with further members of the header and the payload, such as kid.",
        PATH,
    ),
];
