//! Properties for TLS and SASL. `config::security` reads them together.

use crate::config::Property;
use crate::config::field::Field::Held;

pub(super) const ROWS: &[Property] = &[
    Property::new(
        "security.protocol",
        "How connections are protected.",
        Held {
            values: "plaintext",
            default: "plaintext",
        },
    ),
    Property::new(
        "sasl.jaas.config",
        "A login as Java's clients take it. Refused without SASL.",
        Held {
            values: "a login module and its options",
            default: "",
        },
    )
    .secret(),
];
