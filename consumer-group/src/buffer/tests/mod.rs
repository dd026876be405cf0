//! The buffer against a model in which each offset is simply acknowledged or not.

mod sharing;

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;
use steady_kafka_protocol::compression::{Codec, Compressor};
use steady_kafka_protocol::record::{BatchBuilder, BatchHeader, RawBatch};
use tokio::time::Instant;

use super::decoder::BatchDecoder;
use super::*;
use crate::position::OffsetAndEpoch;
use crate::settings::ConsumerSettings;
use crate::{Batch, Delivery, TopicPartition};

const RUN_AHEAD: usize = 12;
pub(crate) const PER_BATCH: i64 = 5;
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

pub(crate) fn raw_batch(base_offset: i64, value: &[u8], codec: Codec) -> RawBatch {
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
    shared: Arc<Shared>,
    id: PartitionId,
    held: Vec<Batch>,
    acknowledged: BTreeSet<i64>,
}

impl World {
    fn new() -> Self {
        Self::of(
            b"value",
            Codec::None,
            BatchDecoder::new(usize::MAX, false),
            RUN_AHEAD,
        )
    }

    fn of(value: &[u8], codec: Codec, decoder: BatchDecoder, run_ahead: usize) -> Self {
        let shared = Shared::new(&ConsumerSettings {
            run_ahead,
            ..Default::default()
        });
        let id = shared.with(|state| {
            state
                .buffer
                .assign(TopicPartition::new("t", 0), |partition| {
                    partition.position.place(OffsetAndEpoch::at(0));
                    for base in (0..END).step_by(PER_BATCH as usize) {
                        partition.append(raw_batch(base, value, codec), false);
                    }
                })
        });
        Self {
            receiver: Receiver::new(shared.clone(), decoder),
            shared,
            id,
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
                self.shared.with(|state| state.buffer.handle_timeout(later));
            }
        }
        let lowest = (0..).find(|offset| !self.acknowledged.contains(offset));
        let finished = self
            .shared
            .with(|state| state.buffer.partitions().get(self.id).unwrap().finished());
        assert_eq!(finished.map(|mark| mark.offset), lowest);
    }

    fn receive(&mut self, count: usize) {
        let mut cx = Context::from_waker(Waker::noop());
        let Poll::Ready(handed) = self.receiver.poll_records(&mut cx, count) else {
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

/// Mostly in order and unobserved, so that in-order runs last.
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

/// Takes `steps` a record at a time, and tells what was delivered and how the buffer looked.
fn singly(steps: &[SingleStep], run_ahead: usize, in_order: bool) -> Vec<String> {
    let World {
        mut receiver,
        shared,
        id,
        ..
    } = World::of(
        b"value",
        Codec::None,
        BatchDecoder::new(usize::MAX, false),
        run_ahead,
    );
    let (mut held, mut seen) = (Vec::<Delivery>::new(), Vec::new());
    let mut cx = Context::from_waker(Waker::noop());
    for &step in steps.iter().chain(&[SingleStep::Look]) {
        let mut pick = |n: usize| n.checked_rem(held.len()).map(|n| held.remove(n));
        match step {
            SingleStep::Receive => {
                let polled = match in_order {
                    true => receiver.poll_record(&mut cx),
                    false => (receiver.poll_records(&mut cx, 1)).map_ok(|handed| {
                        handed.map(|it| (it.run.batch, it.run.span.slot(), it.number))
                    }),
                };
                let polled = polled.map(|record| Delivery::new(record.unwrap().unwrap()));
                seen.push(format!(
                    "{:?}",
                    polled.map(|it| {
                        held.push(it);
                        held.last().map(|it| (it.offset(), it.attempt()))
                    })
                ));
            }
            SingleStep::Acknowledge(n) => pick(n).map_or((), Delivery::ack),
            SingleStep::GiveBack(n) => drop(pick(n)),
            SingleStep::Pause(paused) => shared.with(|state| state.buffer.set_paused(None, paused)),
            SingleStep::Look => shared.with(|state| {
                state
                    .buffer
                    .handle_timeout(Instant::now() + Duration::from_secs(60));
                let (counters, used) = (state.buffer.counts(), state.buffer.window.usage().total());
                let partition = state.buffer.partitions().get(id).unwrap();
                let acks = (
                    partition.finished(),
                    partition.acks().outstanding(),
                    partition.has_hole(),
                );
                let counts = (counters.delivered, counters.acknowledged, counters.retried);
                seen.push(format!("{acks:?} {counts:?} {used}"));
            }),
        }
    }
    seen
}

#[test]
fn a_heavy_batch_is_decompressed_on_a_thread_and_outlasts_a_cancelled_receive() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.max_blocking_threads(1).build().unwrap();
    let _inside = runtime.enter();
    let mut noise = vec![0; 64 << 10];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let mut world = World::of(
        &noise,
        Codec::Gzip,
        BatchDecoder::new(usize::MAX, true),
        RUN_AHEAD,
    );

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
    fn an_in_order_run_changes_nothing_that_can_be_seen(
        steps in prop::collection::vec(single_step(), 0..120),
        run_ahead in 1..8usize,
    ) {
        prop_assert_eq!(singly(&steps, run_ahead, true), singly(&steps, run_ahead, false));
    }

    #[test]
    fn the_finished_offset_is_always_the_lowest_unacknowledged_and_all_can_finish(
        steps in prop::collection::vec(step(), 0..60),
        is_wide in prop::bool::weighted(0.1),
    ) {
        let mut world = World::new();
        // Among that many others, the partition frees its parts whenever it runs out of records.
        for index in (0..fetch_buffer::FEW_PARTITIONS as i32).filter(|_| is_wide) {
            world.shared.with(|state| state.buffer.assign(TopicPartition::new("idle", index), |_| {}));
        }
        steps.into_iter().for_each(|step| world.apply(step));
        for _ in 0..END {
            [Step::EndBackOff, Step::Receive(3), Step::Acknowledge(0)].into_iter().for_each(|s| world.apply(s));
        }
        prop_assert_eq!(world.acknowledged.len() as i64, END);
        prop_assert_eq!(world.shared.with(|state| state.buffer.window.usage().total()), 0);
        let has_queue = |partition: &mut AssignedPartition| partition.queue.allocated().is_some();
        prop_assert_eq!(world.shared.with(|state| state.buffer.update(world.id, has_queue)), Some(!is_wide));
    }
}
