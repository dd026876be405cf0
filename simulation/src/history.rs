//! What the workload did and what it was told, in the order in which that happened.
//!
//! An action is written down before it is taken, and an answer after it has come. So whatever the
//! cluster shows must have its cause earlier in the history.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka_client::internal::lock;
use steady_kafka_client::{Error, ErrorKind, Problem, ProblemKind};
use tokio::time::Instant;

use crate::service::ServiceEvent;
use crate::share::ShareEvent;

/// Names a record or a transaction. Ids are given out in ascending order, and never twice.
pub type Id = u64;

/// The topics of the workload, which must exist and hold only records that the history has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// Written without transactions. It alone may be truncated.
    Plain,
    /// Written with and without transactions, and read by the pipes.
    Mixed,
    /// The pipes' output.
    Copies,
    /// The services' first retry topic, which another group uses too.
    Retry1,
    /// Their second.
    Retry2,
    /// Their dead letters.
    Dead,
}

impl Topic {
    /// Every topic but those that services forward to.
    pub const ALL: [Self; 3] = [Self::Plain, Self::Mixed, Self::Copies];
    /// The retry topics, in their order.
    pub const RETRIES: [Self; 2] = [Self::Retry1, Self::Retry2];
    /// The topics that services forward to. They must exist if services limit their attempts.
    pub const FORWARDING: [Self; 3] = [Self::Retry1, Self::Retry2, Self::Dead];

    /// Its name in the cluster.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Mixed => "mixed",
            Self::Copies => "copies",
            Self::Retry1 => "retry-1",
            Self::Retry2 => "retry-2",
            Self::Dead => "dead",
        }
    }

    /// The topic of that name.
    pub fn named(name: &str) -> Option<Self> {
        let mut all = Self::ALL.into_iter().chain(Self::FORWARDING);
        all.find(|topic| topic.name() == name)
    }
}

/// The consumer groups of the workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    /// The members, who acknowledge records.
    Members,
    /// The pipes, who commit in transactions.
    Pipes,
    /// The services, whose runners have batches, retry topics or state.
    Services,
}

impl Group {
    /// Every group.
    pub const ALL: [Self; 3] = [Self::Members, Self::Pipes, Self::Services];

    /// Its id in the cluster.
    pub fn name(self) -> &'static str {
        match self {
            Self::Members => "members",
            Self::Pipes => "pipes",
            Self::Services => "services",
        }
    }

    /// The group of that id.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|group| group.name() == name)
    }

    /// What it subscribes to.
    pub fn topics(self) -> &'static [Topic] {
        match self {
            Self::Members | Self::Services => &[Topic::Plain, Topic::Mixed],
            Self::Pipes => &[Topic::Mixed],
        }
    }
}

/// A topic, and the number of one of its partitions.
pub type Partition = (Topic, i32);

/// A partition, and an offset in it.
pub type Place = (Partition, i64);

/// What an actor does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Sends records.
    Producer,
    /// Sends records in transactions.
    Transactor,
    /// Reads as one of [`Group::Members`].
    Member,
    /// Copies as one of [`Group::Pipes`].
    Pipe,
    /// Reads as one of [`Group::Services`].
    Service,
    /// Reads as a member of the [share group](crate::share).
    ShareMember,
    /// Disturbs the cluster.
    Nemesis,
}

/// One process, from its start to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Actor {
    /// What it does.
    pub role: Role,
    /// Its number within its role, which its successors keep.
    pub index: usize,
    /// How many predecessors it has had.
    pub life: u32,
}

impl Role {
    /// The consumer group in which it reads.
    pub fn group(self) -> Option<Group> {
        match self {
            Self::Member => Some(Group::Members),
            Self::Pipe => Some(Group::Pipes),
            Self::Service => Some(Group::Services),
            Self::Producer | Self::Transactor | Self::ShareMember | Self::Nemesis => None,
        }
    }
}

impl Actor {
    /// Whoever disturbs the cluster.
    pub const NEMESIS: Self = Self {
        role: Role::Nemesis,
        index: 0,
        life: 0,
    };
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}-{}.{}", self.role, self.index, self.life)
    }
}

/// What a producer said of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It is in this partition, and at this offset if the broker gave one.
    Stored(i32, Option<i64>),
    /// It is not in the log and never will be.
    NotStored,
    /// It may be in the log.
    Unknown,
}

/// The end of a [`Cause`] that lasts for the rest of the run.
pub const FOR_EVER: Duration = Duration::MAX;

/// What is really wrong, as known by whoever disturbs the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Any broker, link or request may fail, or has failed so lately that a client may still say so.
    Storm,
    /// Clients have quotas under which all their work can be done.
    Quota,
    /// The same, on a cluster in which some brokers throttle by delaying their replies.
    QuotaOfOldBrokers,
    /// The next batch of this partition never fits the members' quota.
    ShutOut(Partition),
    /// This broker acknowledges writes late.
    SlowAcks(i32),
    /// The members fail on this record every time.
    Poison(Place),
    /// This partition has no leader.
    NoLeader(Partition),
    /// This group has no coordinator.
    NoCoordinator(Group),
}

/// A problem that a process has listed in its health, and the place that it names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// Its class.
    pub kind: ProblemKind,
    /// The broker that it names.
    pub broker: Option<i32>,
    /// The topic that it names, if that is one of the workload's.
    pub topic: Option<Topic>,
    /// The partition of that topic.
    pub partition: Option<i32>,
    /// Its message.
    pub text: String,
}

impl From<&Problem> for Report {
    fn from(problem: &Problem) -> Self {
        let cause = problem.cause();
        let topic = cause.topic().and_then(Topic::named);
        Self {
            kind: problem.kind(),
            broker: cause.broker(),
            topic,
            partition: topic.and(cause.partition()),
            text: problem.to_string(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind.as_str(), self.text)
    }
}

/// One step of a history.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Event {
    /// The actor starts, or a part of it does with these settings.
    Started(String),
    /// The actor ends without waiting for its answers.
    Vanished,
    /// This producer has promised that its retries make no duplicates.
    Idempotent,
    /// A record is about to be given to a producer.
    Sending {
        id: Id,
        topic: Topic,
        transaction: Option<Id>,
    },
    /// The answer for a record.
    Settled(Id, Answer),
    /// A call was cancelled, which promises that its record was not taken.
    Withdrawn(Id),
    /// This output of a pipe stands for the input at that place.
    Copying(Id, Place),
    /// A transaction is about to be committed. Without this it must not take effect.
    Committing(Id),
    /// The definite answer for a transaction.
    Decided { transaction: Id, committed: bool },
    /// A record was handed to a member or pipe, with no id if its value is not intact. `in_turn`
    /// is the promise that all before it in its partition are finished.
    Delivered {
        place: Place,
        id: Option<Id>,
        in_turn: bool,
    },
    /// A member is about to acknowledge a record.
    Finished(Place, Option<Id>),
    /// A step of a service.
    Service(ServiceEvent),
    /// A step of a member of the share group.
    Share(ShareEvent),
    /// A group's work in a partition begins at this offset instead of 0. With `None`, it begins
    /// wherever the group first reads or commits.
    Begins(Group, Partition, Option<i64>),
    /// All below this place is behind the group for good: another client has committed it, or the
    /// group had long done so.
    Passed(Group, Place),
    /// This offset was committed by somebody else while another client owned its partition.
    Overwritten(Place),
    /// The actor holds more bytes than ever before, of this budget.
    Holding { bytes: usize, allowed: usize },
    /// The faults have stopped, and a producer begins to send to this partition until it succeeds.
    Probing(Partition),
    /// It has succeeded.
    Probed(Partition),
    /// A writer has had a record stored in every partition, or a transaction committed, since the
    /// faults stopped.
    Recovered,
    /// A call returned an error.
    Failed {
        kind: ErrorKind,
        is_fatal: bool,
        text: String,
    },
    /// An error names this broker for a timeout, a stall or a failure of the network.
    Blamed(i32, String),
    /// What the actor said to be wrong at this moment.
    Reported(Report),
    /// What the actor said to be wrong when the run ended.
    Problem(Report),
    /// What is really wrong during this time.
    Cause(Cause, Range<Duration>),
    /// An unclean election took these records out of the log.
    Truncated(Vec<(Place, Id)>),
    /// A fault, by its kind and in detail.
    Fault(&'static str, String),
    /// A line of the client's log.
    Log(String),
}

impl Event {
    pub(crate) fn failed(error: &Error) -> Self {
        Self::Failed {
            kind: error.kind(),
            is_fatal: error.is_fatal(),
            text: error.to_string(),
        }
    }
}

/// An event, with its time and whose it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Counted from the start of the history.
    pub at: Duration,
    /// Who did it, or was told it.
    pub actor: Actor,
    /// What happened.
    pub event: Event,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = self.at.as_secs_f64();
        match &self.event {
            Event::Log(line) => write!(f, "{at:8.3} {line}"),
            event => write!(f, "{at:8.3} {} {event:?}", self.actor),
        }
    }
}

/// A history that is being written. Clones write to the same one.
#[derive(Clone, Debug)]
pub struct History(Arc<Mutex<Written>>);

#[derive(Debug)]
struct Written {
    started: Instant,
    entries: Vec<Entry>,
    last_id: Id,
}

impl History {
    /// An empty history, whose time begins now.
    pub fn start() -> Self {
        Self(Arc::new(Mutex::new(Written {
            started: Instant::now(),
            entries: Vec::new(),
            last_id: 0,
        })))
    }

    /// The time since its start.
    pub fn now(&self) -> Duration {
        lock(&self.0).started.elapsed()
    }

    /// Adds an event.
    pub fn record(&self, actor: Actor, event: Event) {
        let mut written = lock(&self.0);
        let at = written.started.elapsed();
        written.entries.push(Entry { at, actor, event });
        // A paused clock never moves while a task spins, so no deadline would end the run.
        let long_ago = written.entries.iter().rev().nth(100_000);
        assert!(
            long_ago.is_none_or(|entry| entry.at < at),
            "{actor:?} spins while no time passes"
        );
    }

    /// Writes down a cause that begins now and never ends.
    pub fn begin_lasting(&self, cause: Cause) {
        self.record(Actor::NEMESIS, Event::Cause(cause, self.now()..FOR_EVER));
    }

    /// Looks at the entries so far. Nobody can add one meanwhile.
    pub fn read<T>(&self, look: impl FnOnce(&[Entry]) -> T) -> T {
        look(&lock(&self.0).entries)
    }

    /// Takes out the entries so far.
    pub fn take(&self) -> Vec<Entry> {
        std::mem::take(&mut lock(&self.0).entries)
    }

    /// Adds entries of the past, each in its place.
    pub(crate) fn interleave(&self, entries: impl Iterator<Item = Entry>) {
        let mut written = lock(&self.0);
        written.entries.extend(entries);
        written.entries.sort_by_key(|entry| entry.at);
    }

    pub(crate) fn fresh_id(&self) -> Id {
        let mut written = lock(&self.0);
        written.last_id += 1;
        written.last_id
    }
}
