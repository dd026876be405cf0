//! Properties for TLS and SASL. `config::security` reads them together.

use crate::config::Property;
use crate::config::field::Field::{self, Custom, Fixed, Security};
use crate::config::field::choose;

pub(super) const fn security(values: &'static str) -> Field {
    Security {
        values,
        default: "",
    }
}

pub(super) const PATH: Field = security("a path");
pub(super) const PEM: Field = security("PEM text");
pub(super) const TEXT: Field = security("text");
const SWITCH: Field = Security {
    values: "true, false",
    default: "false",
};
const STORE_TYPE: Field = Custom {
    values: "pem, pkcs12, jks, jceks",
    default: "",
    set: |_, value| match value {
        "" => Ok(()),
        _ => choose(
            value,
            &[("pem", ()), ("pkcs12", ()), ("jks", ()), ("jceks", ())],
        ),
    },
};
const KNOWN_CLASS: Field =
    security("a class of Apache Kafka, of Strimzi's OAuth or of AWS's MSK IAM");

pub(super) const ROWS: &[Property] = &[
    Property::new(
        "security.protocol",
        "Whether connections use TLS and SASL. The other ssl and sasl properties need it to be set.",
        Security {
            values: "plaintext, ssl, sasl_plaintext, sasl_ssl",
            default: "plaintext",
        },
    ),
    Property::new(
        "ssl.truststore.location ssl.ca.location",
        "The CAs to trust in place of the system's: PEM, DER, PKCS#12, JKS or a directory.",
        PATH,
    ),
    Property::new(
        "ssl.truststore.certificates ssl.ca.pem",
        "The CA certificates to trust in place of the system's, as PEM text.",
        PEM,
    )
    .secret(),
    Property::new(
        "ssl.truststore.password",
        "The password of the trust store.",
        TEXT,
    )
    .secret(),
    Property::new(
        "ssl.truststore.type",
        "Has no effect, because the trust store's format is detected from its content.",
        STORE_TYPE,
    ),
    Property::new(
        "ssl.keystore.location",
        "The client's key and certificate in one file: PKCS#12, JKS or PEM.",
        PATH,
    ),
    Property::new(
        "ssl.keystore.password",
        "The password of the key store.",
        TEXT,
    )
    .secret(),
    Property::new(
        "ssl.keystore.type",
        "Has no effect, because the key store's format is detected from its content.",
        STORE_TYPE,
    ),
    Property::new(
        "ssl.certificate.location",
        "A file with the client's certificate, followed by its chain.",
        PATH,
    ),
    Property::new(
        "ssl.keystore.certificate.chain ssl.certificate.pem",
        "The client's certificate, followed by its chain, as PEM text.",
        PEM,
    )
    .secret(),
    Property::new("ssl.key.location", "A file with the client's private key.", PATH),
    Property::new("ssl.keystore.key ssl.key.pem", "The client's private key, as PEM text.", PEM).secret(),
    Property::new(
        "ssl.key.password",
        "The password of an encrypted private key, if it differs from the key store's password.",
        TEXT,
    )
    .secret(),
    Property::new(
        "ssl.enabled.protocols",
        "The TLS versions to allow. If the list lacks TLSv1.2, only TLS 1.3 is used.",
        Security {
            values: "a list of TLS versions",
            default: "TLSv1.2,TLSv1.3",
        },
    ),
    Property::new(
        "ssl.endpoint.identification.algorithm",
        "Whether a broker's host name is checked against its certificate. An empty value or none is an error unless ssl.unsafe.skip.name.check is true.",
        Security {
            values: "https, none",
            default: "https",
        },
    ),
    Property::new(
        "ssl.match.common.name",
        "Whether to check the host name against the common name if a certificate has no DNS subject alternative name.",
        SWITCH,
    ),
    Property::new(
        "ssl.unsafe.skip.name.check",
        "Whether to accept a trusted certificate that was issued for another host name.",
        SWITCH,
    ),
    Property::new(
        "enable.ssl.certificate.verification",
        "Certificates are always verified. Trust a self-signed one with ssl.ca.location.",
        Fixed(&["true"]),
    ),
    Property::new(
        "sasl.mechanism sasl.mechanisms",
        "The SASL mechanism to log in with.",
        security("plain, scram-sha-256, scram-sha-512, gssapi, aws_msk_iam, oauthbearer"),
    ),
    Property::new("sasl.username", "The user name for PLAIN and SCRAM.", TEXT).secret(),
    Property::new("sasl.password", "The password for PLAIN and SCRAM.", TEXT).secret(),
    Property::new(
        "sasl.tokenauth",
        "Whether sasl.username and sasl.password are the id and HMAC of a delegation token.",
        SWITCH,
    ),
    Property::new(
        "sasl.kerberos.keytab",
        "The keytab to log in with. Without one, the ticket cache is used.",
        PATH,
    ),
    Property::new(
        "sasl.kerberos.principal",
        "The principal to log in as. It is required with a keytab.",
        TEXT,
    ),
    Property::new(
        "sasl.kerberos.service.name",
        "The service name in the brokers' Kerberos principals.",
        Security {
            values: "text",
            default: "kafka",
        },
    ),
    Property::new(
        "sasl.kerberos.config",
        "This client's krb5.conf, in place of the machine's.",
        PATH,
    ),
    Property::new(
        "sasl.kerberos.kinit.cmd",
        "The client never runs this command. Without a keytab, a command that would choose the principal is an error.",
        TEXT,
    )
    .secret(),
    Property::new(
        "sasl.jaas.config",
        "A JAAS login, as Java's clients take it. A separate property, such as sasl.username, overrides the matching JAAS option.",
        security("a login module and its options"),
    )
    .secret(),
    Property::new(
        "sasl.oauthbearer.token.endpoint.url",
        "Where tokens come from: a token endpoint, or a file that holds one.",
        security("an https, http or file URL"),
    )
    .secret(),
    Property::new(
        "sasl.oauthbearer.client.credentials.client.id sasl.oauthbearer.client.id",
        "The client id at the token endpoint.",
        TEXT,
    ),
    Property::new(
        "sasl.oauthbearer.client.credentials.client.secret sasl.oauthbearer.client.secret",
        "The client secret at the token endpoint.",
        TEXT,
    )
    .secret(),
    Property::new("sasl.oauthbearer.scope", "The scopes to ask for.", TEXT),
    Property::new(
        "sasl.oauthbearer.extensions",
        "SASL extensions to send with each token.",
        security("name=value, separated by commas"),
    )
    .secret(),
    Property::new(
        "sasl.oauthbearer.header.urlencode",
        "Whether the client id and secret are form-encoded in the Authorization header.",
        SWITCH,
    ),
    Property::new(
        "sasl.oauthbearer.method",
        "With aws_msk_iam, the client signs tokens for Amazon MSK. With any other value, tokens come from sasl.oauthbearer.token.endpoint.url.",
        security("oidc, default, aws_msk_iam"),
    ),
    Property::new(
        "sasl.oauthbearer.metadata.authentication.type",
        "Only none is accepted, because the client never asks a cloud's metadata service for a token.",
        Custom {
            values: "none",
            default: "none",
            set: |_, value| {
                let why = "give none. For a token from elsewhere, give a file URL as the token \
                           endpoint, or in a program a token provider";
                choose(value, &[("none", ())]).map_err(|_| why.into())
            },
        },
    ),
    Property::new(
        "enable.sasl.oauthbearer.unsecure.jwt",
        "Only false is accepted, because the client makes no unsigned tokens.",
        Fixed(&["false"]),
    ),
    Property::new(
        "sasl.oauthbearer.grant.type",
        "The OAuth grant to request from the token endpoint. Naming Java's JwtBearerJwtRetriever class selects the jwt-bearer grant.",
        Security {
            values: "client_credentials, urn:ietf:params:oauth:grant-type:jwt-bearer",
            default: "client_credentials",
        },
    ),
    Property::new(
        "sasl.oauthbearer.proxy.url",
        "An HTTP proxy for the token endpoint, in place of HTTPS_PROXY and NO_PROXY.",
        security("http://[user:password@]host:port, or none"),
    )
    .secret(),
    Property::new(
        "https.ca.location",
        "A file with the CAs to trust for the token endpoint, in place of the system's.",
        PATH,
    ),
    Property::new("https.ca.pem", "The CAs to trust for the token endpoint, as PEM text.", PEM).secret(),
    Property::new(
        "sasl.login.callback.handler.class",
        "Java's login callback handler. No class is loaded: the client has the behaviour of the known ones built in.",
        KNOWN_CLASS,
    ),
    Property::new(
        "sasl.client.callback.handler.class",
        "Java's client callback handler. No class is loaded: the client has the behaviour of the known ones built in.",
        KNOWN_CLASS,
    ),
    Property::new(
        "sasl.oauthbearer.jwt.retriever.class",
        "Java's token retriever. No class is loaded: the client has the behaviour of the known ones built in.",
        KNOWN_CLASS,
    ),
];
