//! One relayed connection. Each direction has a reader that queues frames and a writer that paces them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until};

use super::Link;
use super::fault::{self, Fault, Gate, Request};

/// A paced link sends this many pieces a second, which is how soon a new rate takes effect.
const PIECES_PER_SECOND: u64 = 50;
/// Timers fire late. Letting the next piece make up for that keeps the average rate true.
const TIMER_SLACK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Up,
    Down,
}

struct Parcel {
    due: Instant,
    bytes: Bytes,
    gate: Option<Gate>,
    /// The connection closes in its place.
    lost: bool,
}

struct Connection {
    link: Arc<Link>,
    number: usize,
    /// Faults that wait for a reply, by correlation id.
    doomed: Mutex<BTreeMap<i32, Fault>>,
    closed: Notify,
}

pub(super) async fn serve(link: Arc<Link>, client: TcpStream, target: u16) {
    let mut cut = link.cut.subscribe();
    let number = {
        let mut state = link.state();
        state.connections += 1;
        state.connections - 1
    };
    let Ok(broker) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await else {
        return;
    };
    let _ = (client.set_nodelay(true), broker.set_nodelay(true));
    let ((from_client, to_client), (from_broker, to_broker)) =
        (client.into_split(), broker.into_split());
    let connection = Connection {
        link,
        number,
        doomed: Mutex::default(),
        closed: Notify::new(),
    };
    let up = connection.carry(Way::Up, from_client, to_broker);
    let down = connection.carry(Way::Down, from_broker, to_client);
    tokio::select! {
        biased;
        _ = cut.changed() => {}
        () = connection.closed.notified() => {}
        _ = async { tokio::join!(up, down) } => {}
    }
}

impl Connection {
    /// Ends when the source has closed and all that it sent is delivered.
    async fn carry(&self, way: Way, source: OwnedReadHalf, sink: OwnedWriteHalf) {
        let (queue, parcels) = mpsc::unbounded_channel();
        tokio::join!(
            self.read(way, source, queue),
            self.write(way, sink, parcels)
        );
    }

    async fn read(
        &self,
        way: Way,
        mut source: OwnedReadHalf,
        queue: mpsc::UnboundedSender<Parcel>,
    ) {
        let mut buffer = BytesMut::new();
        let mut is_tls = None;
        loop {
            buffer.reserve(64 << 10);
            if !matches!(source.read_buf(&mut buffer).await, Ok(1..)) {
                return;
            }
            // As the first byte of a length, TLS's record types would announce over 300 MB.
            if *is_tls.get_or_insert(buffer[0] >= 0x14) {
                let _ = queue.send(self.wrap(buffer.split().freeze()));
            }
            while let Ok(size) = (&buffer[..]).try_get_u32()
                && buffer.len() >= 4 + size as usize
            {
                let mut parcel = self.wrap(buffer.split_to(4 + size as usize).freeze());
                match way {
                    Way::Up => self.inspect_request(&mut parcel),
                    Way::Down => self.inspect_reply(&mut parcel),
                }
                let _ = queue.send(parcel);
            }
        }
    }

    fn wrap(&self, bytes: Bytes) -> Parcel {
        Parcel {
            due: Instant::now() + self.link.state().delay,
            bytes,
            gate: None,
            lost: false,
        }
    }

    fn inspect_request(&self, parcel: &mut Parcel) {
        let Ok(request) = Request::parse(&parcel.bytes, self.number) else {
            return;
        };
        let mut state = self.link.state();
        match fault::judge(&mut state.rules, &request) {
            (Some(Fault::LoseRequest), _) => parcel.lost = true,
            (Some(fault), _) => drop(
                self.doomed
                    .lock()
                    .unwrap()
                    .insert(request.correlation_id, fault),
            ),
            (None, gate) => parcel.gate = gate,
        }
        state.requests.push(request);
    }

    fn inspect_reply(&self, parcel: &mut Parcel) {
        let Ok(correlation_id) = (&parcel.bytes[4..]).try_get_i32() else {
            return;
        };
        self.record(correlation_id, parcel.bytes.slice(4..));
        match self.doomed.lock().unwrap().remove(&correlation_id) {
            Some(Fault::DelayReply(delay)) => parcel.due += delay,
            Some(Fault::LoseReply | Fault::LoseRequest) => parcel.lost = true,
            None => {}
        }
    }

    fn record(&self, correlation_id: i32, reply: Bytes) {
        let state = &mut *self.link.state();
        let asked =
            |it: &&Request| (it.connection, it.correlation_id) == (self.number, correlation_id);
        if let Some(replies) = &mut state.replies
            && let Some(request) = state.requests.iter().rfind(asked)
        {
            replies.push((request.clone(), reply));
        }
    }

    async fn write(
        &self,
        way: Way,
        mut sink: OwnedWriteHalf,
        mut parcels: mpsc::UnboundedReceiver<Parcel>,
    ) {
        let mut stalled = self.link.stalled.subscribe();
        let mut sent = 0;
        while let Some(mut parcel) = parcels.recv().await {
            if let Some(gate) = parcel.gate {
                gate.pass().await;
            }
            pause_until(parcel.due).await;
            while !parcel.bytes.is_empty() {
                let _ = stalled.wait_for(|stalled| !stalled).await;
                let (size, due) = self.book(way, parcel.bytes.len(), sent);
                if parcel.lost || size == 0 {
                    return self.closed.notify_one();
                }
                pause_until(due).await;
                self.count(way, size);
                sent += size;
                if sink.write_all(&parcel.bytes.split_to(size)).await.is_err() {
                    return;
                }
            }
        }
        // A stalled link does not pass on a close either.
        let _ = stalled.wait_for(|stalled| !stalled).await;
    }

    /// Takes the lane's next turn: how many of `wanted` bytes may go, and when.
    fn book(&self, way: Way, wanted: usize, sent: usize) -> (usize, Instant) {
        let now = Instant::now();
        let mut state = self.link.state();
        let mut size = wanted.min(256 << 10);
        if let (Way::Down, Some(limit)) = (way, state.cut_after) {
            size = size.min(limit.saturating_sub(sent));
        }
        let lane = if way == Way::Up {
            &mut state.up
        } else {
            &mut state.down
        };
        let Some(rate) = lane.rate else {
            return (size, now);
        };
        size = size.min(rate.div_ceil(PIECES_PER_SECOND) as usize);
        let start = lane
            .busy_until
            .filter(|&until| until + TIMER_SLACK > now)
            .unwrap_or(now);
        let due = start + Duration::from_secs_f64(size as f64 / rate as f64);
        lane.busy_until = Some(due);
        (size, due)
    }

    fn count(&self, way: Way, size: usize) {
        let mut state = self.link.state();
        let lane = if way == Way::Up {
            &mut state.up
        } else {
            &mut state.down
        };
        lane.bytes += size as u64;
    }
}

/// A timer rounds up to the next millisecond, which a perfect link should not pay for each frame.
async fn pause_until(due: Instant) {
    if due > Instant::now() {
        sleep_until(due).await;
    }
}
