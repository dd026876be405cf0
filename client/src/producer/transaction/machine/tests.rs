//! The machine against a model of a coordinator, over a network that loses and delays requests.

use proptest::prelude::*;
use steady_kafka_protocol::{ErrorCode, ProducerEpoch, ProducerId};

use super::*;
use crate::error::broker_error;
use crate::net::RequestError;
use crate::producer::transaction::request::{TxnRequest, TxnResponse};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Era {
    Kafka0_11,
    Kafka2_8,
    Kafka4,
    /// As 2.8, but it aborts for a successor without using up an epoch, as Redpanda and kfake do.
    Consecutive,
}

const ERAS: [Era; 4] = [Era::Kafka0_11, Era::Kafka2_8, Era::Kafka4, Era::Consecutive];

#[derive(Clone, Copy, Debug)]
enum Step {
    Begin,
    Record(i32),
    Offsets,
    Commit,
    Drop,
    RecordFails(Outcome),
    Deliver,
    Busy,
    LoseRequest,
    LoseReply,
    Delay,
    LateRequestArrives,
    CoordinatorTimesOut,
    SuccessorStarts,
    TimePasses,
}

/// A write is known by its transaction's number.
#[derive(Default)]
struct Coordinator {
    epoch: i16,
    previous: Option<i16>,
    open: Option<Vec<usize>>,
    ended: Option<bool>,
    committed: Vec<usize>,
}

impl Coordinator {
    fn end(&mut self, commit: bool) {
        let writes = self.open.take().filter(|_| commit);
        self.committed.extend(writes.into_iter().flatten());
        self.ended = Some(commit);
    }

    fn bump(&mut self, previous: Option<i16>) {
        (self.epoch, self.previous) = (self.epoch + 1, previous);
    }

    fn init(&mut self, era: Era, claimed: Option<i16>) -> Result<(), ErrorCode> {
        if self.open.is_some() {
            self.end(false);
            if era != Era::Consecutive {
                self.bump(None);
            }
            return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
        }
        match claimed {
            _ if claimed.is_none_or(|epoch| epoch == self.epoch) => self.bump(claimed),
            _ if claimed == self.previous => {}
            _ => return Err(ErrorCode::PRODUCER_FENCED),
        }
        self.ended = None;
        Ok(())
    }

    fn check(&self, epoch: i16) -> Result<(), ErrorCode> {
        (epoch == self.epoch)
            .then_some(())
            .ok_or(ErrorCode::PRODUCER_FENCED)
    }

    fn write(&mut self, epoch: i16, number: Option<usize>) -> Result<(), ErrorCode> {
        self.check(epoch)?;
        self.open.get_or_insert_default().extend(number);
        Ok(())
    }

    fn serve(&mut self, era: Era, request: &TxnRequest, number: usize) -> Result<bool, ErrorCode> {
        let (epoch, is_v2) = (request.producer.epoch.0, era == Era::Kafka4);
        match request.call {
            TxnCall::Init => {
                let claimed = Some(epoch).filter(|e| *e >= 0 && era != Era::Kafka0_11);
                return self.init(era, claimed).map(|()| true);
            }
            TxnCall::AddPartitions(_) | TxnCall::AddGroup(_) => self.write(epoch, None)?,
            TxnCall::StoreOffsets(_) => self.write(epoch, Some(number))?,
            TxnCall::End { commit } => {
                let is_repeat = is_v2 && self.previous == Some(epoch);
                if !(is_repeat && self.open.is_none() && self.ended.is_some()) {
                    self.check(epoch)?;
                    if self.open.is_some() || (is_v2 && !commit) {
                        self.end(commit);
                        if is_v2 {
                            self.bump(Some(epoch));
                        }
                    }
                }
                let is_so = self.ended == Some(commit);
                return is_so.then_some(is_v2).ok_or(ErrorCode::INVALID_TXN_STATE);
            }
        }
        Ok(false)
    }
}

#[derive(Debug, Default)]
struct Attempt {
    records: usize,
    has_offsets: bool,
    was_asked_to_commit: bool,
    answer: Option<Result<(), Outcome>>,
}

struct World {
    era: Era,
    machine: TxnMachine,
    coordinator: Coordinator,
    now: Instant,
    attempts: Vec<Attempt>,
    unsent: Vec<i32>,
    late: Vec<(TxnRequest, usize)>,
    /// The epochs that the coordinator has given to this producer.
    granted: Vec<i16>,
    /// Whether it has had to verify an epoch that it may itself have given up.
    has_lost_touch: bool,
}

impl World {
    fn new(era: Era) -> Self {
        let mut world = Self {
            era,
            machine: TxnMachine::new(TIMEOUT, 1),
            coordinator: Coordinator::default(),
            now: Instant::now(),
            attempts: vec![Attempt::default()],
            unsent: Vec::new(),
            late: Vec::new(),
            granted: vec![ProducerEpoch::NONE.0],
            has_lost_touch: false,
        };
        world.play([Step::Deliver]);
        world
    }

    fn play(&mut self, steps: impl IntoIterator<Item = Step>) {
        for step in steps {
            self.take(step);
            self.send();
            let answer = self.machine.outcome_so_far().map_err(|e| e.outcome());
            let attempt = self.attempts.last_mut().unwrap();
            if let Some(given) = attempt.answer.filter(|a| *a != Err(Outcome::Unknown)) {
                assert!(
                    given == answer || !attempt.was_asked_to_commit,
                    "it changed its answer"
                );
            }
            attempt.answer = Some(answer);
        }
    }

    fn take(&mut self, step: Step) {
        self.now += RETRY_MAX;
        let (is_open, now) = (self.machine.phase == TxnPhase::Open, self.now);
        let attempt = self.attempts.last_mut().unwrap();
        match step {
            Step::Begin if self.machine.phase == TxnPhase::Idle => {
                self.machine.begin();
                self.attempts.push(Attempt::default());
            }
            Step::Record(partition) if is_open => {
                attempt.records += 1;
                self.unsent.push(partition);
            }
            Step::Offsets if is_open => {
                attempt.has_offsets = true;
                self.machine
                    .add_offsets(GroupOffsets::new("g").offset("in", 0, 1));
            }
            Step::Commit if is_open => {
                attempt.was_asked_to_commit = true;
                self.machine.commit();
            }
            Step::Drop => self.machine.abort_if_open("dropped", now),
            Step::RecordFails(outcome) if is_open => {
                attempt.records += 1;
                let error = broker_error(ErrorCode::REQUEST_TIMED_OUT).with_outcome(outcome);
                self.machine.handle_failed_record(&error, now);
            }
            Step::LateRequestArrives if !self.late.is_empty() => {
                let (request, number) = self.late.remove(0);
                self.serve(&request, number);
            }
            Step::CoordinatorTimesOut if self.coordinator.open.is_some() => {
                let previous = (self.era == Era::Kafka4).then_some(self.coordinator.epoch);
                self.coordinator.end(false);
                self.coordinator.bump(previous);
                // In version 2, only the time tells this from a successor's abort.
                self.now += TIMEOUT * u32::from(self.era == Era::Kafka4);
            }
            Step::SuccessorStarts => while self.coordinator.init(self.era, None).is_err() {},
            Step::TimePasses => self.now += TIMEOUT,
            Step::Deliver | Step::Busy | Step::LoseRequest | Step::LoseReply | Step::Delay => {
                self.call(step)
            }
            _ => {}
        }
    }

    fn call(&mut self, result: Step) {
        let was_restarting = self.machine.phase == TxnPhase::Restarting;
        let Some(request) = self.machine.poll(self.now) else {
            return;
        };
        self.has_lost_touch |= was_restarting && request.call != TxnCall::Init;
        let number = self.attempts.len() - 1;
        let lost = TxnResponse::Unanswered(RequestError {
            error: Error::new(ErrorKind::Network, "lost"),
            written: true,
        });
        let reply = match result {
            Step::Deliver => self.serve(&request, number),
            Step::Busy => {
                TxnResponse::BrokerError(broker_error(ErrorCode::CONCURRENT_TRANSACTIONS))
            }
            Step::LoseReply => (self.serve(&request, number), lost).1,
            Step::Delay => (self.late.push((request, number)), lost).1,
            _ => lost,
        };
        self.machine.handle(reply, self.now);
    }

    fn serve(&mut self, request: &TxnRequest, number: usize) -> TxnResponse {
        let is_granted = self.granted.contains(&request.producer.epoch.0);
        assert!(is_granted, "it used an epoch that it was not given");
        match self.coordinator.serve(self.era, request, number) {
            Ok(false) => TxnResponse::Done,
            Ok(true) => {
                self.granted.push(self.coordinator.epoch);
                let producer = ProducerIdAndEpoch {
                    id: ProducerId(7),
                    epoch: ProducerEpoch(self.coordinator.epoch),
                };
                let features = TxnFeatures {
                    version_2: self.era == Era::Kafka4,
                    stable_offsets: self.era != Era::Kafka0_11,
                };
                TxnResponse::Granted(producer, features)
            }
            Err(code) => TxnResponse::BrokerError(broker_error(code)),
        }
    }

    /// Plays the sender.
    fn send(&mut self) {
        let (number, now) = (self.attempts.len() - 1, self.now);
        for partition in std::mem::take(&mut self.unsent) {
            let epoch = self.machine.producer.epoch.0;
            if self.machine.abort_cause().is_some() {
                continue;
            } else if !self.machine.admit(("out".into(), partition), now) {
                self.unsent.push(partition);
            } else if let Err(code) = self.coordinator.write(epoch, Some(number)) {
                self.machine.handle_failed_record(&broker_error(code), now);
            }
        }
        if self.unsent.is_empty() && self.machine.wants_flush() {
            self.machine.handle_flushed(Ok(()), now);
        }
    }

    fn heal(&mut self) {
        self.play([Step::Drop]);
        self.play([Step::Deliver; 12]);
    }

    fn check(&self) {
        for (number, attempt) in self.attempts.iter().enumerate() {
            let committed = self.coordinator.committed.iter();
            let visible = committed.filter(|&&of| of == number).count();
            // An offset may be written twice, to the same effect.
            let is_whole = visible >= attempt.records + usize::from(attempt.has_offsets);
            let is_true = match attempt.answer.unwrap() {
                Ok(()) => is_whole,
                Err(Outcome::NotStored) => visible == 0,
                Err(Outcome::Unknown) => visible == 0 || is_whole,
            };
            let is_allowed = visible == 0 || attempt.was_asked_to_commit;
            assert!(is_true && is_allowed, "{visible} writes of {attempt:?}");
        }
    }
}

fn era() -> impl Strategy<Value = Era> {
    prop::sample::select(ERAS.to_vec())
}

/// What a caller does, and what a network does that loses nothing but requests and replies.
fn mishap() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => Just(Step::Begin),
        6 => (0..2).prop_map(Step::Record),
        2 => Just(Step::Offsets),
        4 => Just(Step::Commit),
        1 => Just(Step::Drop),
        1 => prop::sample::select(vec![Outcome::NotStored, Outcome::Unknown]).prop_map(Step::RecordFails),
        16 => Just(Step::Deliver),
        4 => prop::sample::select(vec![Step::Busy, Step::LoseRequest, Step::LoseReply, Step::TimePasses]),
    ]
}

fn disaster() -> impl Strategy<Value = Step> {
    prop_oneof![
        150 => mishap(),
        12 => Just(Step::Delay),
        8 => Just(Step::LateRequestArrives),
        3 => Just(Step::CoordinatorTimesOut),
        1 => Just(Step::SuccessorStarts),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, ..crate::seeded() })]

    #[test]
    fn every_answer_is_true_and_no_transaction_is_torn(
        era in era(),
        steps in prop::collection::vec(disaster(), 0..120),
    ) {
        let mut world = World::new(era);
        world.play(steps);
        world.heal();
        world.play([Step::LateRequestArrives; 20]);
        world.heal();
        prop_assert!(world.machine.readiness().is_some());
        world.check();
    }

    #[test]
    fn lost_requests_and_replies_stop_the_producer_only_if_it_may_have_a_successor(
        era in era(),
        steps in prop::collection::vec(mishap(), 0..120),
    ) {
        let mut world = World::new(era);
        world.play(steps);
        world.heal();
        prop_assume!(!world.has_lost_touch);
        world.play([Step::Begin, Step::Record(0), Step::Offsets, Step::Commit]);
        world.heal();
        prop_assert!(matches!(world.machine.outcome(), Some(Ok(()))), "{:?}", world.machine.outcome());
        prop_assert!(world.coordinator.open.is_none());
        world.check();
    }
}

#[test]
fn a_late_commit_does_not_end_the_next_transaction() {
    use Step::*;
    for era in ERAS {
        let mut world = World::new(era);
        world.play([Begin, Record(0), Deliver, Commit, Delay]);
        world.heal();
        world.play([Begin, Record(0), Deliver, LateRequestArrives]);
        assert_eq!(world.coordinator.committed, [1], "{era:?}");
        assert_eq!(world.coordinator.open, Some(vec![2]), "{era:?}");
    }
}

#[test]
fn a_producer_that_is_cut_off_while_it_aborts_leaves_its_successor_alone() {
    use Step::*;
    for era in [Era::Kafka0_11, Era::Kafka2_8, Era::Consecutive] {
        let mut world = World::new(era);
        world.play([Begin, Record(0), Deliver, RecordFails(Outcome::Unknown)]);
        world.play([Deliver, LoseReply, TimePasses, SuccessorStarts]);
        let successors = world.coordinator.epoch;
        world.heal();
        assert_eq!(world.coordinator.epoch, successors, "{era:?}");
        let stop = world.machine.fatal().map(Error::kind);
        assert_eq!(stop, Some(ErrorKind::Fenced));
    }
}

#[test]
fn a_producer_stops_when_its_epoch_is_refused() {
    use Step::*;
    for era in ERAS {
        // Only transaction version 2 tells a producer its next epoch after a timeout.
        let after_timeout = (era != Era::Kafka4).then_some(ErrorKind::Fenced);
        for (blow, stop) in [
            (CoordinatorTimesOut, after_timeout),
            (SuccessorStarts, Some(ErrorKind::Fenced)),
        ] {
            let mut world = World::new(era);
            world.play([Begin, Record(0), Deliver, blow, Commit]);
            world.heal();
            let error = world.machine.outcome().unwrap().unwrap_err();
            assert_eq!(error.outcome(), Outcome::NotStored);
            assert_eq!(world.machine.fatal().map(Error::kind), stop, "{era:?}");
        }
    }
}

#[test]
fn a_producer_that_is_fenced_past_its_timeout_names_the_timeout_first() {
    use Step::*;
    let message = |era, steps: &[Step]| {
        let mut world = World::new(era);
        world.play([Begin, Record(0), Deliver]);
        world.play(steps.iter().copied());
        world.heal();
        let error = world.machine.fatal().unwrap();
        assert_eq!(error.kind(), ErrorKind::Fenced);
        error.to_string()
    };
    for steps in [
        &[TimePasses, CoordinatorTimesOut][..],
        &[Commit, LoseRequest, TimePasses, CoordinatorTimesOut],
    ] {
        let said = message(Era::Kafka2_8, steps);
        let cause = "the transaction was open for longer than transaction.timeout.ms (60s)";
        assert!(said.starts_with(cause), "{said}");
        assert!(said.contains("Start the producer again"), "{said}");
    }
    for said in [
        message(Era::Kafka2_8, &[SuccessorStarts]),
        message(Era::Kafka4, &[TimePasses, SuccessorStarts]),
    ] {
        assert!(said.contains("Give each process its own id"), "{said}");
    }
}

#[test]
fn a_producer_aborts_before_a_coordinator_would_fence_it_for_its_timeout() {
    use Step::*;
    let mut world = World::new(Era::Kafka2_8);
    world.play([Begin, Record(0)]);
    let coordinators_deadline = world.now + TIMEOUT;
    world.play([Deliver]);
    world.now = world.machine.wake_at(world.now).unwrap() - RETRY_MAX;
    world.play([Deliver, Deliver]);
    assert!(world.coordinator.open.is_none() && world.now < coordinators_deadline);
    assert!(matches!(world.machine.readiness(), Some(Ok(()))));
}

#[test]
fn offsets_keep_the_member_that_they_came_with() {
    let from = |generation| GroupOffsets::new("g").member("m", generation, None);
    let mut world = World::new(Era::Kafka4);
    world.play([Step::Begin]);
    for offsets in [
        from(1).offset("in", 0, 10),
        from(1).offset("in", 1, 20),
        from(2).offset("in", 1, 21).offset("in", 2, 30),
    ] {
        world.machine.add_offsets(offsets);
    }
    let expected = [
        from(1).offset("in", 0, 10).offset("in", 1, 21),
        from(2).offset("in", 1, 21).offset("in", 2, 30),
    ];
    assert_eq!(world.machine.txn.offsets, expected);
}
