//! What a [`LagMonitor`](super::LagMonitor) reports.

use std::fmt;
use std::time::Duration;

use crate::TopicPartition;
use crate::admin::facts::facts;
use crate::admin::{GroupInfo, MemberInfo};
use crate::error::Error;

/// A group that keeps up lags by what came in since its last commit. Its two rates then differ only
/// by chance, and would give any time to catch up.
const USUAL_LAG_SECONDS: f64 = 10.0;

/// What a group is doing in a partition. A graver state is greater, and a group has the gravest
/// state of its partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum LagState {
    /// No record is unread. Transaction markers and aborted records may still leave a lag.
    CaughtUp,
    /// It has a lag, and it is too early to say whether it moves.
    Behind,
    /// It has a lag, and its offset has moved lately.
    Moving,
    /// It has no offset, so a member starts where its own settings say.
    NoOffset,
    /// The brokers have not told.
    Unknown,
    /// It has a lag and members, and none of them is assigned the partition.
    Unowned,
    /// It has a lag, and the partition is between two owners.
    Rebalancing,
    /// Nothing is left to read, but its offset is before the start: what it had not read is deleted.
    Expired,
    /// Its offset is past the end, as after a truncation or in a recreated topic.
    PastEnd,
    /// It has a lag and no members, and nobody else has committed lately.
    NoMembers,
    /// It has read up to a transaction that stays open, where readers of committed records wait.
    OpenTransaction,
    /// The partition has an owner and a record to read, and its offset does not move.
    Stuck,
}

/// Its name in lower case with hyphens, such as `caught-up`, which is stable.
impl fmt::Display for LagState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::CaughtUp => "caught-up",
            Self::Behind => "behind",
            Self::Moving => "moving",
            Self::NoOffset => "no-offset",
            Self::Unknown => "unknown",
            Self::Unowned => "unowned",
            Self::Rebalancing => "rebalancing",
            Self::Expired => "expired",
            Self::PastEnd => "past-end",
            Self::NoMembers => "no-members",
            Self::OpenTransaction => "transaction",
            Self::Stuck => "stuck",
        })
    }
}

facts! {
    /// The figures that a group and each of its partitions have in common.
    struct LagProgress {
        /// What the group is doing.
        state: LagState,
        /// The offsets between the group's and the end. Compaction and transaction markers make
        /// that more than the records.
        lag: Option<i64>,
        /// The offsets written each second, over about the last half minute. It takes two looks.
        rate_in: Option<f64>,
        /// The offsets committed each second, likewise.
        rate_out: Option<f64>,
        /// The age of the oldest unread record, by its timestamp and this machine's clock. It takes
        /// Kafka 0.10 and the right to Read the topic.
        oldest_unread: Option<Duration>,
        /// When the lag will be gone at these rates, if it shrinks and is more than 10 s have brought in.
        time_to_catch_up: Option<Duration>,
        /// The age of these figures, if a broker has failed to renew them or is late with it.
        stale_for: Option<Duration>,
    }

    /// A group's offset and lag in one partition.
    struct PartitionLag {
        /// The partition.
        partition: TopicPartition => &TopicPartition,
        /// The next offset that the group will read, if it has stored one.
        offset: Option<i64>,
        /// The first offset that the partition keeps, if the end is known.
        start: Option<i64>,
        /// The end of the partition, once its leader has told.
        end: Option<i64>,
        /// The ids of the members that read it: one at most, except in a share group.
        owners: Vec<String> => &[String],
        /// Its lag, rates and state.
        progress: LagProgress => &LagProgress,
        /// For how long the offset has been seen to stand still with something to read.
        stalled_for: Option<Duration>,
        /// The transaction of [`LagState::OpenTransaction`].
        transaction: Option<OpenTransaction> => Option<&OpenTransaction>,
        /// Why the end is not known, or the latest attempt to renew it has failed.
        error: Option<Error> => Option<&Error>,
    }

    /// A transaction that holds readers up.
    struct OpenTransaction {
        /// Where it begins: the partition's last stable offset.
        offset: i64,
        /// Its producer. It takes the right to Read the topic.
        producer_id: Option<i64>,
        /// That producer's transactional id. It takes Kafka 3.0, and the right to Describe the id.
        transactional_id: Option<String> => Option<&str>,
    }

    /// A group's lag, in all and in each partition.
    struct GroupLag {
        /// The group's id.
        id: String => &str,
        /// Its state and members, if its coordinator has told. Before Kafka 0.10.1 that does not
        /// know a group without members.
        info: Option<GroupInfo> => Option<&GroupInfo>,
        /// The sum of its partitions.
        progress: LagProgress => &LagProgress,
        /// Its lag at each of the last 120 intervals, oldest first. It is `None` where it was stale.
        history: Vec<Option<i64>> => &[Option<i64>],
        /// Every partition of the topics in which it has an offset or an owner, sorted.
        partitions: Vec<PartitionLag> => &[PartitionLag],
        /// Why the latest attempt to read its members and offsets has failed.
        error: Option<Error> => Option<&Error>,
    }
}

impl LagProgress {
    pub(super) const UNKNOWN: Self = Self {
        state: LagState::Unknown,
        lag: None,
        rate_in: None,
        rate_out: None,
        oldest_unread: None,
        time_to_catch_up: None,
        stale_for: None,
    };

    /// Works out the time to catch up from the other figures.
    pub(super) fn with_estimate(mut self) -> Self {
        let gain = self.rate_out.zip(self.rate_in).map(|(out, of)| out - of);
        let usual_lag = self.rate_in.unwrap_or(0.0) * USUAL_LAG_SECONDS;
        self.time_to_catch_up = match (self.state, self.lag.zip(gain)) {
            (LagState::CaughtUp, _) => Some(Duration::ZERO),
            (LagState::Stuck | LagState::OpenTransaction, _) | (_, None) => None,
            (_, Some((lag, gain))) => Duration::try_from_secs_f64(lag as f64 / gain)
                .ok()
                .filter(|_| gain > 0.0 && lag as f64 > usual_lag),
        };
        self
    }
}

impl PartitionLag {
    /// The offsets between the group's and the end, as in [`LagProgress::lag`].
    pub fn lag(&self) -> Option<i64> {
        self.progress.lag
    }
}

impl GroupLag {
    /// Its members, by id.
    pub fn members(&self) -> &[MemberInfo] {
        self.info.as_ref().map_or(&[], |info| &info.members)
    }

    /// The members that read one of its partitions.
    pub fn owners<'a>(&'a self, of: &'a PartitionLag) -> impl Iterator<Item = &'a MemberInfo> {
        let members = self.members();
        let find = |id: &String| members.get(members.binary_search_by(|it| it.id.cmp(id)).ok()?);
        of.owners.iter().filter_map(find)
    }
}
