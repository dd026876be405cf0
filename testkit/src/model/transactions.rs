//! The transaction coordinator: who holds each transactional id, and what its transaction covers.
//!
//! Markers are written at once, so no transaction is ever between its decision and its end.

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka_protocol::{BrokerId, ErrorCode, ProducerEpoch, ProducerId};
use tokio::time::Instant;

use super::group::{OFFSETS_PARTITIONS, offsets_partition};
use super::{Batch, Model};
use crate::Quirk;

pub(crate) const STATE_TOPIC: &str = "__transaction_state";

/// A producer id and one of its epochs.
pub(crate) type Holder = (ProducerId, ProducerEpoch);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Empty,
    Open(Instant),
    Ended { commit: bool },
}

pub(crate) struct Transaction {
    holder: Holder,
    /// Who asked for the present epoch, and may ask again if the reply was lost.
    previous: Option<Holder>,
    timeout: Duration,
    is_version_2: bool,
    state: State,
    pub(crate) partitions: BTreeSet<(String, i32)>,
    pub(crate) groups: BTreeSet<String>,
}

impl Model {
    /// Its topic is created on first use, as in Kafka.
    pub(crate) fn transaction_coordinator(&mut self, id: &str) -> Option<BrokerId> {
        if !self.topics.contains_key(STATE_TOPIC) {
            self.add_partitions(STATE_TOPIC, OFFSETS_PARTITIONS, self.replicas);
        }
        self.partition(STATE_TOPIC, offsets_partition(id))
            .ok()?
            .leader
    }

    pub(crate) fn check_transaction_coordinator(
        &mut self,
        broker: BrokerId,
        id: &str,
    ) -> Result<(), ErrorCode> {
        match self.transaction_coordinator(id) == Some(broker) {
            true => Ok(()),
            false => Err(ErrorCode::NOT_COORDINATOR),
        }
    }

    /// Gives out the next epoch. Like Kafka, it aborts an open transaction before it looks at the
    /// epoch that the caller claims.
    pub(crate) fn init_transactions(
        &mut self,
        id: &str,
        claimed: Option<Holder>,
        timeout: Duration,
    ) -> Result<Holder, ErrorCode> {
        let fresh = ProducerId(self.fresh_id().into());
        let Some(known) = self.transactions.get_mut(id) else {
            let transaction = Transaction {
                holder: (fresh, ProducerEpoch(0)),
                previous: None,
                timeout,
                is_version_2: false,
                state: State::Empty,
                partitions: BTreeSet::new(),
                groups: BTreeSet::new(),
            };
            self.transactions.insert(id.to_owned(), transaction);
            return Ok((fresh, ProducerEpoch(0)));
        };
        if let State::Open(_) = known.state {
            if !self.quirks.contains(&Quirk::AbortUsesNoEpoch) {
                self.decide(id, false, true, None);
                return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
            }
            if claimed.is_none_or(|claimed| claimed == known.holder) {
                self.decide(id, false, false, None);
                return self.init_transactions(id, claimed, timeout);
            }
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        if claimed.is_none_or(|claimed| claimed == known.holder) {
            (known.holder, known.previous) = (successor(known.holder, fresh), claimed);
        } else if claimed != known.previous {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        (known.state, known.timeout) = (State::Empty, timeout);
        Ok(known.holder)
    }

    /// The transaction of `holder`, as it is.
    pub(crate) fn transaction(
        &mut self,
        id: &str,
        holder: Holder,
    ) -> Result<&mut Transaction, ErrorCode> {
        match self.transactions.get_mut(id) {
            Some(known) if known.holder == holder => Ok(known),
            Some(known) if known.holder.0 == holder.0 => Err(ErrorCode::PRODUCER_FENCED),
            _ => Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING),
        }
    }

    /// The transaction of `holder`, which begins now unless it is open.
    pub(crate) fn open_transaction(
        &mut self,
        id: &str,
        holder: Holder,
        is_version_2: bool,
    ) -> Result<&mut Transaction, ErrorCode> {
        let now = self.now;
        let known = self.transaction(id, holder)?;
        if !matches!(known.state, State::Open(_)) {
            (known.state, known.is_version_2) = (State::Open(now), is_version_2);
        }
        Ok(known)
    }

    /// Returns who holds the id afterwards.
    pub(crate) fn end_transaction(
        &mut self,
        id: &str,
        holder: Holder,
        commit: bool,
        is_version_2: bool,
    ) -> Result<Holder, ErrorCode> {
        if let Some(known) = self.transactions.get(id)
            && is_version_2
            && known.previous == Some(holder)
            && let State::Ended { commit: was } = known.state
        {
            return (was == commit)
                .then_some(known.holder)
                .ok_or(ErrorCode::INVALID_TXN_STATE);
        }
        if let Some(known) = self.transactions.get(id)
            && is_version_2
            && self.quirks.contains(&Quirk::PredecessorLooksLikeRetry)
            && (known.state, known.holder) == (State::Empty, successor(holder, holder.0))
        {
            return (!commit)
                .then_some(known.holder)
                .ok_or(ErrorCode::INVALID_TXN_STATE);
        }
        match self.transaction(id, holder)?.state {
            State::Open(_) => {}
            _ if is_version_2 && !commit => {}
            state if !is_version_2 && state == (State::Ended { commit }) => return Ok(holder),
            _ => return Err(ErrorCode::INVALID_TXN_STATE),
        }
        self.decide(id, commit, is_version_2, Some(holder));
        Ok(self
            .transactions
            .get(id)
            .map_or(holder, |known| known.holder))
    }

    pub(super) fn expire_transactions(&mut self) {
        let overdue = self.transactions.iter().filter(|(_, known)| {
            matches!(known.state, State::Open(since) if self.now > since + known.timeout)
        });
        let overdue: Vec<_> = overdue
            .map(|(id, known)| (id.clone(), known.is_version_2.then_some(known.holder)))
            .collect();
        for (id, previous) in overdue {
            self.decide(&id, false, true, previous);
        }
    }

    /// Ends a transaction and writes its markers, in the next epoch if `bump` is set.
    fn decide(&mut self, id: &str, commit: bool, bump: bool, previous: Option<Holder>) {
        let fresh = ProducerId(self.fresh_id().into());
        let Some(known) = self.transactions.get_mut(id) else {
            return;
        };
        let (producer, mut epoch) = known.holder;
        if bump {
            epoch.0 += 1;
            (known.holder, known.previous) = (successor(known.holder, fresh), previous);
        }
        known.state = State::Ended { commit };
        let (partitions, groups) = (
            std::mem::take(&mut known.partitions),
            std::mem::take(&mut known.groups),
        );
        for (topic, index) in partitions {
            if let Ok(partition) = self.find_partition(&topic, index) {
                partition.append(Vec::from_iter(Batch::marker((producer, epoch), commit)));
            }
        }
        for name in groups {
            let group = self.groups.entry(name.clone()).or_default();
            group.epochs.insert(producer, epoch);
            let offsets = group.pending.remove(&producer).filter(|_| commit);
            for ((topic, index), offset) in offsets.into_iter().flatten() {
                self.commit(&name, &topic, index, offset);
            }
        }
    }
}

/// The last epoch is kept for markers.
fn successor((id, epoch): Holder, fresh: ProducerId) -> Holder {
    match epoch.0 + 1 {
        i16::MAX => (fresh, ProducerEpoch(0)),
        next => (id, ProducerEpoch(next)),
    }
}
