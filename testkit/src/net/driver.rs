//! One connection: bytes cross the link, requests are served one at a time, replies cross back.
//!
//! A request that has crossed the link is served even if its sender has hung up.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use steady_kafka_client::internal::sleep_until_some;
use steady_kafka_protocol::BrokerId;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Shared;
use crate::model::Link;
use crate::serve::{self, Answer, Progress};

/// Kafka's default for `socket.request.max.bytes`.
const MAX_REQUEST: usize = 100 << 20;
/// How many frames may be on their way in each direction.
const FRAMES_IN_FLIGHT: usize = 32;

/// A frame, and when the link's delay is over for it.
type Parcel = (Instant, Bytes);

pub(super) struct Connection {
    shared: Arc<Shared>,
    broker: BrokerId,
    number: u64,
    /// The link's count of cuts when this was opened.
    cuts: u64,
    /// While the broker reads nothing, the client's writes back up in the socket's buffer.
    is_muted: watch::Sender<bool>,
}

impl Connection {
    /// `None` if no running broker has that address.
    pub(super) fn accept(shared: Arc<Shared>, host: &str, port: u16) -> Option<Self> {
        let (broker, number, cuts) = shared.look(|model| {
            let broker = model
                .brokers
                .iter_mut()
                .find(|b| b.running && b.host == host && b.port == port)?;
            broker.link.connections += 1;
            Some((broker.id, model.journal.next_connection(), broker.link.cuts))
        })?;
        Some(Self {
            shared,
            broker,
            number,
            cuts,
            is_muted: watch::Sender::new(false),
        })
    }

    pub(super) fn delay(&self) -> Duration {
        self.link(|link, _| link.delay)
    }

    pub(super) async fn run(self, stream: impl AsyncRead + AsyncWrite) {
        let (reader, writer) = tokio::io::split(stream);
        let (requests, replies) = (
            mpsc::channel(FRAMES_IN_FLIGHT),
            mpsc::channel(FRAMES_IN_FLIGHT),
        );
        let inward = async {
            tokio::join!(biased; self.receive(reader, requests.0), self.serve(requests.1, replies.0));
            pending().await
        };
        tokio::select! {
            biased;
            () = self.until(|link| link.cuts != self.cuts) => {}
            () = self.send(writer, replies.1) => {}
            () = inward => {}
        }
    }

    async fn receive(
        &self,
        mut reader: impl AsyncRead + Unpin,
        requests: Sender<Parcel>,
    ) -> Option<()> {
        let (mut buffer, mut is_muted) = (BytesMut::new(), self.is_muted.subscribe());
        loop {
            is_muted.wait_for(|&is_muted| !is_muted).await.ok()?;
            buffer.reserve(16 << 10);
            let mut crossed = buffer.len();
            reader
                .read_buf(&mut buffer)
                .await
                .ok()
                .filter(|&read| read > 0)?;
            while crossed < buffer.len() {
                self.until(|link| !link.stalled).await;
                let (size, due) = self.link(|link, now| link.up.book(now, buffer.len() - crossed));
                pause_until(due).await;
                self.link(|link, _| link.up.bytes += size as u64);
                crossed += size;
                while let Ok(length) = (&buffer[..crossed])
                    .try_get_u32()
                    .map(|length| length as usize)
                {
                    if length > MAX_REQUEST {
                        let why =
                            format!("a frame of {length} bytes, which is not Kafka's protocol");
                        self.shared
                            .look(|model| model.journal.complain(self.broker, why));
                        return None;
                    }
                    let limit = (self.shared).look(|model| model.broker(self.broker).request_max);
                    if limit.is_some_and(|limit| length > limit) {
                        return None;
                    }
                    let Some(rest) = crossed.checked_sub(4 + length) else {
                        break;
                    };
                    crossed = rest;
                    let frame = buffer.split_to(4 + length).freeze().slice(4..);
                    requests.send(self.parcel(frame)).await.ok()?;
                }
            }
        }
    }

    /// Returning closes the connection, once the replies so far are delivered.
    async fn serve(&self, mut requests: Receiver<Parcel>, replies: Sender<Parcel>) -> Option<()> {
        let max_idle = self.shared.look(|model| model.connections_max_idle);
        loop {
            let (arrival, frame) = match max_idle {
                Some(limit) => timeout(limit, requests.recv()).await.ok()??,
                None => requests.recv().await?,
            };
            pause_until(arrival).await;
            let admitted = self
                .shared
                .look(|model| serve::admit(model, self.broker, self.number, frame))?;
            pause(admitted.delay()).await;
            let reply = match self.shared.change(|model| admitted.serve(model)) {
                Answer::Now(reply) => reply,
                Answer::Later(mut poll) => loop {
                    let changed = self.shared.changed.notified();
                    match self.shared.look(&mut poll) {
                        Progress::Done(reply) => break reply,
                        Progress::WaitUntil(deadline) => tokio::select! {
                            biased;
                            () = changed => {}
                            () = sleep_until_some(deadline) => {}
                        },
                    }
                },
                Answer::Nothing(time) => {
                    self.mute(time).await;
                    continue;
                }
                Answer::Close => return None,
            };
            self.mute(reply.hold).await;
            pause(reply.delay).await;
            replies.send(self.parcel(reply.frame?)).await.ok()?;
            if reply.is_last {
                return None;
            }
            self.mute(reply.mute).await;
        }
    }

    async fn mute(&self, time: Duration) {
        if !time.is_zero() {
            self.is_muted.send_replace(true);
            sleep(time).await;
            self.is_muted.send_replace(false);
        }
    }

    async fn send(&self, mut writer: impl AsyncWrite + Unpin, mut replies: Receiver<Parcel>) {
        let (mut sent, mut listening) = (0, true);
        while let Some((departure, mut frame)) = replies.recv().await {
            pause_until(departure).await;
            while listening && !frame.is_empty() {
                self.until(|link| !link.stalled).await;
                let (size, due) = self.link(|link, now| {
                    let allowed = link
                        .cut_after
                        .map_or(usize::MAX, |limit| limit.saturating_sub(sent));
                    link.down.book(now, frame.len().min(allowed))
                });
                if size == 0 {
                    return;
                }
                pause_until(due).await;
                self.link(|link, _| link.down.bytes += size as u64);
                sent += size;
                listening = writer.write_all(&frame.split_to(size)).await.is_ok();
            }
        }
    }

    fn parcel(&self, frame: Bytes) -> Parcel {
        self.link(|link, now| (link.arrival(now), frame))
    }

    fn link<T>(&self, f: impl FnOnce(&mut Link, Instant) -> T) -> T {
        self.shared.look(|model| {
            let now = model.now;
            f(&mut model.broker_mut(self.broker).link, now)
        })
    }

    async fn until(&self, holds: impl Fn(&Link) -> bool) {
        loop {
            let rewired = self.shared.rewired.notified();
            if self.link(|link, _| holds(link)) {
                return;
            }
            rewired.await;
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.link(|link, _| link.connections -= 1);
        if (self.shared).look(|model| model.close_share_sessions_of(self.broker, self.number)) {
            self.shared.changed.notify_waiters();
        }
    }
}

/// A timer rounds up to the next millisecond, which a perfect link must not pay.
pub(super) async fn pause(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}

async fn pause_until(due: Instant) {
    if due > Instant::now() {
        sleep_until(due).await;
    }
}
