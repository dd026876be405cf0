//! What serving a request comes to: an answer now, later or never.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot::Receiver;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::time::Instant;

use crate::model::Model;

type Poll<T> = Box<dyn FnMut(&mut Model) -> Progress<T> + Send>;

pub(crate) enum Answer<T> {
    Now(T),
    /// To be asked at once, after every change to the model, and at the time that it names.
    Later(Poll<T>),
    /// No reply, and on to the next request after this long.
    Nothing(Duration),
    Close,
}

pub(crate) enum Progress<T> {
    Done(T),
    WaitUntil(Option<Instant>),
}

#[derive(Default)]
pub(crate) struct Reply {
    /// `None` closes the connection instead.
    pub(crate) frame: Option<Bytes>,
    /// How long the broker keeps the frame to itself, and reads no request.
    pub(crate) hold: Duration,
    /// How much longer the frame then takes to leave.
    pub(crate) delay: Duration,
    /// How long no request is read after it.
    pub(crate) mute: Duration,
    /// Whether the connection closes after it.
    pub(crate) is_last: bool,
}

impl<T: Send + 'static> Answer<T> {
    /// Waits for the answer that a group will give. `superseded` stands in if a later request of
    /// the same member takes its place.
    pub(super) fn from_group(
        group: String,
        mut answered: Receiver<T>,
        superseded: fn() -> T,
    ) -> Self {
        Self::Later(Box::new(move |model| match answered.try_recv() {
            Ok(response) => Progress::Done(response),
            Err(TryRecvError::Closed) => Progress::Done(superseded()),
            Err(TryRecvError::Empty) => Progress::WaitUntil(
                model
                    .groups
                    .get(&group)
                    .and_then(|group| group.classic.next_deadline()),
            ),
        }))
    }

    pub(super) fn map<U>(
        self,
        model: &mut Model,
        f: impl Fn(&mut Model, T) -> U + Send + 'static,
    ) -> Answer<U> {
        match self {
            Self::Now(value) => Answer::Now(f(model, value)),
            Self::Later(mut poll) => Answer::Later(Box::new(move |model| match poll(model) {
                Progress::Done(value) => Progress::Done(f(model, value)),
                Progress::WaitUntil(deadline) => Progress::WaitUntil(deadline),
            })),
            Self::Nothing(mute) => Answer::Nothing(mute),
            Self::Close => Answer::Close,
        }
    }
}
