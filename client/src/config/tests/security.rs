//! What the security properties mean together.

use crate::config::ClientSettings;
use crate::{Client, Credentials, Result, Sasl, Tls};

/// Lines are separated by `|`.
pub(super) fn resolved(lines: &str) -> Result<ClientSettings> {
    let mut builder = Client::builder().properties(lines.replace('|', "\n"))?;
    builder.resolve()?;
    assert!(!format!("{builder:?}").contains("hunter2"), "{builder:?}");
    Ok(builder.settings.client)
}

#[tokio::test]
async fn java_and_librdkafka_files_give_the_same_login() {
    let files = [
        r#"sasl.mechanisms=plain|sasl.username=me|sasl.password=hunter2 "\;"#,
        r#"sasl.jaas.config=a.PlainLoginModule required \|  username='me' password="hunter2 \\"\\\\;";"#,
    ];
    for file in files {
        let settings = resolved(&format!("security.protocol=SASL_SSL|{file}")).unwrap();
        assert!(settings.tls.is_some());
        let mechanism = settings.sasl.unwrap().mechanism().unwrap();
        let first = mechanism
            .start(crate::LoginContext::new("host"))
            .await
            .unwrap()
            .step(b"")
            .unwrap();
        assert_eq!(first.unwrap(), b"\0me\0hunter2 \"\\;");
    }
}

#[tokio::test]
async fn a_token_file_from_powershell_gives_the_same_token() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let utf16 = "\u{feff}a.b\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    std::fs::write(&file, Vec::from_iter(utf16)).unwrap();
    let settings = resolved(&format!(
        "security.protocol=SASL_SSL|sasl.mechanism=OAUTHBEARER|\
         sasl.oauthbearer.token.endpoint.url=file:{}",
        super::with_slashes(file.path())
    ));
    let mechanism = settings.unwrap().sasl.unwrap().mechanism().unwrap();
    let exchange = mechanism.start(crate::LoginContext::new("host")).await;
    let first = exchange.unwrap().step(b"").unwrap();
    assert_eq!(first.unwrap(), b"n,,\x01auth=Bearer a.b\x01\x01");
}

#[test]
fn each_mistake_is_named_and_shows_no_secret() {
    let sasl = [
        ("", "sasl.mechanism is not set"),
        (
            "sasl.mechanism=GSSAPI|sasl.password=hunter2",
            "Kerberos takes no password",
        ),
        (
            "sasl.kerberos.keytab=orders.keytab",
            "sasl.kerberos.principal",
        ),
        (
            "sasl.mechanism=GSSAPI|sasl.jaas.config=a.PlainLoginModule required password=hunter2;",
            "Krb5LoginModule",
        ),
        (
            "sasl.jaas.config=a.Krb5LoginModule required keyTab=hunter2;",
            "useKeyTab=true",
        ),
        (
            "sasl.mechanism=GSSAPI|sasl.kerberos.kinit.cmd=kinit -R; /bin/kinit -kt hunter2 me",
            "the command is not run",
        ),
        ("sasl.mechanism=SCRAM", "no such mechanism"),
        (
            "sasl.mechanism=PLAIN|sasl.password=hunter2",
            "sasl.username",
        ),
        ("sasl.mechanism=OAUTHBEARER", "token.endpoint.url"),
        (
            "sasl.jaas.config=a.OAuthBearerLoginModule required oauth.refresh.token=hunter2;",
            "Strimzi",
        ),
        (
            "sasl.jaas.config=a.PlainLoginModule required password=\"hunter2;",
            "line 2",
        ),
        (
            "sasl.jaas.config=a.PlainLoginModule required tokenauth=true;",
            "sasl.username",
        ),
    ];
    let tls = [
        (
            "ssl.endpoint.identification.algorithm=",
            "ssl.unsafe.skip.name.check",
        ),
        (
            "ssl.endpoint.identification.algorithm=none",
            "ssl.unsafe.skip.name.check",
        ),
        ("enable.ssl.certificate.verification=false", "verification"),
        ("ssl.key.location=k|ssl.key.pem=hunter2", "one of the two"),
        ("ssl.enabled.protocols=TLSv1.1", "TLSv1.2"),
        ("sasl.password=hunter2", "security.protocol=SASL_SSL"),
    ];
    let bare = [
        (
            "sasl.username=me|sasl.password=hunter2",
            "security.protocol",
        ),
        ("sasl.mechanism=PLAIN", "security.protocol"),
        ("ssl.ca.location=ca.pem", "security.protocol"),
    ];
    for (protocol, mistakes) in [("sasl_ssl", &sasl[..]), ("ssl", &tls), ("", &bare)] {
        for (lines, named) in mistakes {
            let error = resolved(&format!("security.protocol={protocol}|{lines}")).unwrap_err();
            let error = error.to_string();
            assert!(
                error.contains(named) && !error.contains("hunter2"),
                "{lines}: {error}"
            );
        }
    }
}

#[test]
#[cfg(feature = "kerberos")]
fn kerberos_files_that_leave_no_doubt_about_the_principal_are_taken() {
    for lines in [
        "sasl.jaas.config=a.Krb5LoginModule required useKeyTab=true useTicketCache=true;",
        "sasl.kerberos.kinit.cmd=/usr/bin/kinit",
        "sasl.kerberos.kinit.cmd=kinit -R 2>/dev/null; echo hunter2",
        "sasl.kerberos.kinit.cmd=kinit -t %{sasl.kerberos.keytab} -k %{sasl.kerberos.principal}",
        "sasl.kerberos.kinit.cmd=kinit -kt a me|sasl.kerberos.keytab=a|sasl.kerberos.principal=me",
    ] {
        resolved(&format!(
            "security.protocol=SASL_SSL|sasl.mechanism=GSSAPI|{lines}"
        ))
        .expect(lines);
    }
}

#[test]
fn names_go_unchecked_only_by_the_unsafe_key() {
    let skips = |lines| resolved(lines).unwrap().tls.unwrap().skip_name_check;
    assert!(!skips("security.protocol=ssl|ssl.key.password=hunter2"));
    assert!(skips(
        "security.protocol=ssl|ssl.endpoint.identification.algorithm=|ssl.unsafe.skip.name.check=true"
    ));
}

#[test]
fn no_property_switches_off_what_the_program_asked_for() {
    let builder = Client::builder().tls(Tls::new());
    let builder = builder.sasl(Sasl::plain(Credentials::new("me", "hunter2")));
    let mut builder = builder.properties("security.protocol=plaintext").unwrap();
    builder.resolve().unwrap();
    let settings = builder.settings.client;
    assert!(settings.tls.is_some() && settings.sasl.is_some());
}

#[test]
fn a_jaas_option_on_its_own_line_may_be_named_like_a_property() {
    let start = r#"security.protocol=SASL_SSL|sasl.oauthbearer.token.endpoint.url=https://localhost/|sasl.jaas.config=a.OAuthBearerLoginModule required \|  clientId="me" clientSecret="hunter2" \|"#;
    let whole = resolved(&format!(r#"{start}  ssl.truststore.location="ca.p12";"#));
    assert!(whole.unwrap().sasl.is_some());
    let swallowed = resolved(&format!("{start}ssl.truststore.location=ca.p12")).unwrap_err();
    assert!(swallowed.to_string().contains("Remove the backslash"));
}

#[cfg(all(feature = "oidc", feature = "tls"))]
#[tokio::test]
async fn a_token_endpoints_inline_ca_is_not_passed_over_for_the_systems() {
    let settings = resolved(
        r#"security.protocol=SASL_SSL|sasl.oauthbearer.token.endpoint.url=https://127.0.0.1:1/|sasl.jaas.config=a.OAuthBearerLoginModule required clientId="me" clientSecret="hunter2" ssl.truststore.certificates="no PEM";"#,
    );
    let mechanism = settings.unwrap().sasl.unwrap().mechanism().unwrap();
    let error = mechanism
        .start(crate::LoginContext::new("host"))
        .await
        .err()
        .unwrap();
    assert!(error.to_string().contains("the inline CA"), "{error}");
}

#[test]
fn a_protocol_under_a_prefix_is_another_clients_if_the_file_has_its_own() {
    let other = "confluent.monitoring.interceptor.security.protocol=SASL_SSL";
    let settings = resolved(&format!("{other}|security.protocol=SSL"));
    assert!(settings.unwrap().tls.is_some());
    assert!(resolved(&format!("{other}|security.protocol=")).is_err());
}

#[cfg(not(any(feature = "tls", feature = "scram")))]
#[tokio::test]
async fn a_feature_that_is_off_is_named_before_anything_is_sent() {
    let builder = || Client::builder().bootstrap("127.0.0.1:1");
    let builders = [
        (builder().tls(Tls::new()), "\"tls\""),
        (
            builder().sasl(Sasl::scram_sha_256(Credentials::new("a", "b"))),
            "\"scram\"",
        ),
        (
            builder().sasl(Sasl::oidc(crate::Oidc::new("http://localhost", "a", "b"))),
            "\"oidc\"",
        ),
    ];
    for (builder, feature) in builders {
        let error = builder.connect().await.unwrap_err();
        assert!(error.to_string().contains(feature), "{error}");
    }
}
