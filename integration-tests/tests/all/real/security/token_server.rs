//! An OAuth token endpoint on loopback.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::prelude::*;
use serde_json::json;
use steady_kafka_integration_tests::Authority;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufStream};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use super::{PASSWORD, USER, WRONG};

/// An unsigned token, which the broker's default validator takes until it expires.
pub fn jwt(expires: SystemTime) -> String {
    let expires = expires.duration_since(SystemTime::UNIX_EPOCH).unwrap();
    let parts = [
        json!({"alg": "none"}),
        json!({"sub": USER, "exp": expires.as_secs_f64()}),
    ];
    let [header, claims] = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    format!("{header}.{claims}.")
}

/// Serves the scope `kafka` to the test user, until the test's runtime ends. It takes any assertion
/// that does not end in the wrong password, and keeps it for the test to check.
#[derive(Clone)]
pub struct TokenServer {
    pub url: String,
    pub issued: Arc<AtomicU32>,
    /// How many more requests fail with 503.
    pub outage: Arc<AtomicU32>,
    /// The form of each request that had an assertion.
    forms: Arc<Mutex<Vec<String>>>,
    lifetime: Duration,
}

impl TokenServer {
    pub async fn start(ca: Option<&Authority>, lifetime: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, tls) = (listener.local_addr().unwrap().port(), ca.map(acceptor));
        let scheme = if tls.is_some() { "https" } else { "http" };
        let server = Self {
            url: format!("{scheme}://localhost:{port}/token"),
            issued: Arc::default(),
            outage: Arc::default(),
            forms: Arc::default(),
            lifetime,
        };
        let serving = server.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                if let Some(tls) = &tls {
                    if let Ok(stream) = tls.accept(stream).await {
                        serving.answer(stream).await;
                    }
                } else {
                    serving.answer(stream).await;
                }
            }
        });
        server
    }

    /// The assertion of the one request since the last call, whose form must be `expected` with the
    /// assertion in the place of `*`.
    pub fn take_assertion(&self, expected: &str) -> String {
        let forms = std::mem::take(&mut *self.forms.lock().unwrap());
        let assertion = assertion(&forms[0]).unwrap();
        assert_eq!(forms, [expected.replace('*', assertion)]);
        assertion.into()
    }

    async fn answer(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let (mut stream, mut head) = (BufStream::new(stream), String::new());
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        let header = |name| head.lines().find_map(|line| line.strip_prefix(name));
        let mut form = vec![0; header("content-length: ").unwrap().parse().unwrap()];
        stream.read_exact(&mut form).await.unwrap();
        let form = String::from_utf8(form).unwrap();
        let assertion = assertion(&form);
        (self.forms.lock().unwrap()).extend(assertion.map(|_| form.clone()));
        // RFC 6749 allows a client only one way to prove who it is.
        let login = BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"));
        let login = assertion.is_none().then_some(&*login);

        let is_down = self
            .outage
            .try_update(Relaxed, Relaxed, |n| n.checked_sub(1))
            .is_ok();
        let (status, body) = if is_down {
            (503, json!("down"))
        } else if !head.starts_with("POST /token ") {
            (404, json!("no such page"))
        } else if header("authorization: Basic ") != login {
            (401, json!({"error": "invalid_client"}))
        } else if let Some(wrong) = assertion.filter(|it| it.ends_with(WRONG)) {
            (
                400,
                json!({"error_description": format!("{wrong} is not trusted")}),
            )
        } else if assertion.is_none() && form != "grant_type=client_credentials&scope=kafka" {
            (400, json!({"error": "invalid_scope"}))
        } else {
            self.issued.fetch_add(1, Relaxed);
            let token = jwt(SystemTime::now() + self.lifetime);
            (
                200,
                json!({"access_token": token, "expires_in": self.lifetime.as_secs()}),
            )
        };
        let body = body.to_string();
        let reply = format!(
            "HTTP/1.1 {status} \r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n",
            body.len()
        );
        stream.write_all(reply.as_bytes()).await.unwrap();
        stream.flush().await.unwrap();
    }
}

fn assertion(form: &str) -> Option<&str> {
    form.split_once("assertion=")?.1.split('&').next()
}

fn acceptor(ca: &Authority) -> TlsAcceptor {
    let (certificate, key) = ca.issue("localhost");
    let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
    #[allow(deprecated, reason = "the client uses ring too")]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    let builder = ServerConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    Arc::new(
        builder
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    )
    .into()
}
