//! Logins and TLS, from the properties that a Kafka client reads too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use steady_kafka_client::rustls::ServerConfig;
use steady_kafka_client::rustls::crypto::ring;
use steady_kafka_client::rustls::pki_types::pem::PemObject;
use steady_kafka_client::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use steady_kafka_client::{BearerToken, Client, Connector, ErrorKind, Result};
use steady_kafka_integration_tests::Authority;
use steady_kafka_registry::{Registry, RegistryBuilder};
use steady_kafka_testkit::{TestCluster, TestRegistry};
use tokio::io::copy_bidirectional;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::compat::FuturesAsyncReadCompatExt;

use crate::support::{Scripted, ok};

/// `me:hunter2`.
const BASIC: &str = "Basic bWU6aHVudGVyMg==";

fn build(properties: &str) -> Result<Registry> {
    Registry::builder().properties(properties)?.build()
}

/// Serves `server` with TLS on loopback, as `localhost`, and gives its URL.
async fn behind_tls(server: impl Connector + Clone, authority: &Authority) -> String {
    let (chain, key) = authority.issue("localhost");
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).map(|it| it.unwrap());
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
    #[allow(deprecated, reason = "the client uses ring too")]
    let provider = ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain.collect(), key);
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "https://localhost:{}",
        listener.local_addr().unwrap().port()
    );
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (acceptor, server) = (acceptor.clone(), server.clone());
            tokio::spawn(async move {
                let mut outer = acceptor.accept(stream).await?;
                copy_bidirectional(&mut outer, &mut server.connect("", 0).await?.compat()).await
            });
        }
    });
    url
}

#[tokio::test(start_paused = true)]
async fn each_spelling_of_a_login_is_sent() {
    let jaas = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
                username='me' password='hunter2';";
    for (properties, authorization) in [
        (
            "basic.auth.credentials.source=USER_INFO\nbasic.auth.user.info=me:hunter2",
            BASIC,
        ),
        (
            "\u{feff}schema.registry.basic.auth.user.info = me:hunter2 \r\n",
            BASIC,
        ),
        (
            &format!("basic.auth.credentials.source=SASL_INHERIT\n{jaas}"),
            BASIC,
        ),
        (
            "bearer.auth.credentials.source=STATIC_TOKEN\nbearer.auth.token=a.b",
            "Bearer a.b",
        ),
        ("BEARER_AUTH_TOKEN=a.b", "Bearer a.b"),
    ] {
        let schemas = TestRegistry::new();
        schemas.require_authorization(authorization);
        assert_eq!(
            schemas.client().ping().await.unwrap_err().kind(),
            ErrorKind::Authentication
        );
        let registry = schemas
            .client_builder()
            .properties(properties)
            .unwrap()
            .build();
        registry.unwrap().ping().await.expect(properties);
    }
}

#[tokio::test(start_paused = true)]
async fn a_login_in_a_url_goes_to_that_url_alone_and_is_never_shown() {
    let server = Scripted::new(|_| "HTTP/1.1 503 No\r\n\r\n".into());
    let builder = Registry::builder().connector(server.clone());
    let builder = builder
        .property(
            "schema.registry.url",
            "http://me:hunter2@a.test,http://b.test",
        )
        .unwrap();
    let registry = builder.clone().build().unwrap();
    let error = registry.ping().await.unwrap_err();
    let [first, second] = &server.heard()[..] else {
        panic!()
    };
    assert!(
        first.starts_with("a.test") && first.contains(BASIC),
        "{first}"
    );
    assert!(
        second.starts_with("b.test") && !second.contains("authorization"),
        "{second}"
    );
    let shown = format!(
        "{builder:?} {registry:?} {:?} {error:?} {:?} {first}",
        registry.dynamic(),
        registry.health()
    );
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[tokio::test(start_paused = true)]
async fn a_proxy_is_asked_for_a_tunnel_and_is_not_told_the_login() {
    let proxy = Scripted::new(|_| "HTTP/1.1 503 No\r\n\r\n".into());
    let properties = "schema.registry.proxy.host=proxy.test\nschema.registry.proxy.port=3128";
    let builder = Registry::builder()
        .url("http://me:hunter2@a.test")
        .connector(proxy.clone());
    let registry = builder.properties(properties).unwrap().build().unwrap();
    assert!(registry.ping().await.unwrap_err().is_retriable());
    let heard = proxy.heard().concat();
    assert!(
        heard.starts_with("proxy.test CONNECT a.test:80 ") && !heard.contains(BASIC),
        "{heard}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_token_is_kept_until_the_registry_refuses_it() {
    let (schemas, issued) = (TestRegistry::new(), AtomicU32::new(0));
    let registry = schemas.client_builder().bearer_tokens(move || {
        let token = BearerToken::new(issued.fetch_add(1, Ordering::Relaxed).to_string());
        async { Ok::<_, String>(token.expires_in(Duration::from_secs(3600))) }
    });
    let registry = registry.build().unwrap();
    schemas.require_authorization("Bearer 0");
    registry.ping().await.unwrap();
    registry.ping().await.unwrap();
    schemas.require_authorization("Bearer 1");
    let _ = registry.ping().await;
    registry.ping().await.unwrap();
}

#[tokio::test]
async fn tls_takes_the_registrys_own_keys_and_checks_the_name() {
    let (authority, file) = (
        Authority::new("ca"),
        tempfile::NamedTempFile::new().unwrap(),
    );
    std::fs::write(&file, authority.pem()).unwrap();
    let (url, ca) = (
        behind_tls(TestRegistry::new(), &authority).await,
        file.path().display(),
    );
    let ping = async |url: &str, key| {
        let registry = build(&format!("schema.registry.url={url}\n{key}={ca}")).unwrap();
        registry.ping().await.map_err(|error| error.kind())
    };
    let own = "schema.registry.ssl.truststore.location";
    assert_eq!(ping(&url, own).await, Ok(()));
    assert_eq!(ping(&url, "schema.registry.ssl.ca.location").await, Ok(()));
    assert_eq!(
        ping(&url, "ssl.truststore.location").await,
        Err(ErrorKind::Tls)
    );
    assert_eq!(
        ping(&url.replace("localhost", "127.0.0.1"), own).await,
        Err(ErrorKind::Tls)
    );
}

#[tokio::test]
async fn tokens_come_from_the_registrys_endpoint_or_from_the_brokers() {
    let (authority, file) = (
        Authority::new("ca"),
        tempfile::NamedTempFile::new().unwrap(),
    );
    std::fs::write(&file, authority.pem()).unwrap();
    let issuer = Scripted::new(|_| ok(r#"{"access_token":"a.b","expires_in":3600}"#));
    let (url, ca) = (
        behind_tls(issuer.clone(), &authority).await,
        file.path().display(),
    );
    let own = format!(
        "bearer.auth.credentials.source=OAUTHBEARER\nbearer.auth.issuer.endpoint.url={url}\n\
         bearer.auth.client.id=me\nbearer.auth.client.secret=hunter2\n\
         bearer.auth.identity.pool.id=pool-1\nschema.registry.ssl.ca.location={ca}"
    );
    let inherited = format!(
        "bearer.auth.credentials.source=SASL_OAUTHBEARER_INHERIT\nhttps.ca.location={ca}\n\
         sasl.oauthbearer.token.endpoint.url={url}\n\
         sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule \
         required clientId='me' clientSecret='hunter2' extension_identityPoolId='pool-1';"
    );
    for (round, properties) in [own, inherited].into_iter().enumerate() {
        let server = Scripted::new(|_| ok("[]"));
        let builder = Registry::builder()
            .url("localhost")
            .connector(server.clone());
        let properties = properties + "\nbearer.auth.logical.cluster=lsrc-1";
        let registry = builder.properties(properties).unwrap().build().unwrap();
        registry.ping().await.unwrap();
        registry.ping().await.unwrap();
        assert!(issuer.heard().len() == round + 1 && issuer.heard()[round].contains(BASIC));
        for header in [
            "authorization: Bearer a.b",
            "target-sr-cluster: lsrc-1",
            "confluent-identity-pool-id: pool-1",
        ] {
            assert!(server.heard()[1].contains(header), "{:?}", server.heard());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_file_serves_both_clients_and_each_reads_only_its_own_secrets() {
    let (cluster, schemas) = (TestCluster::builder().build(), TestRegistry::new());
    let secrets = tempfile::NamedTempFile::new().unwrap();
    let text = format!(
        "config.providers=file\n\
         config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider\n\
         schema.registry.url=localhost\nbasic.auth.user.info=${{file:{}:login}}\nlinger.ms=5",
        secrets.path().display()
    );
    let kafka = cluster.client_builder().properties(text).unwrap();
    kafka.clone().connect().await.unwrap();
    let registry = || {
        RegistryBuilder::from(&kafka)
            .connector(schemas.clone())
            .build()
    };
    assert_eq!(registry().unwrap_err().kind(), ErrorKind::Config);

    std::fs::write(&secrets, "login=me:hunter2").unwrap();
    schemas.require_authorization(BASIC);
    registry().unwrap().ping().await.unwrap();
    assert!(
        RegistryBuilder::from(&Client::builder())
            .build_if_named()
            .unwrap()
            .is_none()
    );
}

#[tokio::test(start_paused = true)]
async fn a_mistake_in_the_registrys_keys_stops_only_the_registry_and_shows_no_secret() {
    let cluster = TestCluster::builder().build();
    for mistake in [
        "basic.auth.user.info=hunter2",
        "basic.auth.user.info=me:hunter2\\q",
        "basic.auth.user.info=me:hunter2\nbearer.auth.token=hunter2",
        "basic.auth.user.inf=me:hunter2",
        "basic.auth.credentials.source=USER_INFO",
        "basic.auth.credentials.source=SASL_INHERIT",
        "bearer.auth.credentials.source=CUSTOM",
        "bearer.auth.issuer.endpoint.url=https://hunter2.test",
        "schema.registry.ssl.keystore.pasword=hunter2",
        "schema.registry.ssl.crl.location=a",
        "schema.registry.ssl.truststore.type=none",
        "schema.registry.enable.ssl.certificate.verification=false",
        "schema.registry.ssl.endpoint.identification.algorithm=none",
        "schema.registry.request.timeout.ms=0",
        "schema.registry.proxy.host=proxy.test",
    ] {
        let text = format!("schema.registry.url=https://me:hunter2@a.test\n{mistake}");
        let kafka = cluster.client_builder().properties(&text).unwrap();
        let error = build(&text).expect_err(mistake);
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("line 2"), "{error}");
        assert!(
            !format!("{error:?} {kafka:?}").contains("hunter2"),
            "{error} {kafka:?}"
        );
        kafka.connect().await.unwrap();
    }
}
