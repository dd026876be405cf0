//! One HTTP/1.1 request on a connection of its own, directly or through a proxy's tunnel.
//!
//! No redirect is followed, and no error shows a URL, since one may hold a secret. Errors have
//! the kinds of a login: `Credentials` if another try may help, and otherwise `Authentication`.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::client::conn::http1;
use hyper::header::{self, HeaderValue};
use hyper::upgrade::Upgraded;
use hyper::{Request, Response, StatusCode, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;

use crate::address::Address;
use crate::connector::{Adapted, Connector};
use crate::environment::{Network, Stream, TcpNetwork};
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::tls::{Tls, TlsConnector};

/// The limit on a reply that holds credentials.
pub(crate) const MAX_LOGIN_REPLY: usize = 1 << 20;

/// The server of a URL, and the way to it.
pub struct HttpServer {
    address: Address,
    tls: Option<TlsConnector>,
    proxy: Option<Proxy>,
    network: Arc<dyn Network>,
}

struct Proxy {
    address: Address,
    login: Option<HeaderValue>,
}

impl HttpServer {
    /// `proxy` is a URL, or `none`. Without it the environment decides.
    pub fn new(uri: &Uri, tls: Tls, proxy: Option<&str>) -> Result<Self> {
        let address = address_of(uri).ok_or_else(invalid_url)?;
        let tls = (uri.scheme_str() == Some("https")).then(|| TlsConnector::new(tls));
        let proxy = match proxy.map(str::trim) {
            Some(word) if word.eq_ignore_ascii_case("none") => None,
            Some(url) => Some(Proxy::parse("the proxy", url)?),
            None if tls.is_none() || is_loopback(&address.host) => None,
            None => Proxy::from_environment(uri, |name| std::env::var(name).ok())?,
        };
        Ok(Self {
            address,
            tls,
            proxy,
            network: Arc::new(TcpNetwork),
        })
    }

    /// Opens streams with `connector`, in place of TCP.
    pub fn with_connector(mut self, connector: Arc<dyn Connector>) -> Self {
        self.network = Arc::new(Adapted(connector));
        self
    }

    /// Whether a request leaves this machine unencrypted.
    pub fn is_exposed(&self) -> bool {
        let mut hops = (self.proxy.iter().map(|proxy| &proxy.address)).chain([&self.address]);
        self.tls.is_none() && !hops.all(|address| is_loopback(&address.host))
    }

    /// Opens a stream for one request, with TLS if the URL has it.
    pub async fn connect(&self) -> Result<Box<dyn Stream>> {
        let tls = match &self.tls {
            Some(connector) => Some(connector.prepare().await?),
            None => None,
        };
        let stream = match &self.proxy {
            Some(proxy) => proxy.tunnel(&*self.network, &self.address).await?,
            None => dial(&*self.network, &self.address).await?,
        };
        let Some(tls) = tls else {
            return Ok(stream);
        };
        let handshake = tls.wrap(stream, &self.address.host).await;
        handshake.map_err(|error| match error.kind() {
            ErrorKind::Tls => error,
            _ => error.with_kind(ErrorKind::Credentials),
        })
    }
}

impl fmt::Display for HttpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.address)?;
        (self.proxy.iter()).try_for_each(|proxy| write!(f, " behind the proxy {}", proxy.address))
    }
}

/// Sends `request`, which has a whole URL, and reads a reply of up to `max_reply` bytes.
pub async fn send(
    stream: Box<dyn Stream>,
    request: Request<Bytes>,
    max_reply: usize,
) -> Result<Response<Bytes>> {
    let mut request = request.map(Full::new);
    let uri = std::mem::take(request.uri_mut());
    if let Some(path) = uri.path_and_query() {
        let query = path.query().map(|query| format!("?{query}"));
        let target = [path.path(), query.as_deref().unwrap_or_default()].concat();
        *request.uri_mut() = target.parse().map_err(|_| invalid_url())?;
    }
    let host = (uri.authority()).and_then(|authority| authority.as_str().parse().ok());
    let headers = request.headers_mut();
    headers.insert(header::HOST, host.ok_or_else(invalid_url)?);
    headers.insert(header::CONNECTION, HeaderValue::from_static("close"));

    let handshake = http1::handshake(TokioIo::new(stream)).await;
    let (mut sender, connection) = handshake.map_err(retriable)?;
    let exchange = async move {
        let response = sender.send_request(request).await;
        let (head, body) = response.map_err(retriable)?.into_parts();
        let body = Limited::new(body, max_reply).collect().await;
        let body = body.map_err(|why| match why.is::<LengthLimitError>() {
            true => failure(format!(
                "its reply is over {} MiB. Check the URL",
                max_reply >> 20
            )),
            false => retriable(why),
        })?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    // The connection ends once the sender is dropped, and reports its errors through it.
    tokio::join!(biased; exchange, connection).0
}

impl Proxy {
    fn parse(what: &str, url: &str) -> Result<Self> {
        let matcher = Matcher::builder().all(url).build();
        let found = matcher.intercept(&Uri::from_static("https://any/"));
        let proxy = found.and_then(|found| {
            let login = found.basic_auth().cloned();
            // After a `/` that is not encoded, part of a password would pass for the address.
            let is_whole = url.matches('@').count() == usize::from(login.is_some());
            let is_http = found.uri().scheme_str() == Some("http");
            let address = address_of(found.uri()).filter(|_| is_whole && is_http)?;
            Some(Self { address, login })
        });
        proxy.ok_or_else(|| {
            let message = format!(
                "{what} is not valid: give it as http://[user:password@]host:port, with any \
                 punctuation in the user name and password percent-encoded"
            );
            Error::new(ErrorKind::Config, message)
        })
    }

    /// The variables that curl reads for an `https` URL, and so librdkafka too.
    fn from_environment(uri: &Uri, read: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let filled = |name: &str| read(name).filter(|value| !value.trim().is_empty());
        let either_case = |name: &str| filled(name).or_else(|| filled(&name.to_uppercase()));
        let Some(url) = either_case("https_proxy") else {
            return Ok(None);
        };
        let exceptions = either_case("no_proxy").unwrap_or_default();
        // The matcher takes a star for every name, but for no IP address.
        if exceptions.trim() == "*" {
            return Ok(None);
        }
        let matcher = Matcher::builder().all("any").no(exceptions).build();
        let proxy = |_| {
            let parsed = Self::parse("the proxy in HTTPS_PROXY", url.trim());
            parsed.map_err(|error| error.advice("To go without it, add the host to NO_PROXY"))
        };
        matcher.intercept(uri).map(proxy).transpose()
    }

    /// A stream to `target`, whose name the proxy resolves (RFC 9110, section 9.3.6).
    async fn tunnel(&self, network: &dyn Network, target: &Address) -> Result<Box<dyn Stream>> {
        let target = target.to_string();
        let mut request = Request::connect(&target).header(header::HOST, &target);
        if let Some(login) = &self.login {
            request = request.header(header::PROXY_AUTHORIZATION, login);
        }
        let request = request.body(String::new()).map_err(|_| invalid_url())?;
        let stream = dial(network, &self.address).await;
        let stream = stream.map_err(|error| error.context("the proxy cannot be reached"))?;
        match upgrade(stream, request).await {
            Ok(Ok(tunnel)) => Ok(Box::new(TokioIo::new(tunnel))),
            Ok(Err(status)) => Err(self.refusal(status)),
            Err(why) => Err(retriable(why).context("the proxy opened no tunnel")),
        }
    }

    fn refusal(&self, status: StatusCode) -> Error {
        let error = refusal(status, format!("the proxy answered HTTP {status}"));
        match (status, &self.login) {
            (StatusCode::PROXY_AUTHENTICATION_REQUIRED, None) => {
                error.advice("Give its URL as http://user:password@host:port")
            }
            (StatusCode::PROXY_AUTHENTICATION_REQUIRED, Some(_)) => error.advice(
                "Check the user name and password in its URL, and that it takes Basic authentication",
            ),
            _ => error,
        }
    }
}

/// Sends a CONNECT, and gives the tunnel or the status that refused it. The compiler cannot prove
/// this `Send` as an `async fn`.
fn upgrade(
    stream: impl Stream,
    request: Request<String>,
) -> BoxFuture<'static, hyper::Result<Result<Upgraded, StatusCode>>> {
    Box::pin(async {
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        let opening = async move {
            let response = sender.send_request(request).await?;
            match response.status().is_success() {
                true => hyper::upgrade::on(response).await.map(Ok),
                false => Ok(Err(response.status())),
            }
        };
        tokio::join!(biased; opening, connection.with_upgrades()).0
    })
}

/// The error for a status other than success. Only an outage is worth another try.
pub(crate) fn refusal(status: StatusCode, message: String) -> Error {
    match status.as_u16() {
        408 | 429 | 500.. => Error::new(ErrorKind::Credentials, message),
        _ => failure(message),
    }
}

pub(crate) fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|ip| ip.is_loopback())
}

pub(crate) fn invalid_url() -> Error {
    let message = "its URL is not valid: give it as https://host[:port]/path, without a user \
                   name or password";
    Error::new(ErrorKind::Config, message)
}

fn address_of(uri: &Uri) -> Option<Address> {
    let usual_port = match uri.scheme_str()? {
        "https" => 443,
        "http" => 80,
        _ => return None,
    };
    let authority = uri.authority().filter(|it| !it.as_str().contains('@'))?;
    let has_no_port = authority.as_str() == authority.host();
    Some(Address {
        host: authority.host().trim_matches(['[', ']']).into(),
        port: authority.port_u16().or(has_no_port.then_some(usual_port))?,
    })
}

async fn dial(network: &dyn Network, address: &Address) -> Result<Box<dyn Stream>> {
    network.connect(address).await.map_err(retriable)
}

fn failure(message: String) -> Error {
    Error::new(ErrorKind::Authentication, message)
}

fn retriable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    let cause = cause.into();
    Error::new(ErrorKind::Credentials, cause.to_string()).with_source(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxys_login_is_percent_decoded() {
        let proxy = Proxy::parse("it", "me:p%40ss%2F@[::1]:3128").unwrap();
        assert_eq!(proxy.address.to_string(), "[::1]:3128");
        assert_eq!(proxy.login.unwrap(), "Basic bWU6cEBzcy8=");
    }

    #[test]
    fn a_bad_proxy_is_refused_without_being_shown() {
        for url in [
            "",
            "socks5://me:hunter2@proxy:1080",
            "https://me:hunter2@proxy",
            "http://hunter2:12/34@proxy:3128",
            "http://me:p@hunter2@proxy:3128",
            "http://me:hunter2",
            "http://proxy:1\r\nhunter2: 1",
        ] {
            let error = Proxy::parse("it", url).err().expect(url);
            assert!(!format!("{error:?}").contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn the_environment_names_a_proxy_and_its_exceptions() {
        let proxy_for = |url, variables: &[(&str, &str)]| {
            let read = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
            let proxy = Proxy::from_environment(&Uri::from_static(url), read).unwrap();
            proxy.map(|proxy| proxy.address.port)
        };
        let variables = [
            ("https_proxy", ""),
            ("HTTPS_PROXY", "http://proxy:3128/"),
            ("no_proxy", ".corp.test, 10.0.0.0/8"),
        ];
        assert_eq!(proxy_for("https://login.test/", &variables), Some(3128));
        assert_eq!(proxy_for("https://login.corp.test/", &variables), None);
        assert_eq!(proxy_for("https://10.1.2.3/", &variables), None);
        assert_eq!(proxy_for("https://login.test/", &variables[..1]), None);
        let all_excepted = [variables[1], ("NO_PROXY", "*")];
        assert_eq!(proxy_for("https://10.1.2.3/", &all_excepted), None);
    }

    #[test]
    fn plain_http_is_exposed_unless_every_hop_is_this_machine() {
        let is_exposed = |url, proxy| {
            let server = HttpServer::new(&Uri::from_static(url), Tls::new(), Some(proxy));
            server.unwrap().is_exposed()
        };
        assert!(!is_exposed("http://[::1]:8080/", "none"));
        assert!(!is_exposed("https://login.test/", "proxy:3128"));
        assert!(is_exposed("http://login.test/", "none"));
        assert!(is_exposed("http://localhost/", "proxy:3128"));
    }
}
