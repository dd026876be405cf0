//! A proxy between a client and the embedded cluster. It shows what was asked, and makes brokers
//! say what no healthy one would.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use bytes::{Bytes, BytesMut};
use futures::future::BoxFuture;
use steady_kafka::{Client, ClientBuilder};
use steady_kafka_client::internal::lock;
use steady_kafka_client::simulation::{self, Address, Network, Stream};
use steady_kafka_protocol::frame::{self, RequestHeader};
use steady_kafka_protocol::{ApiKey, Request};
use steady_kafka_testkit::TestCluster;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

/// A request, and where it went.
#[derive(Clone, Debug)]
pub struct Asked<R> {
    pub address: String,
    pub version: i16,
    pub request: R,
}

type Rewrite = Box<dyn FnMut(&Asked<Bytes>, i32, Bytes) -> Bytes + Send>;

#[derive(Clone)]
pub struct Proxy {
    direct: ClientBuilder,
    state: Arc<Mutex<State>>,
}

struct Front {
    proxy: Proxy,
    brokers: Arc<dyn Network>,
}

#[derive(Default)]
struct State {
    names: BTreeMap<String, String>,
    rewrites: BTreeMap<ApiKey, Rewrite>,
    requests: Vec<(ApiKey, Asked<Bytes>)>,
    dials: Vec<Instant>,
    panics: bool,
}

impl Asked<Bytes> {
    fn decode<R: Request>(&self) -> Asked<R> {
        Asked {
            address: self.address.clone(),
            version: self.version,
            request: frame::decode_request(self.request.clone(), self.version).unwrap(),
        }
    }
}

impl Proxy {
    pub fn to(cluster: &TestCluster) -> Self {
        Self {
            direct: cluster.client_builder(),
            state: Arc::default(),
        }
    }

    pub fn builder(&self) -> ClientBuilder {
        let proxy = self.clone();
        simulation::wrap_network(self.direct.clone(), |brokers| Front { proxy, brokers })
    }

    pub async fn client(&self) -> Client {
        self.builder().connect().await.unwrap()
    }

    /// Makes `name` lead to `address`, as a change in DNS does.
    pub fn resolve(&self, name: &str, address: String) {
        lock(&self.state).names.insert(name.into(), address);
    }

    /// Passes every reply to an `R` through `change`, in place of any earlier one.
    pub fn rewrite<R: Request>(
        &self,
        mut change: impl FnMut(Asked<R>, &mut R::Response) + Send + 'static,
    ) {
        let rewrite = move |asked: &Asked<Bytes>, id, reply: Bytes| {
            let mut reply = frame::decode_response::<R>(reply.slice(8..), asked.version).unwrap();
            change(asked.decode(), &mut reply);
            let mut out = BytesMut::new();
            frame::encode_response::<R>(&mut out, &reply, asked.version, id).unwrap();
            out.freeze()
        };
        lock(&self.state).rewrites.insert(R::KEY, Box::new(rewrite));
    }

    /// Passes on only so many `bytes` of the next reply to an `R`, in place of any rewriting.
    pub fn break_off_next<R: Request>(&self, bytes: usize) {
        let mut end = Some(bytes);
        let cut = move |_: &Asked<Bytes>, _, reply: Bytes| {
            reply.slice(..end.take().unwrap_or(reply.len()))
        };
        lock(&self.state).rewrites.insert(R::KEY, Box::new(cut));
    }

    /// Ends all rewriting.
    pub fn heal(&self) {
        lock(&self.state).rewrites.clear();
    }

    /// Makes whichever task dials next panic, as a bug would.
    pub fn panic_on_dial(&self) {
        lock(&self.state).panics = true;
    }

    /// Every `R` so far.
    pub fn asked<R: Request>(&self) -> Vec<Asked<R>> {
        let state = lock(&self.state);
        let of_kind = state.requests.iter().filter(|(key, _)| *key == R::KEY);
        of_kind.map(|(_, asked)| asked.decode()).collect()
    }

    /// When each connection was attempted.
    pub fn dials(&self) -> Vec<Instant> {
        lock(&self.state).dials.clone()
    }

    /// Takes one request at a time, as a broker does.
    async fn relay(
        self,
        address: String,
        mut client: impl Stream,
        mut broker: impl Stream,
    ) -> io::Result<()> {
        loop {
            let whole = tokio::select! {
                biased;
                _ = broker.read_u8() => return Ok(()),
                request = read_frame(&mut client) => request?,
            };
            let mut request = whole.slice(4..);
            let header = RequestHeader::decode(&mut request).unwrap();
            let asked = Asked {
                address: address.clone(),
                version: header.api_version,
                request,
            };
            lock(&self.state)
                .requests
                .push((header.api_key, asked.clone()));
            broker.write_all(&whole).await?;
            let mut reply = read_frame(&mut broker).await?;
            if let Some(rewrite) = lock(&self.state).rewrites.get_mut(&header.api_key) {
                reply = rewrite(&asked, header.correlation_id, reply);
            }
            client.write_all(&reply).await?;
        }
    }
}

impl Network for Front {
    fn connect(&self, address: &Address) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let (proxy, name) = (self.proxy.clone(), address.to_string());
        let mut state = lock(&self.proxy.state);
        assert!(!state.panics, "a planted bug");
        state.dials.push(Instant::now());
        let address = state.names.get(&name).cloned().unwrap_or(name);
        let connecting = self
            .brokers
            .connect(&Address::parse_list(&address).unwrap()[0]);
        Box::pin(async move {
            let (near, far) = tokio::io::duplex(256 << 10);
            tokio::spawn(proxy.relay(address, far, connecting.await?));
            Ok(Box::new(near) as _)
        })
    }
}

/// A frame with its length.
async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let length = stream.read_u32().await?;
    let mut frame = length.to_be_bytes().to_vec();
    frame.resize(4 + length as usize, 0);
    stream.read_exact(&mut frame[4..]).await?;
    Ok(frame.into())
}
