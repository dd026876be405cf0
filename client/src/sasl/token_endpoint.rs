//! One request to an OAuth token endpoint: the client-credentials grant (RFC 6749, section 4.4),
//! with a secret or an assertion, or the JWT bearer grant (RFC 7523).
//!
//! A secret or an assertion goes to the configured URL alone: a redirect is an error.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use hyper::{Request, StatusCode, Uri, header};
use serde_json::Value;

use super::oidc::Grant;
use super::provider::Provider;
use super::{BearerToken, Oidc, USER_AGENT, failure, jwt};
use crate::error::{Annotate, Error, ErrorKind, Result, printable};
use crate::http::{self, HttpServer, MAX_LOGIN_REPLY};
use crate::secret::Secret;

/// How long a token is kept if the reply does not say how long it lasts.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(60);
const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

struct Endpoint {
    settings: Oidc,
    uri: Uri,
    server: HttpServer,
}

pub(super) fn provider(settings: Oidc) -> Result<Provider<BearerToken>> {
    let endpoint = Arc::new(Endpoint::new(settings)?);
    let name = format!("the token endpoint at {}", endpoint.server);
    Ok(Provider::new(&name, move || endpoint.clone().fetch()))
}

/// The token in an endpoint's reply.
#[cfg(feature = "fuzzing")]
pub fn read_token_reply(settings: Oidc, status: u16, body: &[u8]) -> Result<BearerToken> {
    let status = StatusCode::from_u16(status).map_err(|why| failure(why.to_string()))?;
    let proof = match &settings.grant {
        Grant::ClientSecret(secret) => secret.clone(),
        _ => Secret::default(),
    };
    Endpoint::new(settings)?.read(status, body, &proof)
}

/// Google tells its users to give its local token server as `localhost:14293`. For any other host
/// a missing scheme is an error, since `http` would expose the secret.
fn parse_url(url: &str) -> Result<Uri> {
    let local = format!("http://{url}").parse::<Uri>().ok();
    let local = local.filter(|uri| uri.host().is_some_and(http::is_loopback));
    local.map_or_else(|| url.parse().map_err(|_| http::invalid_url()), Ok)
}

impl Endpoint {
    fn new(settings: Oidc) -> Result<Self> {
        let named = |error: Error| error.context("the token endpoint");
        let uri = parse_url(settings.url.expose().trim()).map_err(named)?;
        let proxy = settings.proxy.as_ref().map(Secret::expose);
        let server = HttpServer::new(&uri, settings.tls.clone(), proxy).map_err(named)?;
        if server.is_exposed() {
            tracing::warn!(
                target: "steady_kafka::sasl",
                event = "secret_in_clear",
                "the client's credentials go to {server} unencrypted. Use an https token endpoint",
            );
        }
        Ok(Self {
            settings,
            uri,
            server,
        })
    }

    async fn fetch(self: Arc<Self>) -> Result<BearerToken> {
        let proof = match &self.settings.grant {
            Grant::ClientSecret(secret) => secret.clone(),
            Grant::ClientAssertion(assertion) | Grant::JwtBearer(assertion) => {
                jwt::produce(assertion.clone()).await?
            }
        };
        let stream = self.server.connect().await;
        let stream = stream.map_err(|error| match error.kind() {
            ErrorKind::Tls => error.advice(
                "For a token endpoint, https.ca.location takes the place of the ssl.* keys",
            ),
            _ => error,
        })?;
        let response = http::send(stream, self.request(&proof)?, MAX_LOGIN_REPLY).await?;
        self.read(response.status(), response.body(), &proof)
    }

    /// `proof` is the client secret or the assertion.
    fn request(&self, proof: &Secret) -> Result<Request<Bytes>> {
        let settings = &self.settings;
        let mut request = Request::post(&self.uri)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(header::ACCEPT, "application/json")
            .header(header::USER_AGENT, USER_AGENT);
        let mut form = form_urlencoded::Serializer::new(String::new());
        let client_id = settings.client_id.iter().map(|id| ("client_id", id));
        match settings.grant {
            Grant::ClientSecret(_) => {
                let login = format!("Basic {}", self.basic(proof));
                request = request.header(header::AUTHORIZATION, login);
                form.append_pair("grant_type", "client_credentials")
            }
            Grant::ClientAssertion(_) => form
                .append_pair("grant_type", "client_credentials")
                .append_pair("client_assertion_type", ASSERTION_TYPE)
                .append_pair("client_assertion", proof.expose())
                .extend_pairs(client_id),
            Grant::JwtBearer(_) => form
                .append_pair("grant_type", Grant::JWT_BEARER)
                .append_pair("assertion", proof.expose())
                .extend_pairs(client_id),
        };
        form.extend_pairs(settings.scope.iter().map(|scope| ("scope", scope)));
        (request.body(form.finish().into()))
            .map_err(|why| Error::new(ErrorKind::Config, why.to_string()))
    }

    fn basic(&self, secret: &Secret) -> String {
        let id = self.settings.client_id.as_deref().unwrap_or_default();
        let parts = [id, secret.expose()].map(|part| {
            if self.settings.encode_header {
                form_urlencoded::byte_serialize(part.as_bytes()).collect()
            } else {
                Cow::Borrowed(part)
            }
        });
        BASE64.encode(parts.join(":"))
    }

    fn read(&self, status: StatusCode, body: &[u8], proof: &Secret) -> Result<BearerToken> {
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        if !status.is_success() {
            return Err(self.refusal(status, &reply, proof));
        }
        // Google answers an assertion that has a `target_audience` with an ID token alone.
        let value = (reply["access_token"].as_str()).or(reply["id_token"].as_str());
        let value = value.ok_or_else(|| failure("its reply has no access_token. Check the URL"))?;
        let mut token = BearerToken::new(value).expires_in(lifetime(&reply["expires_in"]));
        for (name, value) in &self.settings.extensions {
            token = token.extension(name, value.expose());
        }
        Ok(token)
    }

    fn refusal(&self, status: StatusCode, reply: &Value, proof: &Secret) -> Error {
        let mut message = format!("HTTP {status}");
        for field in ["error", "error_description"] {
            if let Some(text) = reply[field].as_str() {
                let text = text.replace(&self.basic(proof), "<hidden>");
                message.extend([", ", &printable(&text.replace(proof.expose(), "<hidden>"))]);
            }
        }
        let error = http::refusal(status, message);
        match (status.as_u16(), &self.settings.grant) {
            _ if error.is_retriable() => error,
            (400 | 401 | 403, Grant::ClientSecret(_)) => {
                error.advice("Check the client id, secret and scope")
            }
            (400 | 401 | 403, _) => {
                error.advice("Check the assertion's key and claims, the grant type and the scope")
            }
            _ => error.advice("Check the URL"),
        }
    }
}

/// Some issuers write the seconds as a string, and Google's local server with a fraction.
fn lifetime(expires_in: &Value) -> Duration {
    let seconds = (expires_in.as_f64()).or_else(|| expires_in.as_str()?.parse().ok());
    seconds.map_or(ASSUMED_LIFETIME, |seconds| {
        Duration::from_secs(seconds as u64)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "hunter2+";

    fn endpoint(url: &str) -> Result<Endpoint> {
        Endpoint::new(Oidc::new(url, "id", SECRET).proxy("none"))
    }

    fn read(status: u16, body: &'static str) -> Result<BearerToken> {
        let status = StatusCode::from_u16(status).unwrap();
        endpoint("http://localhost/token")?.read(status, body.as_bytes(), &Secret::new(SECRET))
    }

    #[test]
    fn a_bad_url_is_refused_without_being_shown() {
        for url in [
            "hunter2",
            "ftp://hunter2/",
            "https://id:hunter2@host/",
            "https://id:hunter2/",
            "id:hunter2@localhost",
        ] {
            let error = endpoint(url).err().unwrap();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
        let server = endpoint("https://[::1]/a?b").unwrap().server;
        assert_eq!(server.to_string(), "[::1]:443");
    }

    #[test]
    fn only_this_machine_may_be_named_without_a_scheme() {
        for url in ["localhost:14293", "127.0.0.1:14293/token", "[::1]:14293"] {
            assert_eq!(endpoint(url).unwrap().uri.scheme_str(), Some("http"));
        }
        for url in ["login.test:443", "login.test/token", "localhost.test:80"] {
            assert!(endpoint(url).is_err(), "{url}");
        }
    }

    #[test]
    fn the_secret_is_form_encoded_only_on_request() {
        let mut endpoint = endpoint("http://localhost/token").unwrap();
        let login = |endpoint: &Endpoint| BASE64.decode(endpoint.basic(&Secret::new(SECRET)));
        assert_eq!(login(&endpoint).unwrap(), b"id:hunter2+");
        endpoint.settings.encode_header = true;
        assert_eq!(login(&endpoint).unwrap(), b"id:hunter2%2B");
    }

    #[test]
    fn a_lifetime_is_read_as_any_number_or_a_string() {
        let replies = [
            (r#"{"access_token":"t","expires_in":300}"#, 300),
            (r#"{"access_token":"t","expires_in":"3599"}"#, 3599),
            (r#"{"access_token":"t","expires_in":12.98}"#, 12),
            (r#"{"access_token":"t","expires_in":-0.5}"#, 0),
            (r#"{"access_token":"t","expires_in":1e300}"#, u64::MAX),
            (r#"{"access_token":"t"}"#, 60),
            (r#"{"id_token":"t"}"#, 60),
        ];
        for (body, seconds) in replies {
            let lifetime = read(200, body).unwrap().lifetime;
            assert_eq!(lifetime.unwrap().as_secs(), seconds);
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
