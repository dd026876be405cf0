//! Properties for a schema registry, by Confluent's names. `config::registry` reads them together.

use super::security::{TEXT, security};
use crate::config::Property;
use crate::config::field::Field::Security;

pub(in crate::config) const ROWS: &[Property] = &[
    Property::new(
        "schema.registry.url",
        "The URLs of the schema registry, which are tried in turn.",
        security("https or http URLs, separated by commas"),
    )
    .secret(),
    Property::new(
        "schema.registry.context",
        "The registry context for schema ids, and for subjects that do not name a context.",
        security("a name"),
    ),
    Property::new(
        "basic.auth.user.info schema.registry.basic.auth.user.info",
        "The user name and password for HTTP basic authentication at every registry URL.",
        security("user:password"),
    )
    .secret(),
    Property::new(
        "basic.auth.credentials.source schema.registry.basic.auth.credentials.source",
        "Where the registry's user name and password come from: basic.auth.user.info, each URL, or the SASL login for the brokers.",
        security("user_info, url, sasl_inherit"),
    ),
    Property::new(
        "bearer.auth.credentials.source schema.registry.bearer.auth.credentials.source",
        "Where the registry's bearer tokens come from: bearer.auth.token, bearer.auth.issuer.endpoint.url, or the token endpoint for the brokers.",
        security("static_token, oauthbearer, sasl_oauthbearer_inherit"),
    ),
    Property::new(
        "bearer.auth.token schema.registry.bearer.auth.token",
        "A fixed bearer token for the registry.",
        TEXT,
    )
    .secret(),
    Property::new(
        "bearer.auth.issuer.endpoint.url schema.registry.bearer.auth.issuer.endpoint.url",
        "The OAuth token endpoint for the registry. It is reached with the registry's TLS settings and proxy.",
        security("an https or http URL"),
    )
    .secret(),
    Property::new(
        "bearer.auth.client.id schema.registry.bearer.auth.client.id",
        "The client id at the registry's token endpoint.",
        TEXT,
    ),
    Property::new(
        "bearer.auth.client.secret schema.registry.bearer.auth.client.secret",
        "The client secret at the registry's token endpoint.",
        TEXT,
    )
    .secret(),
    Property::new(
        "bearer.auth.scope schema.registry.bearer.auth.scope",
        "The scopes to request from the registry's token endpoint.",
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
        "The port of the registry's HTTP proxy.",
        security("a port"),
    ),
    Property::new(
        "schema.registry.request.timeout.ms schema.registry.http.read.timeout.ms",
        "How long to wait for one registry URL to respond before trying the next.",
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
        "How long the registry must lack a record's schema id before the record can count as invalid.",
        Security {
            values: "0 to 2147483647 milliseconds",
            default: "10000",
        },
    ),
    Property::new(
        "schema.registry.unknown.id.max.records",
        "How many consecutive records of a topic can count as invalid because the registry lacks their schema id.",
        Security {
            values: "a number from 0 to 4294967295",
            default: "10",
        },
    ),
];
