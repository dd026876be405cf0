//! Serves the registry over HTTP, in memory or on loopback, and applies its outages.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, header};
use hyper_util::rt::TokioIo;
use serde_json::json;
use steady_kafka_client::Transport;
use steady_kafka_client::internal::{Stream, lock};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_util::compat::TokioAsyncReadCompatExt;

use super::store::{Refusal, Store};
use super::{RegistryOutage, Shared, api};

const MAX_REQUEST: usize = 16 << 20;
const MAX_LOGGED: usize = 100_000;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A port, and the thread that serves it until this is dropped.
pub(super) struct Listener {
    pub address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Listener {
    pub fn start(shared: &Arc<Shared>, port: u16) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
            let message = format!(
                "the schema registry cannot listen on 127.0.0.1:{port}: {error}. Choose another port"
            );
            io::Error::new(error.kind(), message)
        })?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = std::thread::Builder::new().name("test-registry".to_owned());
        thread.spawn(move || runtime.block_on(stopped))?;
        let _inside = handle.enter();
        handle.spawn(accept(shared.clone(), TcpListener::from_std(listener)?));
        Ok(Self {
            address,
            _stop: stop,
        })
    }
}

async fn accept(shared: Arc<Shared>, listener: TcpListener) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => serve(shared.clone(), stream),
            // Most likely the process has run out of file descriptors.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

pub(super) fn connect_in_memory(shared: Arc<Shared>) -> Box<dyn Transport> {
    let (theirs, ours) = tokio::io::duplex(64 << 10);
    serve(shared, ours);
    Box::new(theirs.compat())
}

fn serve(shared: Arc<Shared>, stream: impl Stream) {
    let service = service_fn(move |request| respond(shared.clone(), request));
    tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
}

/// An error closes the connection.
async fn respond(
    shared: Arc<Shared>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Failure> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_REQUEST).collect().await?.to_bytes();
    {
        let requests = &mut lock(&shared.state).requests;
        requests.drain(..requests.len().saturating_sub(MAX_LOGGED - 1));
        requests.push_back(format!("{} {}", head.method, head.uri));
    }
    let mut outages = shared.outage.subscribe();
    let outage = *outages
        .wait_for(|outage| *outage != Some(RegistryOutage::Silent))
        .await?;

    let state = &mut *lock(&shared.state);
    let given = head.headers.get(header::AUTHORIZATION);
    let is_welcome =
        (state.authorization.iter()).all(|wanted| given.is_some_and(|it| it == wanted));
    let ask = |store: &mut Store| api::answer(store, &head.method, &head.uri, &body);
    let answer = match outage {
        Some(RegistryOutage::Down) => return Err("the registry is down".into()),
        Some(RegistryOutage::Status(status)) => {
            Err(Refusal::new(status.into(), "a test has asked for this"))
        }
        _ if !is_welcome => Err(Refusal::new(401, "the login is missing or wrong")),
        Some(RegistryOutage::Empty) => ask(&mut Store::default()),
        _ => ask(&mut state.store),
    };
    let (status, body) = match answer {
        Ok(body) => (200, body),
        Err(
            refusal @ Refusal {
                error_code: ..1000, ..
            },
        ) => (refusal.error_code, json!(refusal)),
        Err(refusal) => (refusal.error_code / 100, json!(refusal)),
    };
    Ok(Response::builder()
        .status(status as u16)
        .header(
            header::CONTENT_TYPE,
            "application/vnd.schemaregistry.v1+json",
        )
        .body(body.to_string().into())?)
}
