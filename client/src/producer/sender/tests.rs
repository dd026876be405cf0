//! The sender with a model of its driver and of two brokers, and no runtime.

use proptest::prelude::*;
use steady_kafka_protocol::messages::{InitProducerIdResponse, ProduceResponse, produce};
use steady_kafka_protocol::record::BatchBuilder;
use steady_kafka_protocol::{LeaderEpoch, ProducerEpoch, ProducerId, TopicId};

use super::*;
use crate::cluster::{Partition, Topic, View};
use crate::error::Outcome;
use crate::net::{Broker, RequestError};
use crate::producer::Receipt;
use crate::producer::batch::{Batch, Encoder};
use crate::producer::buffer_pool::BufferPool;
use crate::producer::guarantees::{Guarantees, ProduceFeatures};
use crate::producer::partition::BaseSequence;
use crate::producer::pending::PendingBatches;
use crate::producer::receipt::Placed;
use crate::producer::request::{Part, Request};
use crate::producer::window::OpenBatch;

const SECOND: Duration = Duration::from_secs(1);
const NAMES: [&str; 2] = ["a", "b"];
const FEATURES: ProduceFeatures = ProduceFeatures {
    version: 12,
    magic: 2,
    depth: 5,
    guarantees: Guarantees {
        idempotence: true,
        headers: true,
        timestamps: true,
        zstd: true,
    },
};

fn key(topic: usize, partition: i32) -> PartitionKey {
    PartitionKey { topic, partition }
}

/// Every batch has one record, so a record's number in its partition is its offset if none fails.
struct World {
    sender: Sender,
    now: Instant,
    /// For each topic, the leaders of its partitions.
    leaders: [Vec<i32>; 2],
    pending: PendingBatches,
    open: BTreeMap<PartitionKey, Batch>,
    receipts: BTreeMap<PartitionKey, Vec<Receipt>>,
    encoding: VecDeque<Request>,
    wires: [VecDeque<Request>; 2],
    logs: BTreeMap<PartitionKey, Vec<BaseSequence>>,
    can_connect: bool,
    refreshed: Vec<Arc<str>>,
    asked_to_add: Vec<PartitionKey>,
}

impl World {
    fn new(change: impl FnOnce(&mut SenderSettings)) -> Self {
        let mut settings = SenderSettings {
            timeouts: Timeouts {
                missing_topic: 10 * SECOND,
                delivery: 120 * SECOND,
                request: 30 * SECOND,
            },
            linger: Duration::ZERO,
            codec: Codec::None,
            request_max: 1 << 20,
            encoders: 2,
            gapless: false,
            require_idempotence: false,
            transactional_id: None,
        };
        change(&mut settings);
        let now = Instant::now();
        let mut world = Self {
            sender: Sender::new(settings, 1, now),
            now,
            leaders: [vec![0, 1], vec![0, 1]],
            pending: PendingBatches::default(),
            open: BTreeMap::new(),
            receipts: BTreeMap::new(),
            encoding: VecDeque::new(),
            wires: Default::default(),
            logs: BTreeMap::new(),
            can_connect: true,
            refreshed: Vec::new(),
            asked_to_add: Vec::new(),
        };
        world.publish_metadata();
        world
    }

    fn publish_metadata(&mut self) {
        self.publish_refresh_of(&NAMES);
    }

    fn publish_refresh_of(&mut self, asked: &[&str]) {
        let mut view = View::default();
        for id in [0, 1].map(BrokerId) {
            let broker = Broker::advertised(id, "localhost", 9092 + id.0, None);
            view.brokers.insert(id, broker.unwrap());
        }
        for (name, leaders) in NAMES.into_iter().zip(&self.leaders) {
            let partition = |leader: &i32| Partition {
                leader: Some(BrokerId(*leader)),
                epoch: LeaderEpoch::NONE,
                replicas: [].into(),
                in_sync: [].into(),
            };
            let topic = Topic {
                name: name.into(),
                id: TopicId::NONE,
                internal: false,
                error: ErrorCode::NONE,
                partitions: leaders.iter().map(partition).collect(),
            };
            view.topics.insert(name.into(), Arc::new(topic));
        }
        view.asked_at = asked.iter().map(|&name| (name.into(), self.now)).collect();
        self.give(Event::Metadata(Arc::new(view)));
    }

    /// Gives the sender an event, and carries out every action that follows.
    fn give(&mut self, event: Event) {
        self.sender.handle(event, self.now);
        while let Some(action) = self.sender.poll_action(self.now) {
            if let Some(event) = self.act(action) {
                self.sender.handle(event, self.now);
            }
        }
    }

    fn act(&mut self, action: Action) -> Option<Event> {
        match action {
            Action::Connect(_) if !self.can_connect => {}
            Action::Connect(broker) => {
                return Some(Event::Connected(broker, Ok(FEATURES), Uplink::default()));
            }
            Action::InitProducerId(id, _) => {
                let response = InitProducerIdResponse {
                    producer_id: ProducerId(1),
                    ..Default::default()
                };
                return Some(Event::ProducerId(id, Ok(response)));
            }
            Action::Seal(key) => {
                let buffered = self.buffered(key, None);
                return Some(Event::Buffered(key, NAMES[key.topic].into(), buffered));
            }
            Action::Stop(key, error) => {
                return Some(Event::Stopped(key, self.buffered(key, Some(error))));
            }
            Action::CheckLiveness(broker) => return Some(Event::Liveness(broker.id, true)),
            Action::AddToTransaction(key, _) => self.asked_to_add.push(key),
            Action::Encode(request) => self.encoding.push_back(request),
            Action::Send(request) => self.wires[request.broker.0 as usize].push_back(request),
            Action::Settle(settled) => self
                .pending
                .settle(settled.into_iter().map(|s| s.settlement)),
            Action::RefreshTopic(name) => self.refreshed.push(name),
            Action::Disconnect(_) | Action::ReportLoss(..) | Action::Publish(_) => {}
        }
        None
    }

    fn buffered(&mut self, key: PartitionKey, stopped: Option<Error>) -> Buffered {
        let (batches, open) = (Vec::from_iter(self.open.remove(&key)), None);
        Buffered {
            batches,
            open,
            stopped,
        }
    }

    /// Opens a batch, behind the one that was open.
    fn push(&mut self, key: PartitionKey) {
        let mut buffered = self.buffered(key, None);
        let result = self.pending.open(Some(key.partition), false).unwrap();
        let receipt = Receipt::new(Placed(result.clone(), 0));
        self.receipts.entry(key).or_default().push(receipt);
        let mut builder = BatchBuilder::new(Vec::new());
        builder.push(0, None, Some(b"value"), std::iter::empty());
        let ((body, summary), account) = (builder.finish(), BufferPool::new(1).open_account());
        let batch = Batch::new(result, body.into(), summary, Vec::new(), account, None);
        buffered.open = Some(OpenBatch {
            deadline: None,
            since: self.now,
            is_awaited: false,
            size: batch.size(),
        });
        self.open.insert(key, batch);
        self.give(Event::Buffered(key, NAMES[key.topic].into(), buffered));
    }

    fn finish_encoding(&mut self) {
        if let Some(mut request) = self.encoding.pop_front() {
            request.encode(&mut Encoder::new(Codec::None));
            self.give(Event::Encoded(request));
        }
    }

    fn append(&mut self, broker: usize, part: &Part) -> Result<i64, ErrorCode> {
        let leader = self.leaders[part.key.topic].get(part.key.partition as usize);
        let (log, base) = (
            self.logs.entry(part.key).or_default(),
            part.attempt.base.unwrap(),
        );
        let next = (log.last().filter(|last| last.epoch == base.epoch))
            .map_or(0, |last| last.sequence + 1);
        match log.iter().position(|known| *known == base) {
            _ if leader != Some(&(broker as i32)) => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            Some(offset) => Ok(offset as i64),
            None if base.sequence != next => Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER),
            None => {
                log.push(base);
                Ok(log.len() as i64 - 1)
            }
        }
    }

    /// The broker takes its oldest request, or refuses all of it with `error`.
    fn serve(&mut self, broker: usize, error: Option<ErrorCode>) -> Option<ProduceResponse> {
        let request = self.wires[broker].pop_front()?;
        let answer = |part: &Part| {
            let result = error.map_or_else(|| self.append(broker, part), Err);
            produce::ResponseTopic {
                name: part.topic.to_string(),
                partition_responses: vec![produce::ResponsePartition {
                    index: part.key.partition,
                    error_code: result.err().unwrap_or(ErrorCode::NONE),
                    base_offset: result.unwrap_or(-1),
                    ..Default::default()
                }],
                ..Default::default()
            }
        };
        Some(ProduceResponse {
            responses: request.parts.iter().map(answer).collect(),
            ..Default::default()
        })
    }

    fn answer(&mut self, broker: usize, error: Option<ErrorCode>) {
        if let Some(response) = self.serve(broker, error) {
            self.give(Event::Response(
                BrokerId(broker as i32),
                Ok(response),
                Uplink::default(),
            ));
        }
    }

    /// The broker takes its requests, and the connection ends before any is answered.
    fn cut(&mut self, broker: usize) {
        let id = BrokerId(broker as i32);
        self.give(Event::Disconnected(id));
        for _ in 0..self.wires[broker].len() {
            self.serve(broker, None);
            let (error, written) = (Error::new(ErrorKind::Network, "cut"), true);
            self.give(Event::Response(
                id,
                Err(RequestError { error, written }),
                Uplink::default(),
            ));
        }
    }

    fn wait(&mut self, seconds: u32) {
        for _ in 0..4 * seconds {
            self.now += SECOND / 4;
            self.give(Event::Tick(BTreeMap::new()));
        }
    }

    /// Runs a healthy cluster until every record is settled.
    fn heal(&mut self) {
        self.publish_metadata();
        for _ in 0..1000 {
            if self.pending.is_settled() {
                return;
            }
            self.finish_encoding();
            (0..2).for_each(|broker| self.answer(broker, None));
            self.now += SECOND / 10;
            self.give(Event::Tick(BTreeMap::new()));
        }
        panic!(
            "records are left: {:?}",
            self.sender.diagnosis(self.now).findings()
        );
    }

    /// The offset of each record of a partition, or its error's kind and outcome, once it is settled.
    fn results(&mut self, key: PartitionKey) -> Vec<Option<Result<i64, (ErrorKind, Outcome)>>> {
        let result = |receipt: &mut Receipt| {
            let offset = receipt.try_result()?.map(|stored| stored.offset().unwrap());
            Some(offset.map_err(|error| (error.kind(), error.outcome())))
        };
        self.receipts
            .entry(key)
            .or_default()
            .iter_mut()
            .map(result)
            .collect()
    }

    fn problems(&self) -> Vec<ProblemKind> {
        let mut kinds = Vec::from_iter(
            self.sender
                .diagnosis(self.now)
                .findings()
                .iter()
                .map(|f| f.kind),
        );
        kinds.dedup();
        kinds
    }

    fn transaction(&mut self, additions: u64, aborted: Option<Error>) {
        self.give(Event::Transaction(TxnStatus {
            first_sequence: BaseSequence::first(ProducerId(1), ProducerEpoch(0)),
            is_version_2: false,
            additions,
            aborted: aborted.map(|error| (error, self.now)),
            error: None,
        }));
    }
}

#[test]
fn answers_and_timers_go_on_while_a_request_is_being_compressed() {
    let mut world = World::new(|_| ());
    world.push(key(0, 0));
    world.finish_encoding();
    world.push(key(0, 1));
    world.answer(0, None);
    assert_eq!(world.results(key(0, 0)), [Some(Ok(0))]);
    world.wait(121);
    let expired = Err((ErrorKind::Timeout, Outcome::Unknown));
    assert_eq!(
        (world.results(key(0, 1)), world.encoding.len()),
        (vec![Some(expired)], 1)
    );
}

#[test]
fn an_error_refreshes_only_its_own_topic() {
    let mut world = World::new(|_| ());
    world.push(key(0, 0));
    world.push(key(1, 1));
    (0..2).for_each(|_| world.finish_encoding());
    world.answer(1, Some(ErrorCode::NOT_LEADER_OR_FOLLOWER));
    assert_eq!(world.refreshed, ["b".into()]);
}

#[test]
fn partitions_without_records_are_not_watched() {
    let mut world = World::new(|_| ());
    (0..2).for_each(|partition| world.push(key(0, partition)));
    world.heal();
    world.wait(1);
    assert!(!world.sender.is_busy());
    assert!(world.sender.poll_action(world.now).is_none());
    assert_eq!(world.sender.next_timeout(), None);
}

#[test]
fn a_late_broker_is_named_and_a_pause_of_this_process_is_not_held_against_it() {
    let mut world = World::new(|_| ());
    world.push(key(0, 0));
    world.finish_encoding();
    world.now += 600 * SECOND;
    world.give(Event::Paused(600 * SECOND));
    world.wait(1);
    assert_eq!(
        (world.problems(), world.results(key(0, 0))),
        (vec![], vec![None])
    );
    world.wait(4);
    assert_eq!(world.problems(), [ProblemKind::SlowAcknowledgements]);
    let message = world.sender.diagnosis(world.now).findings()[0]
        .cause
        .to_string();
    assert!(
        message.contains("may be why") && !message.contains("disk"),
        "{message}"
    );
}

#[test]
fn a_transaction_writes_only_to_the_partitions_that_it_has_been_given_since_they_were_empty() {
    let mut world = World::new(|settings| settings.transactional_id = Some("x".into()));
    world.transaction(0, None);
    world.push(key(0, 0));
    world.transaction(1, None);
    assert_eq!((world.asked_to_add.len(), world.encoding.len()), (2, 0));
    world.give(Event::Admitted(key(0, 0)));
    world.heal();

    world.push(key(0, 0));
    assert_eq!((world.asked_to_add.len(), world.encoding.len()), (3, 0));
    world.transaction(1, Some(Error::new(ErrorKind::Closed, "aborted")));
    let aborted = Err((ErrorKind::Closed, Outcome::NotStored));
    assert_eq!(world.results(key(0, 0)), [Some(Ok(0)), Some(aborted)]);
}

#[test]
fn an_answer_from_a_leader_that_has_just_been_replaced_is_waited_for() {
    let mut world = World::new(|_| ());
    world.push(key(0, 0));
    world.finish_encoding();
    let response = world.serve(0, None).unwrap();
    world.leaders[0][0] = 1;
    world.publish_metadata();
    world.wait(1);
    world.give(Event::Response(
        BrokerId(0),
        Ok(response),
        Uplink::default(),
    ));
    assert_eq!(
        (world.results(key(0, 0)), world.encoding.len()),
        (vec![Some(Ok(0))], 0)
    );
}

#[test]
fn a_partition_that_is_about_to_go_to_its_new_leader_is_no_problem() {
    let mut world = World::new(|_| ());
    world.push(key(0, 0));
    world.finish_encoding();
    world.wait(4);
    world.leaders[0][0] = 1;
    world.publish_metadata();
    // The driver asks for the findings before it carries out what a tick has made due.
    world.sender.handle(Event::Tick(BTreeMap::new()), world.now);
    let findings = world.sender.diagnosis(world.now).findings();
    assert!(
        findings
            .iter()
            .all(|it| it.kind != ProblemKind::NotAdvancing)
    );
    world.wait(1);
    assert_eq!(world.encoding.len(), 1);
}

#[test]
fn a_new_leader_is_called_unreachable_only_once_it_has_had_time_to_answer() {
    let mut world = World::new(|_| ());
    world.can_connect = false;
    world.push(key(0, 0));
    world.wait(10);
    world.leaders[0][0] = 1;
    world.publish_metadata();
    assert_eq!(world.problems(), []);
    world.wait(1);
    assert_eq!(world.problems(), [ProblemKind::BrokerUnreachable]);
}

#[test]
fn a_batch_that_is_stored_after_it_has_expired_ends_its_partitions_run_of_failures() {
    let mut world = World::new(|_| ());
    let failures = |world: &World| world.sender.router.partition(key(0, 0)).queue().failures();
    let answer = |response| Event::Response(BrokerId(0), Ok(response), Uplink::default());
    world.push(key(0, 0));
    for _ in 0..4 {
        world.finish_encoding();
        let refusal = world.serve(0, Some(ErrorCode::NOT_ENOUGH_REPLICAS));
        world.give(answer(refusal.unwrap()));
        world.wait(5);
    }
    world.finish_encoding();
    let late = world.serve(0, None).unwrap();
    world.wait(120);
    assert!(matches!(world.results(key(0, 0))[..], [Some(Err(_))]));
    assert_eq!(failures(&world), 4);
    world.give(answer(late));
    assert_eq!(failures(&world), 0);
}

#[test]
fn a_record_is_failed_for_a_missing_topic_only_on_metadata_that_is_newer_than_it() {
    let mut world = World::new(|_| ());
    world.push(key(0, 0));
    world.heal();
    world.leaders[0].clear();
    world.publish_metadata();
    world.wait(30);
    world.push(key(0, 0));
    world.wait(1);
    world.publish_refresh_of(&["b"]);
    world.wait(1);
    assert_eq!(
        (world.results(key(0, 0))[1], &*world.refreshed[0]),
        (None, "a")
    );
    world.leaders[0].push(0);
    world.heal();
    assert_eq!(world.results(key(0, 0))[1], Some(Ok(1)));
}

#[test]
fn a_stuck_partition_that_wants_memory_does_not_end_the_linger_of_others() {
    let mut world = World::new(|settings| settings.linger = 60 * SECOND);
    (0..2).for_each(|_| world.push(key(0, 0)));
    world.push(key(0, 1));
    world.give(Event::OutOfMemory(key(0, 0)));
    assert!(world.open.contains_key(&key(0, 1)));
    world.give(Event::OutOfMemory(key(0, 1)));
    assert!(!world.open.contains_key(&key(0, 1)));
}

#[test]
fn a_broker_is_no_longer_dialled_once_its_records_have_expired() {
    let mut world = World::new(|_| ());
    world.can_connect = false;
    world.push(key(0, 0));
    world.wait(122);
    let broker = Broker::advertised(BrokerId(0), "localhost", 9092, None).unwrap();
    let failed = Err(Error::new(ErrorKind::Network, "refused"));
    let event = Event::Connected(broker, failed, Uplink::default());
    world.sender.handle(event, world.now);
    assert!(world.sender.poll_action(world.now).is_none());
    assert_eq!(world.sender.next_timeout(), None);
}

#[test]
fn partitions_whose_leader_changes_all_move_to_its_queue() {
    let mut world = World::new(|_| ());
    (world.can_connect, world.leaders[0]) = (false, vec![0; 1000]);
    world.publish_metadata();
    (0..1000).for_each(|partition| world.push(key(0, partition)));
    world.leaders[0][1..].fill(1);
    world.publish_metadata();
    let queues = world.sender.router.brokers().values();
    assert_eq!(Vec::from_iter(queues.map(|it| it.ready().len())), [1, 999]);
}

#[derive(Clone, Debug)]
enum Step {
    Push(PartitionKey),
    FinishEncoding,
    Answer(usize, Option<ErrorCode>),
    Cut(usize),
    MoveLeader(PartitionKey),
    PublishMetadata,
    Wait,
    Pause,
}

fn steps(errors: &'static [ErrorCode]) -> impl Strategy<Value = Vec<Step>> {
    let keys = || (0..2usize, 0..2).prop_map(|(topic, partition)| key(topic, partition));
    let step = prop_oneof![
        6 => keys().prop_map(Step::Push),
        6 => Just(Step::FinishEncoding),
        6 => (0..2usize).prop_map(|broker| Step::Answer(broker, None)),
        1 => (0..2usize, prop::sample::select(errors)).prop_map(|(b, code)| Step::Answer(b, Some(code))),
        1 => (0..2usize).prop_map(Step::Cut),
        1 => keys().prop_map(Step::MoveLeader),
        2 => Just(Step::PublishMetadata),
        2 => Just(Step::Wait),
        1 => Just(Step::Pause),
    ];
    prop::collection::vec(step, 0..150)
}

fn run(world: &mut World, steps: Vec<Step>) {
    for step in steps {
        match step {
            Step::Push(key) => {
                // A stopped partition takes no records.
                let is_stopped = world.results(key).iter().flatten().any(Result::is_err);
                if !is_stopped {
                    world.push(key);
                }
            }
            Step::FinishEncoding => world.finish_encoding(),
            Step::Answer(broker, error) => world.answer(broker, error),
            Step::Cut(broker) => world.cut(broker),
            Step::MoveLeader(key) => world.leaders[key.topic][key.partition as usize] ^= 1,
            Step::PublishMetadata => world.publish_metadata(),
            Step::Wait => world.wait(1),
            Step::Pause => {
                world.now += 200 * SECOND;
                world.give(Event::Paused(200 * SECOND));
            }
        }
        assert!(world.encoding.len() <= 2);
    }
    world.heal();
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn passing_faults_leave_one_copy_of_everything_in_order(
        linger in prop::sample::select(&[0, 2][..]),
        steps in steps(&[ErrorCode::NOT_ENOUGH_REPLICAS]),
    ) {
        let mut world = World::new(|settings| settings.linger = linger * SECOND);
        run(&mut world, steps);
        for key in Vec::from_iter(world.receipts.keys().copied()) {
            let stored = Vec::from_iter((0..world.logs[&key].len() as i64).map(|at| Some(Ok(at))));
            prop_assert_eq!(world.results(key), stored);
        }
    }

    #[test]
    fn in_gapless_mode_nothing_is_stored_behind_a_record_that_was_not(
        steps in steps(&[ErrorCode::NOT_ENOUGH_REPLICAS, ErrorCode::INVALID_RECORD]),
    ) {
        let mut world = World::new(|settings| settings.gapless = true);
        run(&mut world, steps);
        for key in Vec::from_iter(world.receipts.keys().copied()) {
            let (results, stored) = (world.results(key), world.logs.get(&key).map_or(0, Vec::len));
            for (number, result) in results.into_iter().enumerate() {
                match result.unwrap() {
                    Ok(offset) => prop_assert_eq!(offset, number as i64),
                    Err((_, outcome)) => prop_assert!(outcome == Outcome::Unknown || number >= stored),
                }
            }
        }
    }
}

#[test]
fn a_refusal_that_comes_after_its_batch_has_expired_is_not_blamed_on_the_codec() {
    let mut world = World::new(|settings| {
        (settings.codec, settings.timeouts.delivery) = (Codec::Lz4, 10 * SECOND);
    });
    world.push(key(0, 0));
    world.finish_encoding();
    world.wait(29);
    assert!(world.pending.is_settled());
    world.answer(0, Some(ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT));
    world.push(key(0, 0));
    assert_eq!(world.encoding[0].parts[0].attempt.base, None);
}

#[test]
fn the_answer_to_one_compressed_batch_decides_whether_to_warn_of_an_old_format() {
    let refusal = ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT;
    for (second_answer, is_old) in [(ErrorCode::NONE, true), (refusal, false)] {
        let mut world = World::new(|settings| settings.codec = Codec::Lz4);
        world.push(key(0, 0));
        for answer in [refusal, second_answer] {
            world.wait(1);
            world.finish_encoding();
            world.answer(0, Some(answer));
        }
        assert!(world.pending.is_settled());
        assert_eq!(world.sender.producer_id.has_warned(), is_old);
    }
}
