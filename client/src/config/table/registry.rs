//! Properties for a schema registry, by Confluent's names. `config::registry` reads them together.

use super::security::{TEXT, security};
use crate::config::Property;
use crate::config::field::Field::Security;

pub(in crate::config) const ROWS: &[Property] = &[
    Property::new(
        "schema.registry.url",
        "Where the registry is. Each URL is tried in turn.",
        security("https or http URLs, separated by commas"),
    )
    .secret(),
    Property::new(
        "schema.registry.context",
        "The context of ids, and of subjects that name none.",
        security("a name"),
    ),
    Property::new(
        "basic.auth.user.info schema.registry.basic.auth.user.info",
        "The login for every URL.",
        security("user:password"),
    )
    .secret(),
    Property::new(
        "basic.auth.credentials.source schema.registry.basic.auth.credentials.source",
        "Whether the login is the key above, the one in each URL, or the brokers' user and password.",
        security("user_info, url, sasl_inherit"),
    ),
    Property::new(
        "bearer.auth.credentials.source schema.registry.bearer.auth.credentials.source",
        "Whether tokens come from the next key, from the endpoint after it, or from the brokers' token endpoint.",
        security("static_token, oauthbearer, sasl_oauthbearer_inherit"),
    ),
    Property::new(
        "bearer.auth.token schema.registry.bearer.auth.token",
        "A token that does not change.",
        TEXT,
    )
    .secret(),
    Property::new(
        "bearer.auth.issuer.endpoint.url schema.registry.bearer.auth.issuer.endpoint.url",
        "An OAuth token endpoint. It is reached with the registry's TLS settings and proxy.",
        security("an https or http URL"),
    )
    .secret(),
    Property::new(
        "bearer.auth.client.id schema.registry.bearer.auth.client.id",
        "The client id at that endpoint.",
        TEXT,
    ),
    Property::new(
        "bearer.auth.client.secret schema.registry.bearer.auth.client.secret",
        "The client secret at that endpoint.",
        TEXT,
    )
    .secret(),
    Property::new(
        "bearer.auth.scope schema.registry.bearer.auth.scope",
        "The scopes to ask for.",
        TEXT,
    ),
    Property::new(
        "bearer.auth.logical.cluster schema.registry.bearer.auth.logical.cluster",
        "The registry's id in Confluent Cloud.",
        TEXT,
    ),
    Property::new(
        "bearer.auth.identity.pool.id schema.registry.bearer.auth.identity.pool.id",
        "The identity pool in Confluent Cloud.",
        TEXT,
    ),
    Property::new(
        "schema.registry.proxy.host",
        "An HTTP proxy for the registry, in place of HTTPS_PROXY and NO_PROXY.",
        security("a host"),
    ),
    Property::new(
        "schema.registry.proxy.port",
        "That proxy's port.",
        security("a port"),
    ),
    Property::new(
        "schema.registry.request.timeout.ms schema.registry.http.read.timeout.ms",
        "How long one URL may be silent before the next is tried.",
        Security {
            values: "1 to 2147483647 milliseconds",
            default: "10000",
        },
    ),
    Property::new(
        "schema.registry.cache.capacity",
        "How many schemas each cache holds.",
        Security {
            values: "a number from 1 to 2147483647",
            default: "1000",
        },
    ),
    Property::new(
        "schema.registry.unknown.id.grace.ms",
        "How long the registry must lack a record's schema before the record can count as invalid.",
        Security {
            values: "0 to 2147483647 milliseconds",
            default: "10000",
        },
    ),
    Property::new(
        "schema.registry.unknown.id.max.records",
        "How many records of a topic in a row can count as invalid for that reason.",
        Security {
            values: "a number from 0 to 4294967295",
            default: "10",
        },
    ),
];
