//! Faults that strike one request, and the rules that choose it.

use std::time::Duration;

use bytes::{Buf, TryGetError};
use tokio::sync::oneshot;

use crate::in_time;

/// A request as the relay saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The API key; see [`key`](crate::key).
    pub key: i16,
    /// The API version.
    pub version: i16,
    /// Tells the client under test from witnesses, and from old brokers talking to each other.
    pub client_id: String,
    /// The size of the whole frame.
    pub size: usize,
    /// Which of the relay's connections carried it, counted from 0.
    pub connection: usize,
    pub(super) correlation_id: i32,
}

impl Request {
    pub(super) fn parse(frame: &[u8], connection: usize) -> Result<Self, TryGetError> {
        let mut rest = &frame[4..];
        let (key, version, correlation_id) = (
            rest.try_get_i16()?,
            rest.try_get_i16()?,
            rest.try_get_i32()?,
        );
        let length = usize::try_from(rest.try_get_i16()?).unwrap_or(0);
        let client_id =
            String::from_utf8_lossy(rest.get(..length).unwrap_or_default()).into_owned();
        Ok(Self {
            key,
            version,
            client_id,
            size: frame.len(),
            connection,
            correlation_id,
        })
    }
}

/// What happens to a chosen request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The connection closes, and the broker never sees the request.
    LoseRequest,
    /// The broker handles the request, and the connection closes in place of the reply.
    LoseReply,
    /// The reply, and all behind it on its connection, comes this much later.
    DelayReply(Duration),
}

/// A request that the relay holds back. Dropping this releases it too.
pub struct Held {
    caught: oneshot::Receiver<()>,
    release: oneshot::Sender<()>,
}

/// The relay's end of a [`Held`].
pub(super) struct Gate {
    caught: oneshot::Sender<()>,
    release: oneshot::Receiver<()>,
}

impl Held {
    pub(super) fn new() -> (Self, Gate) {
        let (caught, release) = (oneshot::channel(), oneshot::channel());
        (
            Self {
                caught: caught.1,
                release: release.0,
            },
            Gate {
                caught: caught.0,
                release: release.1,
            },
        )
    }

    /// Waits until the request has come and is being held.
    pub async fn caught(&mut self) {
        in_time("the request to hold back", &mut self.caught)
            .await
            .expect("the rule is still in force");
    }

    /// Delivers the request on its original connection, even if the client has left that since.
    pub fn release(self) {
        let _ = self.release.send(());
    }
}

impl Gate {
    pub(super) async fn pass(self) {
        let _ = self.caught.send(());
        let _ = self.release.await;
    }
}

pub(super) type Chooser = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

pub(super) enum Rule {
    Once(i16, Fault),
    Hold(i16, Gate),
    Each(Chooser),
}

/// What the first rule that matches wants. A rule for a single request is used up.
pub(super) fn judge(rules: &mut Vec<Rule>, request: &Request) -> (Option<Fault>, Option<Gate>) {
    for index in 0..rules.len() {
        match &mut rules[index] {
            Rule::Each(choose) => {
                if let Some(fault) = choose(request) {
                    return (Some(fault), None);
                }
            }
            Rule::Once(key, _) | Rule::Hold(key, _) if *key != request.key => {}
            _ => match rules.remove(index) {
                Rule::Once(_, fault) => return (Some(fault), None),
                Rule::Hold(_, gate) => return (None, Some(gate)),
                Rule::Each(_) => unreachable!("matched above"),
            },
        }
    }
    (None, None)
}
