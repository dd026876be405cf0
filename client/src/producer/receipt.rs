//! How a record's result reaches its sender.
//!
//! The records that were copied into one buffer share a [`BatchResult`], and a [`Receipt`] is that
//! and an index. It is settled run by run, so receipts follow their records through any split.

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use super::interceptor::ResultHooks;
use crate::config::Acks;
use crate::error::{Annotate, Error, Outcome, Result};
use crate::task::lock;

/// Where a record is, now that every replica in sync has it, unless [`acks`](Self::acks) says less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stored {
    partition: i32,
    offset: Option<i64>,
    acks: Acks,
}

impl Stored {
    /// The partition.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// The offset. A broker may confirm a retried record without it.
    pub fn offset(&self) -> Option<i64> {
        self.offset
    }

    /// Which replicas had the record when the broker answered.
    pub fn acks(&self) -> Acks {
        self.acks
    }
}

/// What became of a run of records: the offset of its first, if that is known, or why it failed.
pub(super) type RunResult = Result<Option<i64>>;

/// The results of one buffer's records.
pub(super) struct BatchResult {
    pub(super) serial: u64,
    /// `None` for a parked record, which is in no batch yet.
    partition: Option<i32>,
    acks: Acks,
    /// Set when all were stored at once, which is the usual case and is read without a lock.
    stored_at: OnceLock<Option<i64>>,
    /// How many records there are, or [`OPEN`].
    count: AtomicU32,
    /// Records from this index on have never been handed to a connection.
    unsent_from: AtomicU32,
    state: Mutex<Runs>,
    /// By index, for the records that interceptors have seen and that are not settled.
    hooks: OnceLock<Mutex<BTreeMap<u32, ResultHooks>>>,
}

const OPEN: u32 = u32::MAX;

#[derive(Default)]
struct Runs {
    /// By first index.
    runs: BTreeMap<u32, Run>,
    settled: u32,
    /// For a record that was parked, where it went.
    moved: Option<Receipt>,
    wakers: Vec<Waker>,
    /// How many wakers were taken before the first of these.
    woken: u32,
}

struct Run {
    end: u32,
    result: RunResult,
    /// How many of its records failed without anybody having been told.
    unseen: u32,
}

/// Which of all the wakers that a batch has ever had is a waiter's, so that polling again replaces it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct WakerIndex(u32);

impl WakerIndex {
    const NONE: Self = Self(u32::MAX);
    /// The receipt has been read, and needs no waker again.
    const SEEN: Self = Self(u32::MAX - 1);
}

impl Runs {
    fn wait(&mut self, waker_index: &mut WakerIndex, waker: &Waker) {
        let at = waker_index.0.checked_sub(self.woken);
        match at.and_then(|at| self.wakers.get_mut(at as usize)) {
            Some(known) => known.clone_from(waker),
            None => {
                *waker_index = WakerIndex(self.woken + self.wakers.len() as u32);
                self.wakers.push(waker.clone());
            }
        }
    }

    fn run_of(&mut self, index: u32) -> Option<(u32, &mut Run)> {
        let (first, run) = self.runs.range_mut(..=index).next_back()?;
        (index < run.end).then_some((*first, run))
    }

    fn take_wakers(&mut self, wakers: &mut Vec<Waker>) {
        self.woken += self.wakers.len() as u32;
        wakers.append(&mut self.wakers);
    }
}

impl BatchResult {
    pub(super) fn new(serial: u64, partition: Option<i32>, acks: Acks) -> Self {
        Self {
            serial,
            partition,
            acks,
            stored_at: OnceLock::new(),
            count: AtomicU32::new(OPEN),
            unsent_from: AtomicU32::new(0),
            state: Mutex::default(),
            hooks: OnceLock::new(),
        }
    }

    pub(super) fn is_parked(&self) -> bool {
        self.partition.is_none()
    }

    /// Fixes the number of records. None is settled before this.
    pub(super) fn seal(&self, count: u32) {
        self.count.store(count, Ordering::Relaxed);
    }

    pub(super) fn mark_sent(&self, end: u32) {
        self.unsent_from.fetch_max(end, Ordering::Relaxed);
    }

    pub(super) fn add_hooks(&self, index: u32, hooks: ResultHooks) {
        lock(self.hooks.get_or_init(Mutex::default)).insert(index, hooks);
    }

    pub(super) fn take_hooks(&self, records: Range<u32>) -> Vec<(u32, ResultHooks)> {
        let take =
            |hooks: &Mutex<BTreeMap<_, _>>| lock(hooks).extract_if(records, |_, _| true).collect();
        self.hooks.get().map(take).unwrap_or_default()
    }

    /// Tells the interceptors of a run that is about to be settled. The caller holds no lock.
    pub(super) fn call_hooks(&self, records: Range<u32>, result: &RunResult) {
        for (index, hooks) in self.take_hooks(records.clone()) {
            let stored = |offset| self.stored(offset, index - records.start);
            hooks.call(&result.clone().map(stored));
        }
    }

    /// The place of the record that is `nth` in a run that begins at `offset`.
    #[inline]
    fn stored(&self, offset: Option<i64>, nth: u32) -> Stored {
        Stored {
            partition: self.partition.unwrap_or(-1),
            offset: offset.and_then(|offset| offset.checked_add(nth.into())),
            acks: self.acks,
        }
    }

    /// Returns whether every record is now settled. The caller wakes `wakers` once it holds no lock.
    pub(super) fn settle(
        &self,
        records: Range<u32>,
        result: RunResult,
        wakers: &mut Vec<Waker>,
    ) -> bool {
        let (mut state, count) = (lock(&self.state), self.count.load(Ordering::Relaxed));
        let len = records.end - records.start;
        match result {
            Ok(offset) if len == count => drop(self.stored_at.set(offset)),
            result => {
                let unseen = if result.is_err() { len } else { 0 };
                state.runs.insert(
                    records.start,
                    Run {
                        end: records.end,
                        result,
                        unseen,
                    },
                );
            }
        }
        state.settled += len;
        state.take_wakers(wakers);
        state.settled == count
    }

    /// Sends the only receipt of a parked record on to `receipt`.
    pub(super) fn move_to(&self, receipt: Receipt, wakers: &mut Vec<Waker>) {
        let mut state = lock(&self.state);
        (state.moved, state.settled) = (Some(receipt), 1);
        state.take_wakers(wakers);
    }

    /// The runs that are not settled, each with `error` and the outcome that is true of it.
    pub(super) fn remainder(&self, error: &Error) -> Vec<(Range<u32>, Error)> {
        let (state, count) = (lock(&self.state), self.count.load(Ordering::Relaxed));
        let unsent_from = self.unsent_from.load(Ordering::Relaxed);
        let settled = state.runs.iter().map(|(first, run)| (*first, run.end));
        let (mut start, mut rest) = (0, Vec::new());
        for (end, next) in settled.chain([(count, count)]) {
            let middle = unsent_from.clamp(start, end);
            rest.push((start..middle, error.clone().with_outcome(Outcome::Unknown)));
            rest.push((middle..end, error.clone()));
            start = next;
        }
        rest.retain(|(records, _)| !records.is_empty());
        rest
    }

    /// The failures that nobody has been told of, which count as told from now on.
    pub(super) fn take_unseen(&self, mut each: impl FnMut(u32, &Error)) {
        for run in lock(&self.state).runs.values_mut() {
            if let (Err(error), unseen @ 1..) = (&run.result, std::mem::take(&mut run.unseen)) {
                each(unseen, error);
            }
        }
    }

    /// Whether every record is settled, or a parked one has been placed.
    pub(super) fn is_settled(&self) -> bool {
        lock(&self.state).settled == self.count.load(Ordering::Relaxed)
    }

    /// Waits until every record is settled.
    pub(super) async fn settled(&self) {
        let mut waker_index = WakerIndex::NONE;
        poll_fn(|cx| {
            let mut state = lock(&self.state);
            if state.settled == self.count.load(Ordering::Relaxed) {
                return Poll::Ready(());
            }
            state.wait(&mut waker_index, cx.waker());
            Poll::Pending
        })
        .await;
    }
}

/// What a [`Receipt`] is made from, in two words that can stay in registers.
pub(super) struct Placed(pub(super) Arc<BatchResult>, pub(super) usize);

/// The result of a record that the producer has taken. Await it, or ask without waiting.
///
/// Dropping it does not unsend the record. If that record fails, the next
/// [`flush`](crate::Producer::flush) or [`close`](crate::Producer::close) says so.
///
/// ```no_run
/// # use steady_kafka_client::{Producer, Record, Result};
/// # async fn example(producer: Producer) -> Result<()> {
/// let mut receipts = Vec::new();
/// for line in ["one", "two", "three"] {
///     receipts.push(producer.enqueue(Record::to("log").value(line)).await?);
/// }
/// for receipt in receipts {
///     println!("stored at offset {:?}", receipt.await?.offset());
/// }
/// # Ok(()) }
/// ```
pub struct Receipt {
    batch: Arc<BatchResult>,
    index: u32,
    waker_index: WakerIndex,
}

impl Receipt {
    #[inline(always)]
    pub(super) fn new(Placed(batch, index): Placed) -> Self {
        Self {
            batch,
            index: index as u32,
            waker_index: WakerIndex::NONE,
        }
    }

    /// Whether the result is known.
    pub fn is_settled(&self) -> bool {
        if self.batch.stored_at.get().is_some() {
            return true;
        }
        let mut state = lock(&self.batch.state);
        state.run_of(self.index).is_some() || state.moved.as_ref().is_some_and(Self::is_settled)
    }

    /// The result, if it is known. It can be asked for again.
    pub fn try_result(&mut self) -> Option<Result<Stored>> {
        self.look(None)
    }

    #[inline]
    fn look(&mut self, waker: Option<&Waker>) -> Option<Result<Stored>> {
        match self.batch.stored_at.get() {
            Some(offset) => Some(Ok(self.stored(0, *offset))),
            None => self.look_closely(waker),
        }
    }

    fn look_closely(&mut self, waker: Option<&Waker>) -> Option<Result<Stored>> {
        let mut state = lock(&self.batch.state);
        if let Some(offset) = self.batch.stored_at.get() {
            return Some(Ok(self.stored(0, *offset)));
        }
        if let Some((first, run)) = state.run_of(self.index) {
            if std::mem::replace(&mut self.waker_index, WakerIndex::SEEN) != WakerIndex::SEEN {
                run.unseen = run.unseen.saturating_sub(1);
            }
            return Some(run.result.clone().map(|offset| self.stored(first, offset)));
        }
        if let Some(moved) = state.moved.take() {
            drop(state);
            *self = moved;
            return self.look(waker);
        }
        state.wait(&mut self.waker_index, waker?);
        None
    }

    #[inline]
    fn stored(&self, first: u32, offset: Option<i64>) -> Stored {
        self.batch.stored(offset, self.index - first)
    }
}

impl Future for Receipt {
    type Output = Result<Stored>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.look(Some(cx.waker()))
            .map_or(Poll::Pending, Poll::Ready)
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt")
            .field("is_settled", &self.is_settled())
            .finish()
    }
}
