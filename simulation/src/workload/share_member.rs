//! A member of the share group, whose handlers each receive from the same consumer.
//!
//! During the storm they release, drop and hand back records, hold some for longer than a lock
//! lasts, and fail on every record while their database is down.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use futures::future::try_join_all;
use steady_kafka_client::Result;
use steady_kafka_client::internal::lock;
use steady_kafka_consumer_group::{ShareConsumer, ShareDelivery, testing};
use tokio::time::{Instant, sleep};

use super::process::{Process, identify};
use crate::history::{Event, Id, Place};
use crate::share::{self, Action, LOCK_DURATION, ShareEvent, SharePlan};

/// The longest that a handler usually takes.
const WORK: Duration = Duration::from_millis(30);
/// An outage of the database lasts a multiple of this.
const OUTAGE_MILLIS: u64 = 1500;
/// A poll interval that a slow handler outlasts, unless it calls `keep_alive`.
const SHORT_POLL_INTERVAL: Duration = Duration::from_secs(6);
/// A malformed record is rejected in this attempt, and released before.
const LAST_ATTEMPT: u32 = 3;

struct ShareMember<'a> {
    process: &'a Process,
    consumer: ShareConsumer,
    handlers: usize,
    /// The records that were accepted or rejected, and that no flush has answered for.
    unconfirmed: Mutex<Vec<Place>>,
    peak_bytes: AtomicUsize,
    allowed_bytes: usize,
}

pub(super) async fn run(process: &mut Process, plan: SharePlan) -> Result<()> {
    let client = process.connect().await?;
    let (budget, allowed_bytes) = process.consumer_budget();
    let (handlers, max_acquired) = (process.pick([1, 4, 16]), process.pick([1, 8, 500]));
    let polls_often = !plan.is_undisturbed && process.rng.bool();
    process.record(Event::Started(format!(
        "budget {budget}, {handlers} handlers, acquires {max_acquired}, short poll interval {polls_often}"
    )));
    let mut builder = ShareConsumer::builder(&client, share::GROUP)
        .topics(share::TOPICS.map(|topic| topic.name()))
        .memory_max_bytes(budget)
        .max_acquired(max_acquired)
        .stall_timeout(process.plan().timeout * 10);
    if polls_often {
        builder = builder.max_poll_interval(SHORT_POLL_INTERVAL);
    }
    let consumer = builder.join().await?;
    let witness = consumer.clone();
    process.ask_health(move || witness.health().problems().to_vec());

    let (mut rng, deadline) = (process.rng.fork(), process.deadline());
    let member = ShareMember {
        process,
        consumer,
        handlers,
        unconfirmed: Mutex::default(),
        peak_bytes: AtomicUsize::new(0),
        allowed_bytes,
    };
    let receiving = try_join_all((0..handlers).map(|_| member.receive(rng.fork())));
    tokio::select! {
        biased;
        Err(error) = receiving => Err(error),
        closed = member.flush_and_close(rng, deadline) => closed,
    }
}

impl ShareMember<'_> {
    fn record(&self, event: ShareEvent) {
        self.process.record(Event::Share(event));
    }

    /// True one time in `n` during the storm, and never after it.
    fn misbehaves(&self, rng: &mut Rng, n: u32) -> bool {
        self.process.is_stormy() && rng.u32(..n) == 0
    }

    /// Awaits a future, but now and then cancels it.
    async fn fickle<T>(&self, rng: &mut Rng, future: impl Future<Output = T>) -> Option<T> {
        match self.misbehaves(rng, 6) {
            true => self.process.cancel_soon(rng.f64(), future).await,
            false => Some(future.await),
        }
    }

    async fn receive(&self, mut rng: Rng) -> Result<()> {
        loop {
            let received = self.fickle(&mut rng, self.consumer.recv()).await;
            let (bytes, allowed) = (testing::share_bytes(&self.consumer), self.allowed_bytes);
            if bytes > self.peak_bytes.fetch_max(bytes, Ordering::Relaxed) {
                self.process.record(Event::Holding { bytes, allowed });
            }
            match self.process.survive(received.transpose())?.flatten() {
                Some(Some(delivery)) => self.handle(delivery, &mut rng).await,
                Some(None) => return Ok(()),
                None => {}
            }
        }
    }

    async fn handle(&self, delivery: ShareDelivery, rng: &mut Rng) {
        let ((place, id), began) = (identify(&delivery.borrowed()), Instant::now());
        self.record(ShareEvent::Delivered {
            place,
            id,
            delivery_count: delivery.delivery_count(),
            is_last: delivery.is_last_delivery(),
        });
        // A member's only handler would sleep through the storm.
        if self.handlers > 1 && self.misbehaves(rng, 100) {
            let (time, keeps_alive) = (LOCK_DURATION.mul_f64(0.5 + rng.f64()), rng.bool());
            while began.elapsed() < time {
                sleep(SHORT_POLL_INTERVAL / 3).await;
                if keeps_alive {
                    delivery.keep_alive();
                }
            }
        } else if self.misbehaves(rng, 2) {
            sleep(WORK.mul_f64(rng.f64())).await;
        }
        let action = self.decide(id, delivery.attempt(), rng);
        self.record(ShareEvent::Settling(place, action, began.elapsed()));
        lock(&self.unconfirmed).extend(action.is_final().then_some(place));
        match action {
            Action::Accept => delivery.accept(),
            Action::Reject => delivery.reject(),
            Action::Release => delivery.release(),
            Action::HandBack => delivery.hand_back(),
            Action::Drop => drop(delivery),
        }
    }

    /// One record in thirty is malformed. No member accepts it, and none rejects any other.
    fn decide(&self, id: Option<Id>, attempt: u32, rng: &mut Rng) -> Action {
        let is_malformed = id.is_none_or(|id| Rng::with_seed(!id).u8(..30) == 0);
        if self.process.world().is_database_down(OUTAGE_MILLIS) {
            return Action::Release;
        }
        match rng.u8(..24) {
            0 if self.process.is_stormy() => Action::Release,
            1 if self.process.is_stormy() => Action::Drop,
            2..5 if self.process.is_stormy() => Action::HandBack,
            _ if !is_malformed => Action::Accept,
            _ if attempt < LAST_ATTEMPT => Action::Release,
            _ => Action::Reject,
        }
    }

    async fn flush_and_close(&self, mut rng: Rng, deadline: Duration) -> Result<()> {
        loop {
            tokio::select! {
                biased;
                () = self.process.leaving() => break,
                flushed = self.flush_later(&mut rng) => flushed?,
            }
        }
        // This also answers for the records that the handlers finish while it waits.
        self.consumer.close(deadline).await?;
        let confirmed = std::mem::take(&mut *lock(&self.unconfirmed));
        self.record(ShareEvent::Confirmed(confirmed));
        Ok(())
    }

    async fn flush_later(&self, rng: &mut Rng) -> Result<()> {
        sleep(self.process.plan().timeout.mul_f64(rng.f64())).await;
        let given = lock(&self.unconfirmed).len();
        if given > 0
            && let Some(flushed) = self.fickle(rng, self.consumer.flush()).await
        {
            let mut unconfirmed = lock(&self.unconfirmed);
            match self.process.survive(flushed)? {
                Some(()) => {
                    self.record(ShareEvent::Confirmed(unconfirmed.drain(..given).collect()))
                }
                // The error may also be about an acknowledgement that was given during the flush.
                None => unconfirmed.clear(),
            }
        }
        Ok(())
    }
}
