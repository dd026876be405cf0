//! One URL of the registry: one request to it, and what the status of its reply means.
//!
//! A URL may hold a password, so only its host and port are ever shown. That password goes to no
//! other URL, and no redirect is followed.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Response, Uri, header};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use steady_kafka_client::internal::{Annotate, HttpServer, Secret, printable, send_http};
use steady_kafka_client::{Connector, Error, ErrorKind, Result, Tls};

use super::progress::Progress;
use super::{GUIDS, Login, Reply, Request};

const MAX_REPLY: usize = 8 << 20;

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const ACCEPT: &str = "application/vnd.schemaregistry.v1+json, application/json";
const USER_AGENT: &str = concat!("steady-kafka/", env!("CARGO_PKG_VERSION"));

/// The API's codes for a subject, a version and a schema that do not exist.
const NOT_FOUND: std::ops::RangeInclusive<i64> = 40401..=40403;

/// What all of a registry's URLs have in common.
pub(crate) struct EndpointSettings {
    /// It takes the place of a login in a URL.
    pub login: Option<Arc<Login>>,
    pub headers: HeaderMap,
    pub tls: Option<Tls>,
    pub proxy: Option<Secret>,
    pub connector: Option<Arc<dyn Connector>>,
}

pub(crate) struct Endpoint {
    server: HttpServer,
    /// The URL, without a login or a closing slash.
    base: Secret,
    login: Option<Arc<Login>>,
    headers: HeaderMap,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Complaint {
    error_code: Option<i64>,
    message: Option<String>,
}

impl Endpoint {
    pub fn new(url: &str, settings: &EndpointSettings) -> Result<Self> {
        let (uri, user_info) = split_url(url).ok_or_else(invalid_url)?;
        let (tls, proxy) = (settings.tls.clone(), settings.proxy.as_ref());
        let server = HttpServer::new(&uri, tls.unwrap_or_default(), proxy.map(Secret::expose));
        let mut server = server.map_err(|error| error.context("the schema registry"))?;
        // To assume `http` for another machine would expose the login.
        if !url.contains("://") && server.is_exposed() {
            return Err(invalid_url());
        }
        if let Some(connector) = &settings.connector {
            server = server.with_connector(connector.clone());
        }
        let own_login = user_info.map(|user_info| Arc::new(Login::basic(&user_info)));
        let login = settings.login.clone().or(own_login);
        if server.is_exposed() && (login.is_some() || settings.tls.is_some()) {
            tracing::warn!(
                target: "steady_kafka::registry",
                event = "unencrypted",
                "requests to the schema registry at {server} are not encrypted, nor is any login in \
                 them. Use an https URL",
            );
        }
        Ok(Self {
            server,
            base: Secret::new(uri.to_string().trim_end_matches('/')),
            login,
            headers: settings.headers.clone(),
        })
    }

    /// Gives up after `timeout` in which next to nothing has moved.
    pub async fn ask(&self, request: &Request, timeout: Duration) -> Result<Reply> {
        let authorization = match &self.login {
            Some(login) => Some(login.authorization().await?),
            None => None,
        };
        let progress = Progress::default();
        let exchange = async {
            let request = self.http_request(request, authorization.as_ref())?;
            let stream = self.server.connect().await.map_err(from_connecting)?;
            let response = send_http(progress.watch(stream), request, MAX_REPLY).await;
            response.map_err(from_exchange)
        };
        let response = progress.unless_silent(timeout, exchange).await??;
        self.read(&request.target, response, authorization.as_ref())
    }

    fn http_request(
        &self,
        request: &Request,
        authorization: Option<&Secret>,
    ) -> Result<http::Request<Bytes>> {
        let mut built = http::Request::builder()
            .uri([self.base.expose(), &request.target].concat())
            .header(header::ACCEPT, ACCEPT)
            .header(header::USER_AGENT, USER_AGENT)
            // Without this, Confluent's registry leaves out newer members, such as the GUID.
            .header("confluent-accept-unknown-properties", "true");
        for (name, value) in &self.headers {
            built = built.header(name, value);
        }
        if let Some(authorization) = authorization {
            built = built.header(header::AUTHORIZATION, authorization.expose());
        }
        if request.body.is_some() {
            built = (built.method(Method::POST)).header(header::CONTENT_TYPE, CONTENT_TYPE);
        }
        (built.body(request.body.clone().unwrap_or_default()))
            .map_err(|why| Error::new(ErrorKind::Config, format!("no request can be made: {why}")))
    }

    fn read(
        &self,
        target: &str,
        response: Response<Bytes>,
        authorization: Option<&Secret>,
    ) -> Result<Reply> {
        let (status, body) = (response.status(), response.into_body());
        if status.is_success() {
            return match serde_json::from_slice::<serde::de::IgnoredAny>(&body) {
                Ok(_) => Ok(Reply::Found(body)),
                Err(_) => Err(Error::new(
                    ErrorKind::Protocol,
                    "its reply is not JSON. Check the URL",
                )),
            };
        }
        let complaint: Complaint = serde_json::from_slice(&body).unwrap_or_default();
        let mut words = format!("HTTP {status}");
        // The text for a refused login may repeat it in any form.
        if let Some(mut text) = complaint.message.filter(|_| status != 401) {
            if let Some((_, proof)) = authorization.and_then(|it| it.expose().split_once(' ')) {
                text = text.replace(proof, "<hidden>");
            }
            words.extend([", ", &printable(&text)]);
        }
        // A registry that has no GUIDs says that it has no such path, and so it has no such schema.
        let is_missing = |code| NOT_FOUND.contains(&code) || target.starts_with(GUIDS);
        let error = |kind| Error::new(kind, &words);
        Err(match (status.as_u16(), &self.login) {
            (404, _) if complaint.error_code.is_some_and(is_missing) => {
                return Ok(Reply::Missing(words));
            }
            (409 | 413 | 422, _) => return Ok(Reply::Refused(error(ErrorKind::Config))),
            (408 | 429 | 500.., _) => error(ErrorKind::Unavailable),
            (401, None) => error(ErrorKind::Authentication)
                .advice("It wants a login: set basic.auth.user.info, or the bearer.auth.* keys"),
            (401, Some(login)) => {
                login.refused();
                error(ErrorKind::Authentication).advice("Check the registry's login")
            }
            (403, _) => error(ErrorKind::Denied).advice("Check the rights of the registry's login"),
            (300..=399, _) => error(ErrorKind::Config)
                .advice("No redirect is followed, so give the URL that it leads to"),
            _ => error(ErrorKind::Config).advice("Check the URL, with its path"),
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.server.fmt(f)
    }
}

/// A URL without its login, and that login as `user:password`.
fn split_url(url: &str) -> Option<(Uri, Option<Secret>)> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let (user_info, rest) = match rest.rsplit_once('@') {
        // Either the path has an `@`, or the password a `/`. A guess might send it to another host.
        Some((user_info, _)) if user_info.contains(['/', '?', '#']) => return None,
        Some(_) if !url.contains("://") => return None,
        Some((user_info, rest)) => (
            Some(percent_decode_str(user_info).decode_utf8().ok()?),
            rest,
        ),
        None => (None, rest),
    };
    let uri: Uri = format!("{}://{rest}", scheme.to_ascii_lowercase())
        .parse()
        .ok()?;
    let is_plain = matches!(uri.scheme_str()?, "http" | "https") && !rest.contains(['?', '#']);
    let has_host = uri.host().is_some_and(|host| !host.is_empty());
    let is_whole = uri.port().is_some() || uri.authority()?.as_str() == uri.host()?;
    (is_plain && has_host && is_whole).then(|| (uri, user_info.map(Secret::new)))
}

fn invalid_url() -> Error {
    let message = "a URL of the schema registry is not valid: give each as \
                   https://[user:password@]host[:port][/path], with any punctuation in the user \
                   name and password percent-encoded";
    Error::new(ErrorKind::Config, message)
}

fn from_connecting(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Credentials => error.with_kind(ErrorKind::Unavailable),
        ErrorKind::Tls => error.advice(
            "For a schema registry, the schema.registry.ssl.* keys take the place of the ssl.* keys",
        ),
        _ => error,
    }
}

fn from_exchange(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Credentials => error.with_kind(ErrorKind::Unavailable),
        _ => error.with_kind(ErrorKind::Protocol),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(url: &str) -> Result<Endpoint> {
        let settings = EndpointSettings {
            login: None,
            headers: HeaderMap::new(),
            tls: None,
            proxy: Some(Secret::new("none")),
            connector: None,
        };
        Endpoint::new(url, &settings)
    }

    #[tokio::test]
    async fn a_login_in_a_url_is_decoded_and_not_shown() {
        let endpoint = endpoint("HTTPS://me:p%2Fss+@[::1]/apis/v6/").unwrap();
        assert_eq!(endpoint.to_string(), "[::1]:443");
        assert_eq!(endpoint.base.expose(), "https://[::1]/apis/v6");
        let authorization = endpoint.login.unwrap().authorization().await.unwrap();
        assert_eq!(authorization.expose(), "Basic bWU6cC9zcys=");
    }

    #[test]
    fn a_bad_url_is_refused_without_being_shown() {
        for url in [
            "hunter2",
            "ftp://hunter2/",
            "https://",
            "https://me:hunter2",
            "https://hunter2:12/34@host",
            "https://me:hunter2#@host",
            "https://host?key=hunter2",
            "me:hunter2@localhost",
            "https://{{ hunter2 }}",
        ] {
            let error = endpoint(url).err().expect(url);
            assert_eq!(error.to_string(), invalid_url().to_string());
        }
        assert!(endpoint("localhost:8081").is_ok());
    }

    #[test]
    fn only_the_apis_own_codes_say_that_something_is_missing() {
        let read = |status: u16, body: &'static str| {
            let response = Response::builder().status(status).body(body.into());
            let secret = Secret::new("Bearer hunter2");
            (endpoint("http://localhost").unwrap()).read(
                "/schemas/ids/1",
                response.unwrap(),
                Some(&secret),
            )
        };
        assert!(matches!(
            read(404, r#"{"error_code":40403}"#),
            Ok(Reply::Missing(_))
        ));
        for (status, body, kind) in [
            (200, "<html>", ErrorKind::Protocol),
            (302, "", ErrorKind::Config),
            (
                401,
                r#"{"message":"me:hunter2"}"#,
                ErrorKind::Authentication,
            ),
            (403, r#"{"message":"not hunter2"}"#, ErrorKind::Denied),
            (404, "<html>", ErrorKind::Config),
            (404, r#"{"error_code":404}"#, ErrorKind::Config),
            (429, "", ErrorKind::Unavailable),
            (500, r#"{"error_code":40403}"#, ErrorKind::Unavailable),
        ] {
            let error = read(status, body).err().expect(body);
            assert_eq!(error.kind(), kind, "{status} {body}");
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
