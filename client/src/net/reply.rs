//! How replies get from a connection's task to whoever asked.

use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use steady_kafka_protocol::DecodeError;
use steady_kafka_protocol::fetch_stream::FetchEvent;
use tokio::sync::{mpsc, oneshot};

use super::Connection;
use crate::error::Error;

/// Why a request has no reply.
#[derive(Clone, Debug)]
pub struct RequestError {
    /// What happened.
    pub error: Error,
    /// Whether the whole request was written, so that the broker may act on it, even later.
    pub written: bool,
}

impl From<RequestError> for Error {
    fn from(failure: RequestError) -> Self {
        failure.error
    }
}

impl From<Error> for RequestError {
    fn from(error: Error) -> Self {
        Self {
            error,
            written: false,
        }
    }
}

/// A broker's demand for a pause.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Throttle {
    pub(super) time: Duration,
    /// Since KIP-219 the client pauses. Before it, the broker delayed its replies.
    pub(super) client_waits: bool,
}

impl Throttle {
    /// No quota asks for longer, and a wait must end.
    const LONGEST: Duration = Duration::from_secs(300);

    pub(super) fn new(millis: i32, client_waits: bool) -> Self {
        let time = Duration::from_millis(millis.try_into().unwrap_or(0)).min(Self::LONGEST);
        Self { time, client_waits }
    }
}

/// Decodes a whole reply, or takes the reason why there is none.
type Deliver = Box<dyn FnOnce(Result<Bytes, RequestError>) -> Result<Throttle, DecodeError> + Send>;

/// Unbounded, since it carries one reply whose size was chosen by the receiver.
pub(super) type FetchSender = mpsc::UnboundedSender<Result<Vec<FetchEvent>, Error>>;

/// Where one reply goes.
pub(super) enum Recipient {
    Whole(Deliver),
    Streamed {
        version: i16,
        previews: bool,
        events: FetchSender,
    },
}

impl Recipient {
    /// The sender is dropped unanswered if `decode` fails, and the connection then ends.
    pub(super) fn whole<T: Send + 'static>(
        decode: impl FnOnce(Bytes) -> Result<(T, Throttle), DecodeError> + Send + 'static,
    ) -> (Self, oneshot::Receiver<Result<T, RequestError>>) {
        let (sender, receiver) = oneshot::channel();
        let deliver = move |frame: Result<Bytes, RequestError>| {
            let (result, throttle) = match frame {
                Ok(frame) => decode(frame).map(|(reply, throttle)| (Ok(reply), throttle))?,
                Err(failure) => (Err(failure), Throttle::default()),
            };
            let _ = sender.send(result);
            Ok(throttle)
        };
        (Self::Whole(Box::new(deliver)), receiver)
    }

    pub(super) fn fail(self, error: Error, written: bool) {
        match self {
            Self::Whole(deliver) => drop(deliver(Err(RequestError { error, written }))),
            Self::Streamed { events, .. } => drop(events.send(Err(error))),
        }
    }
}

/// A Fetch reply, as its parts arrive.
#[derive(Debug)]
pub struct FetchReply {
    pub(super) events: mpsc::UnboundedReceiver<Result<Vec<FetchEvent>, Error>>,
    pub(super) connection: Connection,
}

impl FetchReply {
    /// The next events. The reply is over after [`FetchEvent::End`] or an error.
    pub fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<Result<Vec<FetchEvent>, Error>> {
        let events = self.events.poll_recv(cx);
        events.map(|events| events.unwrap_or_else(|| Err(self.connection.end())))
    }
}
