//! A partition against a model of a broker's log, over a network that loses and delays.

use std::time::Duration;

use proptest::prelude::*;
use steady_kafka_protocol::compression::Codec;
use steady_kafka_protocol::record::{BatchBuilder, Records};
use steady_kafka_protocol::{ProducerEpoch, ProducerId};

use super::attempt::LONG_IDLE;
use super::*;
use crate::error::{ErrorKind, Outcome};
use crate::producer::Receipt;
use crate::producer::batch::Encoder;
use crate::producer::buffer_pool::BufferPool;
use crate::producer::pending::PendingBatches;
use crate::producer::receipt::Placed;
use crate::producer::verdict::Verdict;

/// The largest batch that the model accepts.
const BROKER_MAX: usize = 200;
const STEP: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Plain,
    /// Its deadline comes after this many steps.
    Timed(u32),
    Oversized,
    Invalid,
}

#[derive(Clone, Debug)]
enum Step {
    Push(Vec<Kind>),
    /// Sends what it may, in batches of at most this size.
    Send(usize),
    Serve,
    RefuseBeforeAppend,
    TimeOutAfterAppend,
    Reply,
    /// Ends the connection. Requests that the broker has not read may still reach it.
    Cut,
    Straggler(usize),
    Expire,
    Recall,
    /// The broker forgets the producer, at a moment when nothing is in doubt.
    Forget,
}

struct Sent {
    request: u64,
    base: Option<BaseSequence>,
    records: Vec<usize>,
    size: usize,
    verdict: Option<Verdict>,
}

struct Broker {
    log: Vec<usize>,
    /// The last batches of the last producer id, each with its count and offset.
    known: VecDeque<(BaseSequence, u32, i64)>,
    window: usize,
}

fn error() -> Error {
    Error::new(ErrorKind::Broker, "refused")
}

fn retry(may_have_landed: bool) -> Verdict {
    Verdict::Retry {
        error: error(),
        may_have_landed,
    }
}

impl Broker {
    fn append(&mut self, sent: &Sent, kinds: &[Kind]) -> Verdict {
        let count = sent.records.len() as u32;
        if sent.size > BROKER_MAX {
            return Verdict::TooLarge(error());
        }
        let indices: Vec<_> = (0..count)
            .filter(|&i| kinds[sent.records[i as usize]] == Kind::Invalid)
            .collect();
        if !indices.is_empty() {
            return Verdict::BadRecords {
                error: error(),
                indices,
            };
        }
        let offset = self.log.len() as i64;
        if let Some(base) = sent.base {
            if let Some((.., at)) = self
                .known
                .iter()
                .find(|(s, n, _)| (*s, *n) == (base, count))
            {
                return Verdict::Stored(Some(*at));
            }
            match self.known.back().filter(|(last, ..)| last.id == base.id) {
                None => self.known.clear(),
                Some((last, n, _)) if last.after(*n) == base => {}
                Some((last, ..)) if base.epoch > last.epoch && base.sequence == 0 => {
                    self.known.clear()
                }
                Some(_) => return Verdict::OutOfSequence(error()),
            }
            self.known.push_back((base, count, offset));
            if self.known.len() > self.window {
                self.known.pop_front();
            }
        }
        self.log.extend(&sent.records);
        Verdict::Stored(Some(offset))
    }
}

struct World {
    partition: PartitionQueue,
    broker: Broker,
    first_sequence: Option<BaseSequence>,
    pending: PendingBatches,
    encoder: Encoder,
    kinds: Vec<Kind>,
    receipts: Vec<Receipt>,
    deadlines: Vec<(Instant, usize)>,
    wire: VecDeque<Sent>,
    stragglers: Vec<Sent>,
    requests: u64,
    now: Instant,
}

const ORIGIN: BaseSequence = BaseSequence {
    id: ProducerId(1),
    epoch: ProducerEpoch(0),
    sequence: 0,
};

impl World {
    fn new(window: usize, first_sequence: Option<BaseSequence>) -> Self {
        Self {
            partition: PartitionQueue::new(1),
            broker: Broker {
                log: Vec::new(),
                known: VecDeque::new(),
                window,
            },
            first_sequence,
            pending: PendingBatches::default(),
            encoder: Encoder::new(Codec::None),
            kinds: Vec::new(),
            receipts: Vec::new(),
            deadlines: Vec::new(),
            wire: VecDeque::new(),
            stragglers: Vec::new(),
            requests: 0,
            now: Instant::now(),
        }
    }

    fn push(&mut self, kinds: &[Kind]) {
        let (cell, mut builder) = (
            self.pending.open(Some(0), false).unwrap(),
            BatchBuilder::new(Vec::new()),
        );
        let mut deadlines = Vec::new();
        for (index, &kind) in kinds.iter().enumerate() {
            if let Kind::Timed(steps) = kind {
                deadlines.push((self.now + STEP * steps, index as u32));
                self.deadlines
                    .push((self.now + STEP * steps, self.kinds.len()));
            }
            let value = vec![
                0;
                if kind == Kind::Oversized {
                    BROKER_MAX
                } else {
                    20
                }
            ];
            builder.push(
                0,
                Some(&self.kinds.len().to_be_bytes()),
                Some(&value),
                std::iter::empty(),
            );
            self.receipts
                .push(Receipt::new(Placed(cell.clone(), index)));
            self.kinds.push(kind);
        }
        let (body, summary) = builder.finish();
        self.partition.push(
            Batch::new(
                cell,
                body.into(),
                summary,
                Vec::new(),
                BufferPool::new(1 << 20).open_account(),
                None,
            )
            .with_deadlines(deadlines),
            self.now,
            self.now,
        );
    }

    fn send(&mut self, batch_max: usize, out: &mut Vec<Settled>) {
        let limits = BatchLimits {
            first_sequence: self.first_sequence,
            depth: self.broker.window,
            batch_max,
            growth: None,
            is_measured: true,
            lacks: None,
            has_failed_on_headers: false,
            unsupported: None,
        };
        while let Some(attempt) = self.partition.take(&limits, self.requests, self.now, out) {
            let (body, summary) = self.encoder.encode(&attempt.payload, 2).unwrap();
            let (size, records) = (body.len(), Records::from_body(body, summary).unwrap());
            let ids = records
                .iter(records.all())
                .map(|r| usize::from_be_bytes(r.key().unwrap().try_into().unwrap()));
            let (request, base) = (self.requests, attempt.base);
            self.wire.push_back(Sent {
                request,
                base,
                records: ids.collect(),
                size,
                verdict: None,
            });
            self.requests += 1;
        }
    }

    fn step(&mut self, step: &Step) {
        self.now += STEP;
        let (now, mut out) = (self.now, Vec::new());
        self.partition.pass_deadlines(now, &error(), &mut out);
        let is_quiet =
            self.wire.is_empty() && self.stragglers.is_empty() && self.partition.is_empty();
        let unread = self.wire.iter_mut().find(|sent| sent.verdict.is_none());
        match (step, unread) {
            (Step::Push(kinds), _) => self.push(kinds),
            (Step::Send(batch_max), _) => self.send(*batch_max, &mut out),
            (Step::Serve, Some(sent)) => sent.verdict = Some(self.broker.append(sent, &self.kinds)),
            (Step::RefuseBeforeAppend, Some(sent)) => sent.verdict = Some(retry(false)),
            (Step::TimeOutAfterAppend, Some(sent)) => {
                self.broker.append(sent, &self.kinds);
                sent.verdict = Some(retry(true));
            }
            (Step::Reply, _) => {
                if let Some(sent) = self.wire.pop_front_if(|sent| sent.verdict.is_some()) {
                    self.partition.handle_verdict(
                        sent.request,
                        sent.verdict.unwrap(),
                        now,
                        &mut out,
                    );
                }
            }
            (Step::Cut, _) => {
                for sent in self.wire.drain(..) {
                    self.partition
                        .handle_verdict(sent.request, retry(true), now, &mut out);
                    self.stragglers
                        .extend(Some(sent).filter(|sent| sent.verdict.is_none()));
                }
            }
            (Step::Straggler(which), _) if !self.stragglers.is_empty() => {
                let sent = self.stragglers.remove(which % self.stragglers.len());
                self.broker.append(&sent, &self.kinds);
            }
            (Step::Expire, _) => {
                let oldest = self.partition.queue.front().map_or(now, |head| head.since);
                self.partition.expire(oldest, &error(), &mut out);
            }
            (Step::Recall, _) => self.partition.recall(&mut out),
            (Step::Forget, _) if is_quiet => self.broker.known.clear(),
            _ => {}
        }
        self.pending
            .settle(out.into_iter().map(|settled| settled.settlement));
        for (_, id) in self.deadlines.extract_if(.., |(at, _)| *at <= now) {
            assert!(self.receipts[id].is_settled(), "{id} is past its deadline");
        }
    }

    fn round_trip(&mut self) {
        self.step(&Step::Send(usize::MAX));
        while !self.wire.is_empty() {
            self.step(&Step::Serve);
            self.step(&Step::Reply);
        }
    }

    /// Runs `steps` and then a healthy network, and checks that every result is true.
    fn run(&mut self, steps: &[Step]) -> Vec<Result<(), Outcome>> {
        steps.iter().for_each(|step| self.step(step));
        for _ in 0..10_000 {
            if self.partition.is_empty() && self.stragglers.is_empty() && self.wire.is_empty() {
                break;
            }
            self.round_trip();
            self.step(&Step::Straggler(0));
        }
        assert!(self.pending.is_settled());
        let log = &self.broker.log;
        let check = |(id, receipt): (usize, &mut Receipt)| match receipt.try_result().unwrap() {
            Ok(stored) => {
                assert_eq!(log[stored.offset().unwrap() as usize], id);
                Ok(())
            }
            Err(error) => {
                assert!(
                    error.outcome() == Outcome::Unknown || !log.contains(&id),
                    "{id} was stored"
                );
                Err(error.outcome())
            }
        };
        self.receipts.iter_mut().enumerate().map(check).collect()
    }

    fn all_of(&self, kind: Kind) -> Vec<usize> {
        (0..self.kinds.len())
            .filter(|&id| self.kinds[id] == kind)
            .collect()
    }
}

/// Ordinary traffic, with `faults` mixed in and `bad` records in every twenty.
fn steps(bad: u32, faults: &'static [Step]) -> impl Strategy<Value = Vec<Step>> {
    let kind = (0..40u32).prop_map(move |n| match n {
        _ if n >= 2 * bad => Kind::Plain,
        _ if n % 2 == 0 => Kind::Oversized,
        _ => Kind::Invalid,
    });
    let most = if bad == 0 { 5 } else { 12 };
    let step = prop_oneof![
        4 => prop::collection::vec(kind, 1..=most).prop_map(Step::Push),
        4 => prop::sample::select(&[1, 80, usize::MAX, usize::MAX][..]).prop_map(Step::Send),
        5 => Just(Step::Serve),
        5 => Just(Step::Reply),
        2 => prop::sample::select(faults),
    ];
    prop::collection::vec(step, 0..250)
}

/// Gives a deadline to some of the plain records.
fn timed(steps: impl Strategy<Value = Vec<Step>>) -> impl Strategy<Value = Vec<Step>> {
    (steps, any::<u64>()).prop_map(|(mut steps, seed)| {
        let mut rng = fastrand::Rng::with_seed(seed);
        for step in &mut steps {
            let Step::Push(kinds) = step else { continue };
            for kind in kinds.iter_mut().filter(|kind| **kind == Kind::Plain) {
                if rng.bool() {
                    *kind = Kind::Timed(rng.u32(1..40));
                }
            }
        }
        steps
    })
}

use Step::{Cut, Expire, Forget, Recall, RefuseBeforeAppend, Straggler, TimeOutAfterAppend};

const PASSING: &[Step] = &[
    RefuseBeforeAppend,
    TimeOutAfterAppend,
    Cut,
    Straggler(0),
    Straggler(1),
    Recall,
];
const ANY: &[Step] = &[
    RefuseBeforeAppend,
    TimeOutAfterAppend,
    Cut,
    Straggler(0),
    Straggler(1),
    Recall,
    Expire,
];
const FORGETFUL: &[Step] = &[RefuseBeforeAppend, Forget];

fn windows() -> impl Strategy<Value = usize> {
    prop::sample::select(&[1, 5, 5][..])
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn passing_faults_leave_one_copy_of_everything_in_order(window in windows(), steps in steps(0, PASSING)) {
        let mut world = World::new(window, Some(ORIGIN));
        prop_assert!(world.run(&steps).iter().all(Result::is_ok));
        prop_assert_eq!(&world.broker.log, &world.all_of(Kind::Plain));
    }

    #[test]
    fn deadlines_cost_no_other_record_its_place(window in windows(), steps in timed(steps(0, PASSING))) {
        let mut world = World::new(window, Some(ORIGIN));
        let results = world.run(&steps);
        prop_assert!(world.all_of(Kind::Plain).iter().all(|id| results[*id].is_ok()));
        prop_assert!(world.broker.log.is_sorted_by(|a, b| a < b), "{:?}", world.broker.log);
    }

    #[test]
    fn deadlines_tell_no_lie_whatever_else_fails(
        first_sequence in prop::option::of(Just(ORIGIN)),
        steps in timed(steps(1, ANY)),
    ) {
        let mut world = World::new(5, first_sequence);
        world.run(&steps);
        prop_assert!(first_sequence.is_none() || world.broker.log.is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn a_bad_record_fails_alone(window in windows(), steps in steps(2, &[RefuseBeforeAppend])) {
        let mut world = World::new(window, Some(ORIGIN));
        let results = world.run(&steps);
        prop_assert!(!results.contains(&Err(Outcome::Unknown)));
        prop_assert_eq!(&world.broker.log, &world.all_of(Kind::Plain));
    }

    #[test]
    fn nothing_makes_a_duplicate_breaks_the_order_or_tells_a_lie(window in windows(), steps in steps(1, ANY)) {
        let mut world = World::new(window, Some(ORIGIN));
        world.run(&steps);
        prop_assert!(world.broker.log.is_sorted_by(|a, b| a < b), "{:?}", world.broker.log);
    }

    #[test]
    fn a_broker_that_forgets_never_gets_a_record_after_a_later_one(steps in steps(0, FORGETFUL)) {
        let mut world = World::new(5, Some(ORIGIN));
        prop_assert!(!world.run(&steps).contains(&Err(Outcome::Unknown)));
        prop_assert!(world.broker.log.is_sorted_by(|a, b| a < b), "{:?}", world.broker.log);
    }

    #[test]
    fn without_idempotence_first_copies_keep_their_order(steps in steps(1, PASSING)) {
        let mut world = World::new(5, None);
        world.run(&steps);
        let mut seen = std::collections::BTreeSet::new();
        let first_copies: Vec<_> = world.broker.log.iter().copied().filter(|id| seen.insert(*id)).collect();
        prop_assert_eq!(first_copies, world.all_of(Kind::Plain));
    }
}

/// How many batches go at once, of the ten that are added.
fn burst(world: &mut World) -> usize {
    (0..10).for_each(|_| world.push(&[Kind::Plain]));
    world.step(&Step::Send(usize::MAX));
    world.wire.len()
}

#[test]
fn one_batch_goes_until_one_has_landed_and_again_after_long_idling() {
    let mut world = World::new(5, Some(ORIGIN));
    assert_eq!(burst(&mut world), 1);
    world.run(&[]);
    assert_eq!(burst(&mut world), 5);
    world.run(&[]);
    world.now += LONG_IDLE;
    assert_eq!(burst(&mut world), 1);
}

#[test]
fn a_batch_that_was_overtaken_on_a_forgetful_broker_fails_rather_than_land_late() {
    let mut world = World::new(5, Some(ORIGIN));
    let push = || Step::Push(vec![Kind::Plain]);
    world.run(&[push()]);
    let results = world.run(&[
        Forget,
        push(),
        push(),
        Step::Send(usize::MAX),
        RefuseBeforeAppend,
    ]);
    assert_eq!(results, [Ok(()), Err(Outcome::NotStored), Ok(())]);
}

#[test]
fn sequence_numbers_wrap_to_zero() {
    let mut world = World::new(
        5,
        Some(BaseSequence {
            sequence: i32::MAX - 1,
            ..ORIGIN
        }),
    );
    world.run(&[
        Step::Push(vec![Kind::Plain; 3]),
        Step::Push(vec![Kind::Plain]),
    ]);
    let sequences: Vec<_> = world
        .broker
        .known
        .iter()
        .map(|(base, ..)| base.sequence)
        .collect();
    assert_eq!(sequences, [i32::MAX - 1, 1]);
}

#[test]
fn the_last_epoch_is_followed_by_a_new_producer_id() {
    let mut world = World::new(
        5,
        Some(BaseSequence {
            epoch: ProducerEpoch(i16::MAX),
            ..ORIGIN
        }),
    );
    world.push(&[Kind::Oversized]);
    world.push(&[Kind::Plain]);
    world.round_trip();
    world.round_trip();
    assert!(world.partition.has_exhausted(ORIGIN.id) && world.broker.log.is_empty());
    let fresh = BaseSequence {
        id: ProducerId(2),
        ..ORIGIN
    };
    world.first_sequence = Some(fresh);
    assert_eq!(world.run(&[]), [Err(Outcome::NotStored), Ok(())]);
    assert_eq!(world.broker.known[0].0, fresh);
}
