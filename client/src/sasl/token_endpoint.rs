//! One request of OAuth's client-credentials flow (RFC 6749, section 4.4).
//!
//! The secret goes to the configured URL alone: a redirect is an error.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{Request, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use serde_json::Value;

use super::provider::Provider;
use super::{BearerToken, Oidc, failure};
use crate::address::Address;
use crate::environment::{Connector, Stream, TcpConnector};
use crate::error::{Annotate, Error, ErrorKind, Result, printable};
use crate::tls::TlsConnector;

const MAX_REPLY: usize = 1 << 20;
/// How long a token is kept if the reply does not say how long it lasts.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(60);

struct Endpoint {
    settings: Oidc,
    uri: Uri,
    address: Address,
    tls: Option<TlsConnector>,
}

pub(super) fn provider(settings: Oidc) -> Result<Provider<BearerToken>> {
    let endpoint = Arc::new(Endpoint::new(settings)?);
    let name = format!("the token endpoint at {}", endpoint.address);
    Ok(Provider::new(&name, move || endpoint.clone().fetch()))
}

/// The token in an endpoint's reply.
#[cfg(feature = "fuzzing")]
pub fn read_token_reply(settings: Oidc, status: u16, body: &[u8]) -> Result<BearerToken> {
    Endpoint::new(settings)?.read(StatusCode::from_u16(status).map_err(retriable)?, body)
}

impl Endpoint {
    fn new(settings: Oidc) -> Result<Self> {
        let invalid = || {
            let message = "the token endpoint is not valid: give it as https://host[:port]/path, \
                           without a user name or password";
            Error::new(ErrorKind::Config, message)
        };
        let uri: Uri = settings
            .url
            .expose()
            .trim()
            .parse()
            .map_err(|_| invalid())?;
        let (usual_port, tls) = match uri.scheme_str() {
            Some("https") => (443, Some(TlsConnector::new(settings.tls.clone()))),
            Some("http") => (80, None),
            _ => return Err(invalid()),
        };
        let authority = uri.authority().filter(|a| !a.as_str().contains('@'));
        let authority = authority.ok_or_else(invalid)?;
        let host = authority.host().trim_matches(['[', ']']);
        let port = match authority.port_u16() {
            Some(port) => port,
            None if authority.as_str() == authority.host() => usual_port,
            None => return Err(invalid()),
        };
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if tls.is_none() && !is_local {
            tracing::warn!(
                target: "steady_kafka::sasl",
                event = "secret_in_clear",
                "the client secret goes to {host} unencrypted. Use an https token endpoint",
            );
        }
        Ok(Self {
            address: Address {
                host: host.into(),
                port,
            },
            settings,
            uri,
            tls,
        })
    }

    async fn fetch(self: Arc<Self>) -> Result<BearerToken> {
        let request = self.request()?;
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(self.open().await?));
        let (mut sender, connection) = handshake.await.map_err(retriable)?;
        let exchange = async move {
            let (head, body) = sender
                .send_request(request)
                .await
                .map_err(retriable)?
                .into_parts();
            let body = Limited::new(body, MAX_REPLY).collect().await;
            let body = body.map_err(|why| match why.is::<LengthLimitError>() {
                true => failure("its reply is over 1 MiB. Check the URL"),
                false => retriable(why),
            });
            Ok::<_, Error>((head.status, body?.to_bytes()))
        };
        // The connection ends once the sender is dropped, and reports its errors through it.
        let (status, body) = tokio::join!(biased; exchange, connection).0?;
        self.read(status, &body)
    }

    async fn open(&self) -> Result<Box<dyn Stream>> {
        let tls = match &self.tls {
            Some(connector) => Some(connector.prepare().await?),
            None => None,
        };
        let stream = TcpConnector
            .connect(&self.address)
            .await
            .map_err(retriable)?;
        match tls {
            Some(tls) => {
                tls.wrap(stream, &self.address.host)
                    .await
                    .map_err(|error| {
                        match error.kind() {
                    ErrorKind::Tls => error.advice(
                        "For a token endpoint, https.ca.location and Oidc::tls take the place of \
                         the ssl.* keys",
                    ),
                    _ => error.with_kind(ErrorKind::Credentials),
                }
                    })
            }
            None => Ok(stream),
        }
    }

    fn request(&self) -> Result<Request<String>> {
        let settings = &self.settings;
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(settings.scope.iter().map(|scope| ("scope", scope)));
        Request::post(self.uri.path_and_query().map_or("/", |path| path.as_str()))
            .header(
                header::HOST,
                self.uri.authority().map_or("", |a| a.as_str()),
            )
            .header(header::AUTHORIZATION, format!("Basic {}", self.basic()))
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(header::ACCEPT, "application/json")
            .header(
                header::USER_AGENT,
                concat!("steady-kafka/", env!("CARGO_PKG_VERSION")),
            )
            .header(header::CONNECTION, "close")
            .body(form.finish())
            .map_err(|error| Error::new(ErrorKind::Config, error.to_string()))
    }

    fn basic(&self) -> String {
        let settings = &self.settings;
        let parts = [&*settings.client_id, settings.client_secret.expose()].map(|part| {
            if settings.encode_header {
                form_urlencoded::byte_serialize(part.as_bytes()).collect()
            } else {
                Cow::Borrowed(part)
            }
        });
        BASE64.encode(parts.join(":"))
    }

    fn read(&self, status: StatusCode, body: &[u8]) -> Result<BearerToken> {
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        if !status.is_success() {
            return Err(self.refusal(status, &reply));
        }
        let value = reply["access_token"].as_str();
        let value = value.ok_or_else(|| failure("its reply has no access_token. Check the URL"))?;
        // Some issuers write the number as a string.
        let expiry = &reply["expires_in"];
        let seconds = expiry.as_u64().or_else(|| expiry.as_str()?.parse().ok());
        let mut token = BearerToken::new(value)
            .expires_in(seconds.map_or(ASSUMED_LIFETIME, Duration::from_secs));
        for (name, value) in &self.settings.extensions {
            token = token.extension(name, value.expose());
        }
        Ok(token)
    }

    fn refusal(&self, status: StatusCode, reply: &Value) -> Error {
        let mut message = format!("HTTP {status}");
        for field in ["error", "error_description"] {
            if let Some(text) = reply[field].as_str() {
                let text = text.replace(self.settings.client_secret.expose(), "<hidden>");
                message.extend([", ", &printable(&text.replace(&self.basic(), "<hidden>"))]);
            }
        }
        match status.as_u16() {
            408 | 429 | 500.. => Error::new(ErrorKind::Credentials, message),
            400 | 401 | 403 => failure(format!("{message}. Check the client id, secret and scope")),
            _ => failure(format!("{message}. Check the URL")),
        }
    }
}

fn retriable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    let cause = cause.into();
    Error::new(ErrorKind::Credentials, cause.to_string()).with_source(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(url: &str) -> Result<Endpoint> {
        Endpoint::new(Oidc::new(url, "id", "hunter2+"))
    }

    fn read(status: u16, body: &'static str) -> Result<BearerToken> {
        let status = StatusCode::from_u16(status).unwrap();
        endpoint("http://localhost/token")?.read(status, body.as_bytes())
    }

    #[test]
    fn a_bad_url_is_refused_without_being_shown() {
        for url in [
            "hunter2",
            "ftp://hunter2/",
            "https://id:hunter2@host/",
            "https://id:hunter2/",
        ] {
            let error = endpoint(url).err().unwrap();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
        let address = endpoint("https://[::1]/a?b").unwrap().address;
        assert_eq!((&*address.host, address.port), ("::1", 443));
    }

    #[test]
    fn the_secret_is_form_encoded_only_on_request() {
        let mut endpoint = endpoint("http://localhost/token").unwrap();
        assert_eq!(BASE64.decode(endpoint.basic()).unwrap(), b"id:hunter2+");
        endpoint.settings.encode_header = true;
        assert_eq!(BASE64.decode(endpoint.basic()).unwrap(), b"id:hunter2%2B");
    }

    #[test]
    fn a_lifetime_is_read_as_a_number_or_a_string() {
        let replies = [
            (r#"{"access_token":"t","expires_in":300}"#, 300),
            (r#"{"access_token":"t","expires_in":"3599"}"#, 3599),
            (r#"{"access_token":"t"}"#, 60),
        ];
        for (body, seconds) in replies {
            assert_eq!(
                read(200, body).unwrap().lifetime.unwrap().as_secs(),
                seconds
            );
        }
    }

    #[test]
    fn only_an_outage_is_worth_another_try_and_no_error_echoes_the_secret() {
        let body = r#"{"error":"invalid_client","error_description":"hunter2+ is wrong"}"#;
        for (status, retriable) in [
            (200, false),
            (302, false),
            (401, false),
            (429, true),
            (503, true),
        ] {
            let error = read(status, body).unwrap_err();
            assert_eq!(error.is_retriable(), retriable, "{error}");
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
