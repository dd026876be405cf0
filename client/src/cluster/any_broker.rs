//! Requests that any broker can answer.
//!
//! The broker that answered last is asked first. If it fails or is slow, the others are asked as
//! well, and the bootstrap addresses are always among them, in case every broker was replaced.
//!
//! A broker or a proxy can send the client back to those addresses with `REBOOTSTRAP_REQUIRED`
//! (KIP-1102). Every connection is then closed, since even the same name may lead elsewhere now.

use std::sync::Mutex;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use steady_kafka_protocol::{BrokerId, ErrorCode};

use super::View;
use crate::error::{Error, ErrorKind, Result, broker_error};
use crate::net::{Address, Broker, Connection, Pool};
use crate::task::lock;

/// How long each attempt under way usually delays the start of the next one.
pub(super) const HEDGE_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct AnyBroker {
    pub(super) pool: Pool,
    bootstrap: Vec<Broker>,
    preference: Mutex<Preference>,
}

#[derive(Debug)]
struct Preference {
    last_good: Option<BrokerId>,
    /// Where in the list the others begin, so that clients spread over the brokers.
    rotation: usize,
}

impl AnyBroker {
    pub(super) fn new(pool: Pool, bootstrap: &[Address], seed: u64) -> Self {
        let bootstrap_broker = |(n, address): (i32, &Address)| Broker {
            id: BrokerId(-n),
            address: address.clone(),
            rack: None,
        };
        let preference = Preference {
            last_good: None,
            rotation: seed as u16 as usize,
        };
        Self {
            pool,
            bootstrap: (1..).zip(bootstrap).map(bootstrap_broker).collect(),
            preference: preference.into(),
        }
    }

    /// Begins the next request with another broker.
    pub(super) fn rotate(&self) {
        let mut preference = lock(&self.preference);
        preference.last_good = None;
        preference.rotation += 1;
    }

    fn candidates(&self, view: &View) -> Vec<Broker> {
        let Preference {
            last_good,
            rotation,
        } = *lock(&self.preference);
        let rotated = |mut list: Vec<Broker>| {
            let by = rotation.checked_rem(list.len()).unwrap_or(0);
            list.rotate_left(by);
            list
        };
        let mut all = rotated(view.brokers.values().cloned().collect());
        // The bootstrap addresses come early, so that a long list of dead brokers does not hide them.
        let at = all.len().min(3);
        all.splice(at..at, rotated(self.bootstrap.clone()));
        all.sort_by_key(|broker| Some(broker.id) != last_good);
        all
    }

    /// Closes every connection of the client, and returns the brokers to start again from.
    fn rebootstrap(&self, cause: &Error) -> Vec<Broker> {
        tracing::info!(
            target: "steady_kafka::net",
            event = "rebootstrap",
            "closing all connections: {cause}",
        );
        self.pool
            .close_all(&broker_error(ErrorCode::REBOOTSTRAP_REQUIRED));
        self.candidates(&View::default())
    }

    /// The first success of `ask`, or the most relevant error once every broker has failed.
    /// `ask` may run on several brokers at once.
    pub(super) async fn ask<T, F>(
        &self,
        view: &View,
        hedge_delay: Duration,
        ask: impl Fn(Connection) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let ask = &ask;
        let attempt = |broker: Broker| async move {
            let connection = self.pool.connect(&broker).await?;
            Ok::<_, Error>((broker.id, ask(connection).await))
        };
        let mut waiting = self.candidates(view).into_iter();
        let mut attempts = FuturesUnordered::new();
        let (mut failure, mut has_rebootstrapped) = (None, false);
        loop {
            attempts.extend(waiting.next().map(attempt));
            let hedge = tokio::time::sleep(hedge_delay * attempts.len() as u32);
            let finished = tokio::select! {
                biased;
                finished = attempts.next() => finished,
                () = hedge, if waiting.len() > 0 => continue,
            };
            match finished {
                Some(Ok((id, Ok(answer)))) => {
                    lock(&self.preference).last_good = Some(id);
                    return Ok(answer);
                }
                // A new connection that is refused with this code only fails. Otherwise one misrouted
                // address would close the healthy connections again and again.
                Some(Ok((_, Err(error))))
                    if error.code() == Some(ErrorCode::REBOOTSTRAP_REQUIRED.0)
                        && !has_rebootstrapped =>
                {
                    attempts.clear();
                    waiting = self.rebootstrap(&error).into_iter();
                    (failure, has_rebootstrapped) = (Some(error), true);
                }
                Some(Err(error) | Ok((_, Err(error)))) => {
                    failure = Some(more_relevant(failure, error))
                }
                None => {
                    let nobody = || Error::new(ErrorKind::Config, "there is no broker to ask");
                    return Err(failure.unwrap_or_else(nobody));
                }
            }
        }
    }
}

/// A retriable error outranks a permanent one, so that one wrong address among good ones
/// does not make a short outage look final. A refused login or certificate outranks both, since
/// the brokers that are down would say the same.
fn more_relevant(known: Option<Error>, new: Error) -> Error {
    let rank = |error: &Error| {
        let is_refusal = matches!(error.kind(), ErrorKind::Authentication | ErrorKind::Tls);
        (is_refusal, error.is_retriable())
    };
    match known {
        Some(known) if rank(&known) >= rank(&new) => known,
        _ => new,
    }
}
