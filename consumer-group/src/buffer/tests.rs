//! The inbox against a model in which each offset is simply acknowledged or not.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;
use steady_kafka_protocol::compression::{Codec, Compressor};
use steady_kafka_protocol::record::{BatchBuilder, BatchHeader, RawBatch};
use tokio::time::Instant;

use super::*;
use crate::buffer::decoder::Opener;
use crate::buffer::receiver::Receiver;
use crate::fetch::Cursor;
use crate::position::OffsetAndEpoch;
use crate::settings::ConsumerSettings;
use crate::{Batch, Delivery, TopicPartition};

const RUN_AHEAD: usize = 12;
const PER_BATCH: i64 = 5;
const END: i64 = 8 * PER_BATCH;

#[derive(Clone, Copy, Debug)]
enum Step {
    Receive(usize),
    Acknowledge(usize),
    AcknowledgeFirst(usize),
    GiveBack(usize),
    EndBackOff,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (1..7usize).prop_map(Step::Receive),
        3 => any::<usize>().prop_map(Step::Acknowledge),
        1 => any::<usize>().prop_map(Step::AcknowledgeFirst),
        1 => any::<usize>().prop_map(Step::GiveBack),
        1 => Just(Step::EndBackOff),
    ]
}

fn raw_batch(base_offset: i64, value: &[u8], codec: Codec) -> RawBatch {
    let mut builder = BatchBuilder::new(Vec::new());
    for _ in 0..PER_BATCH {
        builder.push(0, None, Some(value), std::iter::empty());
    }
    let ((plain, summary), mut body) = (builder.finish(), Vec::new());
    Compressor::default()
        .compress(codec, &plain, &mut body)
        .unwrap();
    let header = BatchHeader {
        base_offset,
        ..BatchHeader::new(summary, codec)
    };
    let mut bytes = Bytes::from([&header.encode(&body)[..], &body].concat());
    RawBatch::split(&mut bytes).unwrap().unwrap()
}

struct World {
    receiver: Receiver,
    slot: SlotId,
    held: Vec<Batch>,
    acknowledged: BTreeSet<i64>,
}

impl World {
    fn new() -> Self {
        Self::of(b"value", Codec::None, Opener::new(usize::MAX, false))
    }

    fn of(value: &[u8], codec: Codec, opener: Opener) -> Self {
        let shared = Shared::new(Inbox::new(&ConsumerSettings {
            run_ahead: RUN_AHEAD,
            ..Default::default()
        }));
        let slot = shared.with(|inbox| {
            let id = inbox
                .add(TopicPartition::new("t", 0), Cursor::unplaced(1))
                .id;
            let slot = inbox.slots.get(id).unwrap();
            for base in (0..END).step_by(PER_BATCH as usize) {
                slot.enqueue(
                    raw_batch(base, value, codec),
                    OffsetAndEpoch::at(base),
                    &mut inbox.budget,
                );
            }
            slot.cursor.place(OffsetAndEpoch::at(END));
            inbox.offer(id);
            id
        });
        let receiver = Receiver::new(shared, opener);
        Self {
            receiver,
            slot,
            held: Vec::new(),
            acknowledged: BTreeSet::new(),
        }
    }

    fn apply(&mut self, step: Step) {
        let pick = |n: usize| n.checked_rem(self.held.len());
        match step {
            Step::Receive(count) => self.receive(count),
            Step::Acknowledge(n) => {
                if let Some(batch) = pick(n).map(|n| self.held.remove(n)) {
                    self.acknowledged
                        .extend(batch.iter().map(|record| record.offset()));
                    batch.ack();
                }
            }
            Step::AcknowledgeFirst(n) => {
                // Of a longer batch, since its last record is settled only when it is dropped.
                if let Some(batch) = pick(n)
                    .map(|n| &self.held[n])
                    .filter(|batch| batch.len() > 1)
                {
                    let first = batch.iter().next().unwrap();
                    self.acknowledged.insert(first.offset());
                    batch.ack_through(&first);
                }
            }
            Step::GiveBack(n) => drop(pick(n).map(|n| self.held.remove(n))),
            Step::EndBackOff => {
                let later = Instant::now() + Duration::from_secs(60);
                self.receiver
                    .shared
                    .with(|inbox| inbox.handle_retry_timeouts(later));
            }
        }
        let lowest = (0..).find(|offset| !self.acknowledged.contains(offset));
        let finished = self
            .receiver
            .shared
            .with(|inbox| inbox.slots.get(self.slot).unwrap().finished());
        assert_eq!(finished.map(|mark| mark.offset), lowest);
    }

    fn receive(&mut self, count: usize) {
        let mut cx = Context::from_waker(Waker::noop());
        let Poll::Ready(handed) = self.receiver.poll_records(&mut cx, Amount::UpTo(count)) else {
            return;
        };
        let batch = Batch::new(handed.unwrap().unwrap());
        let is_held = |offset| {
            self.held
                .iter()
                .flatten()
                .any(|record| record.offset() == offset)
        };
        let lowest = (0..)
            .find(|offset| !self.acknowledged.contains(offset))
            .unwrap();
        for offset in batch.iter().map(|record| record.offset()) {
            assert!(!self.acknowledged.contains(&offset) && !is_held(offset));
            assert!(offset < lowest + RUN_AHEAD as i64);
            assert!((0..offset).all(|o| {
                self.acknowledged.contains(&o)
                    || is_held(o)
                    || batch.iter().any(|r| r.offset() == o)
            }));
        }
        self.held.push(batch);
    }
}

#[derive(Clone, Copy, Debug)]
enum SingleStep {
    Receive,
    Acknowledge(usize),
    GiveBack(usize),
    Look,
    Pause(bool),
}

/// Mostly in order and unobserved, so that streaks last.
fn single_step() -> impl Strategy<Value = SingleStep> {
    prop_oneof![
        12 => Just(SingleStep::Receive),
        10 => Just(SingleStep::Acknowledge(0)),
        1 => any::<usize>().prop_map(SingleStep::Acknowledge),
        1 => any::<usize>().prop_map(SingleStep::GiveBack),
        2 => Just(SingleStep::Look),
        1 => prop::bool::weighted(0.3).prop_map(SingleStep::Pause),
    ]
}

/// Takes `steps` a record at a time, and tells what was delivered and how the inbox looked.
fn singly(steps: &[SingleStep], run_ahead: usize, with_streaks: bool) -> Vec<String> {
    let World {
        mut receiver, slot, ..
    } = World::new();
    let shared = receiver.shared.clone();
    shared.with(|inbox| inbox.run_ahead = run_ahead);
    let (mut held, mut seen) = (Vec::<Delivery>::new(), Vec::new());
    let mut cx = Context::from_waker(Waker::noop());
    for &step in steps.iter().chain(&[SingleStep::Look]) {
        let mut pick = |n: usize| n.checked_rem(held.len()).map(|n| held.remove(n));
        match step {
            SingleStep::Receive => {
                let polled = match with_streaks {
                    true => receiver.poll_record(&mut cx),
                    false => (receiver.poll_records(&mut cx, Amount::Record))
                        .map_ok(|handed| handed.map(Handed::into_message)),
                };
                seen.push(format!("{polled:?}"));
                if let Poll::Ready(record) = polled {
                    held.push(Delivery::new(record.unwrap().unwrap()));
                }
            }
            SingleStep::Acknowledge(n) => pick(n).map_or((), Delivery::ack),
            SingleStep::GiveBack(n) => drop(pick(n)),
            SingleStep::Pause(paused) => shared.with(|inbox| inbox.set_paused(None, paused)),
            SingleStep::Look => shared.with(|inbox| {
                inbox.handle_retry_timeouts(Instant::now() + Duration::from_secs(60));
                let (counters, used) = (inbox.counters, inbox.budget.used());
                let slot = inbox.slots.get(slot).unwrap();
                let ledger = (slot.finished(), slot.ledger.out(), slot.has_hole());
                let counts = (counters.delivered, counters.acknowledged, counters.retried);
                seen.push(format!("{ledger:?} {counts:?} {used}"));
            }),
        }
    }
    seen
}

#[test]
fn a_heavy_batch_is_inflated_on_a_thread_and_outlasts_a_cancelled_receive() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.max_blocking_threads(1).build().unwrap();
    let _inside = runtime.enter();
    let mut noise = vec![0; 64 << 10];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let mut world = World::of(&noise, Codec::Gzip, Opener::new(usize::MAX, true));

    let (release, released) = std::sync::mpsc::channel::<()>();
    runtime.spawn_blocking(move || released.recv());
    for _ in 0..3 {
        let mut cx = Context::from_waker(Waker::noop());
        assert!(world.receiver.poll_record(&mut cx).is_pending());
    }
    drop(release);

    for offset in 0..END {
        let next = runtime.block_on(poll_fn(|cx| world.receiver.poll_record(cx)));
        let delivery = Delivery::new(next.unwrap().unwrap());
        assert_eq!(delivery.offset(), offset);
        assert!(delivery.value() == Some(&noise));
        delivery.ack();
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_streak_changes_nothing_that_can_be_seen(
        steps in prop::collection::vec(single_step(), 0..120),
        run_ahead in 1..8usize,
    ) {
        prop_assert_eq!(singly(&steps, run_ahead, true), singly(&steps, run_ahead, false));
    }

    #[test]
    fn the_finished_offset_is_always_the_lowest_unacknowledged_and_all_can_finish(
        steps in prop::collection::vec(step(), 0..60),
    ) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.apply(step));
        for _ in 0..END {
            [Step::EndBackOff, Step::Receive(3), Step::Acknowledge(0)].into_iter().for_each(|s| world.apply(s));
        }
        prop_assert_eq!(world.acknowledged.len() as i64, END);
        prop_assert_eq!(world.receiver.shared.with(|inbox| inbox.budget.used()), 0);
    }
}
