//! What the brokers tell this client, read from its connections. That shows whether a quota
//! throttled it and whether a follower served it, without relying on the client's own reports.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use futures::future::BoxFuture;
use steady_kafka_client::ClientBuilder;
use steady_kafka_client::internal::lock;
use steady_kafka_client::simulation::{self, Address, Network, Stream};
use steady_kafka_protocol::frame::{RequestHeader, decode_request, decode_response};
use steady_kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest};
use steady_kafka_protocol::{ApiKey, BrokerId, LeaderEpoch, TopicId};
use steady_kafka_simulation::tally::Tally;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::proof::Count;

pub const THROTTLED_PRODUCE: Count = ("throttled responses", "produce");
pub const THROTTLED_FETCH: Count = ("throttled responses", "fetch");
pub const FROM_FOLLOWERS: Count = ("fetched bytes", "from_followers");
const FROM_OTHERS: Count = ("fetched bytes", "from_others");

/// Fetch names a topic either by its name or by its id, depending on the version.
type Partition = (String, TopicId, i32);
type Epochs = BTreeMap<Partition, LeaderEpoch>;

/// The traffic of every client that was [tapped](Self::tap).
#[derive(Clone, Default)]
pub struct Traffic(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    tally: Tally,
    /// The port of the leader in an epoch, known because only a leader names a preferred read replica.
    leaders: BTreeMap<(Partition, LeaderEpoch), u16>,
}

impl Traffic {
    pub fn tap(&self, builder: ClientBuilder) -> ClientBuilder {
        simulation::wrap_network(builder, |inner| TappedNetwork(self.clone(), inner))
    }

    pub fn tally(&self) -> Tally {
        lock(&self.0).tally.clone()
    }
}

impl Seen {
    fn add(&mut self, (heading, name): Count, count: usize) {
        self.tally.add(heading, name, count as u64);
    }

    /// A broker refuses a Fetch for any leader epoch but its own. So if it serves records in an epoch
    /// in which another broker is known to lead, it is a follower.
    fn handle_fetch(&mut self, port: u16, epochs: &Epochs, response: FetchResponse) {
        self.add(THROTTLED_FETCH, (response.throttle_time_ms > 0).into());
        for topic in response.responses {
            for answer in topic.partitions {
                let partition = (topic.topic.clone(), topic.topic_id, answer.partition_index);
                let epoch = epochs
                    .get(&partition)
                    .filter(|&&it| it != LeaderEpoch::NONE);
                let Some(&epoch) = epoch.filter(|_| answer.error_code.is_ok()) else {
                    continue;
                };
                let term = (partition, epoch);
                let count = match self.leaders.get(&term) {
                    Some(&leader) if leader != port => FROM_FOLLOWERS,
                    _ => FROM_OTHERS,
                };
                self.add(count, answer.records.map_or(0, |records| records.len()));
                if answer.preferred_read_replica != BrokerId::NONE {
                    self.leaders.insert(term, port);
                }
            }
        }
    }
}

struct TappedNetwork(Traffic, Arc<dyn Network>);

impl Network for TappedNetwork {
    fn connect(&self, address: &Address) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let (traffic, port, connecting) = (self.0.clone(), address.port, self.1.connect(address));
        Box::pin(async move {
            let stream = TappedStream {
                inner: connecting.await?,
                traffic,
                port,
                written: BytesMut::new(),
                read: BytesMut::new(),
                epochs: Epochs::new(),
                in_flight: BTreeMap::new(),
            };
            Ok(Box::new(stream) as Box<dyn Stream>)
        })
    }
}

enum InFlight {
    Produce { version: i16 },
    Fetch { version: i16, epochs: Epochs },
}

struct TappedStream {
    inner: Box<dyn Stream>,
    traffic: Traffic,
    port: u16,
    /// The start of a frame, in each direction.
    written: BytesMut,
    read: BytesMut,
    /// The leader epochs of the fetch session. An incremental Fetch names only those that change.
    epochs: Epochs,
    /// By correlation id.
    in_flight: BTreeMap<i32, InFlight>,
}

impl TappedStream {
    fn handle_request(&mut self, mut frame: Bytes) {
        let header = RequestHeader::decode(&mut frame).unwrap();
        let version = header.api_version;
        let request = match header.api_key {
            ApiKey::PRODUCE => InFlight::Produce { version },
            ApiKey::FETCH => {
                for topic in decode_request::<FetchRequest>(frame, version)
                    .unwrap()
                    .topics
                {
                    for asked in topic.partitions {
                        let partition = (topic.topic.clone(), topic.topic_id, asked.partition);
                        self.epochs.insert(partition, asked.current_leader_epoch);
                    }
                }
                let epochs = self.epochs.clone();
                InFlight::Fetch { version, epochs }
            }
            _ => return,
        };
        self.in_flight.insert(header.correlation_id, request);
    }

    fn handle_response(&mut self, mut frame: Bytes) {
        match self.in_flight.remove(&frame.get_i32()) {
            Some(InFlight::Produce { version }) => {
                let response = decode_response::<ProduceRequest>(frame, version).unwrap();
                let is_throttled = response.throttle_time_ms > 0;
                lock(&self.traffic.0).add(THROTTLED_PRODUCE, is_throttled.into());
            }
            Some(InFlight::Fetch { version, epochs }) => {
                let response = decode_response::<FetchRequest>(frame, version).unwrap();
                lock(&self.traffic.0).handle_fetch(self.port, &epochs, response);
            }
            None => {}
        }
    }
}

/// Takes the first frame out of `buffer` if it is complete, and returns it without its length.
fn next_frame(buffer: &mut BytesMut) -> Option<Bytes> {
    let end = 4 + (&buffer[..]).try_get_u32().ok()? as usize;
    (buffer.len() >= end).then(|| buffer.split_to(end).freeze().slice(4..))
}

impl AsyncRead for TappedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.inner).poll_read(cx, buffer))?;
        self.read.extend_from_slice(&buffer.filled()[before..]);
        while let Some(frame) = next_frame(&mut self.read) {
            self.handle_response(frame);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TappedStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let size = ready!(Pin::new(&mut self.inner).poll_write_vectored(cx, slices))?;
        let offered = slices.iter().flat_map(|slice| slice.iter());
        self.written.extend(offered.take(size));
        while let Some(frame) = next_frame(&mut self.written) {
            self.handle_request(frame);
        }
        Poll::Ready(Ok(size))
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
