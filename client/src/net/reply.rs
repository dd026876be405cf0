//! How replies get from a connection's task to whoever asked.

use bytes::Bytes;
use steady_kafka_protocol::DecodeError;
use steady_kafka_protocol::fetch_stream::FetchEvent;
use tokio::sync::{mpsc, oneshot};

use super::throttle::ThrottleTime;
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

/// Decodes a whole reply, or takes the reason why there is none. It reports the reply's throttle
/// time before it wakes the caller, so that the caller finds the throttle recorded.
type Deliver =
    Box<dyn FnOnce(Result<Bytes, RequestError>, &mut dyn FnMut(ThrottleTime)) -> Verdict + Send>;

/// Whether a reply could be decoded, and then whether the connection may go on.
type Verdict = Result<Result<(), Error>, DecodeError>;

/// This channel needs no bound: it carries one reply, whose size the receiver chose.
pub(super) type FetchSender = mpsc::UnboundedSender<Result<Vec<FetchEvent>, Error>>;

/// Where one reply goes.
pub(super) enum Recipient {
    Whole(Deliver),
    Streamed { previews: bool, events: FetchSender },
}

impl Recipient {
    /// The sender is dropped unanswered if `decode` fails, and the connection then ends.
    pub(super) fn whole<T: Send + 'static>(
        decode: impl FnOnce(Bytes) -> Result<(T, ThrottleTime), DecodeError> + Send + 'static,
    ) -> (Self, oneshot::Receiver<Result<T, RequestError>>) {
        let (sender, receiver) = oneshot::channel();
        let deliver: Deliver = Box::new(move |frame, report_throttle| {
            let result = match frame {
                Ok(frame) => {
                    let (reply, throttle) = decode(frame)?;
                    report_throttle(throttle);
                    Ok(reply)
                }
                Err(failure) => Err(failure),
            };
            let _ = sender.send(result);
            Ok(Ok(()))
        });
        (Self::Whole(deliver), receiver)
    }

    /// Nobody waits for this reply, but the connection ends there unless `judge` accepts it.
    pub(super) fn judged(judge: impl FnOnce(Bytes) -> Verdict + Send + 'static) -> Self {
        Self::Whole(Box::new(|frame, _| frame.map_or(Ok(Ok(())), judge)))
    }

    pub(super) fn fail(self, error: Error, written: bool) {
        match self {
            Self::Whole(deliver) => drop(deliver(Err(RequestError { error, written }), &mut drop)),
            Self::Streamed { events, .. } => drop(events.send(Err(error))),
        }
    }
}
