//! The properties of OAUTHBEARER: its extensions, its token endpoint and its assertions.

use super::security::resolved;

#[tokio::test]
async fn an_escaped_comma_reaches_the_broker_inside_its_extension() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "a.b").unwrap();
    let settings = resolved(&format!(
        "security.protocol=SASL_SSL|sasl.mechanism=OAUTHBEARER|\
         sasl.oauthbearer.extensions=cluster=c, pools=a\\,b|\
         sasl.oauthbearer.token.endpoint.url=file:///{}",
        super::with_slashes(file.path())
    ));
    let mechanism = settings.unwrap().sasl.unwrap().mechanism().unwrap();
    let exchange = mechanism.start(crate::LoginContext::new("host")).await;
    let first = exchange.unwrap().step(b"").unwrap().unwrap();
    assert!(first.ends_with(b"\x01cluster=c\x01pools=a,b\x01\x01"));
}

#[test]
fn each_mistake_is_named_and_shows_no_secret() {
    let mistakes = [
        ("~grant.type=password", "client_credentials"),
        ("~method=oicd", "oidc"),
        (
            "~grant.type=urn:ietf:params:oauth:grant-type:jwt-bearer|~client.secret=hunter2",
            "assertion.private.key.file",
        ),
        (
            "~jwt.retriever.class=org.apache.kafka.common.security.oauthbearer.JwtBearerJwtRetriever",
            "assertion.private.key.file",
        ),
        (
            "~client.id=me|~client.secret=hunter2|~assertion.claim.iss=me",
            "assertion.private.key.file",
        ),
        (
            "~assertion.private.key.file=k|~assertion.private.key.pem=hunter2",
            "one of the two",
        ),
        (
            "~assertion.private.key.pem=hunter2|~assertion.algorithm=HS256",
            "RS256, ES256",
        ),
        (
            "~assertion.private.key.pem=hunter2|~assertion.claim.exp.seconds=0",
            "1 to 2147483647 seconds",
        ),
        (r"~assertion.private.key.file=C:\temp\key", "backslash"),
        (
            "sasl.login.callback.handler.class=com.example.Mine",
            "credentials provider",
        ),
        (
            "sasl.login.callback.handler.class=com.google.cloud.hosted.kafka.auth.GcpLoginCallbackHandler",
            "localhost:14293",
        ),
    ];
    for (lines, named) in mistakes {
        let lines = format!(
            "security.protocol=SASL_SSL|sasl.mechanism=OAUTHBEARER|\
             ~token.endpoint.url=https://localhost/|{lines}"
        );
        let error = resolved(&lines.replace('~', "sasl.oauthbearer.")).unwrap_err();
        let error = error.to_string();
        assert!(
            error.contains(named) && !error.contains("hunter2"),
            "{lines}: {error}"
        );
    }
}
