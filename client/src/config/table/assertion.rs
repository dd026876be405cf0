//! Properties for OAuth's signed assertions. `config::login::assertion` reads them together.

use super::security::{PATH, PEM, TEXT, security};
use crate::config::Property;
use crate::config::field::Field::Security;

pub(super) const ROWS: &[Property] = &[
    Property::new(
        "sasl.oauthbearer.assertion.file",
        "A file with an assertion that another program signs. The other assertion properties then have no effect.",
        PATH,
    )
    .secret(),
    Property::new(
        "sasl.oauthbearer.assertion.private.key.file",
        "A file with the RSA or P-256 private key that signs assertions.",
        PATH,
    )
    .secret(),
    Property::new(
        "sasl.oauthbearer.assertion.private.key.pem",
        "The private key that signs assertions, as PEM text.",
        PEM,
    )
    .secret(),
    Property::new(
        "sasl.oauthbearer.assertion.private.key.passphrase",
        "The password of the key that signs assertions, if that key is encrypted.",
        TEXT,
    )
    .secret(),
    Property::new(
        "sasl.oauthbearer.assertion.algorithm",
        "The signing algorithm, which follows from the type of the key. If this is set, it must match the key.",
        security("RS256, ES256"),
    ),
    Property::new("sasl.oauthbearer.assertion.claim.iss", "The issuer claim of each assertion.", TEXT),
    Property::new("sasl.oauthbearer.assertion.claim.sub", "The subject claim of each assertion.", TEXT),
    Property::new(
        "sasl.oauthbearer.assertion.claim.aud",
        "The audience claim of each assertion.",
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
        "How far an assertion's not-before claim lies before the time of signing, to allow for clock skew.",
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
        "A JSON file with further fields for the assertion's header and payload, such as kid.",
        PATH,
    ),
];
