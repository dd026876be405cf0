//! The share sessions of one member, one for each broker.
//!
//! A session exists for as long as its broker leads an assigned partition, or has anything of this
//! member's left to acknowledge or close.

use std::collections::BTreeMap;

use steady_kafka_client::Error;
use steady_kafka_protocol::BrokerId;
use steady_kafka_protocol::messages::ShareFetchRequest;
use tokio::time::Instant;

use super::acquired::{AcquiredRecords, DeliveryId};
use super::delivery_limit::DeliveryLimit;
use super::losses::Losses;
use super::memory::FetchAllowance;
use super::record::LockPolicy;
use super::routing::Route;
use super::session::{SessionRequest, ShareSession};
use super::transactions::TransactionCheck;
use crate::TopicPartition;
use crate::message::Message;

/// A record for the application, and the broker that it came from.
pub(super) type Taken = (Message, BrokerId, DeliveryId);

pub(super) struct ShareSessions {
    by_broker: BTreeMap<BrokerId, ShareSession>,
    /// What a new session starts with.
    policy: LockPolicy,
    /// Each new session gets a copy.
    transactions: TransactionCheck,
    /// The broker that was last allowed a fetch. The next turn goes to the one after it.
    last_fetched: BrokerId,
    rng: fastrand::Rng,
}

impl ShareSessions {
    pub fn new(policy: LockPolicy, transactions: TransactionCheck, seed: u64) -> Self {
        Self {
            by_broker: BTreeMap::new(),
            policy,
            transactions,
            last_fetched: BrokerId::NONE,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &ShareSession> {
        self.by_broker.values()
    }

    pub fn get_mut(&mut self, broker: BrokerId) -> Option<&mut ShareSession> {
        self.by_broker.get_mut(&broker)
    }

    pub fn records(&self) -> impl Iterator<Item = &AcquiredRecords> {
        self.iter().map(ShareSession::records)
    }

    pub fn records_mut(&mut self) -> impl Iterator<Item = (BrokerId, &mut AcquiredRecords)> {
        (self.by_broker.iter_mut()).map(|(&broker, session)| (broker, session.records_mut()))
    }

    pub fn for_each(&mut self, change: impl FnMut(&mut AcquiredRecords)) {
        self.records_mut()
            .map(|(_, records)| records)
            .for_each(change);
    }

    /// How many unsettled records have been released at least once.
    pub fn retrying(&self) -> usize {
        self.records().map(|records| records.retries().len()).sum()
    }

    /// Whether the application has any record.
    pub fn is_any_held(&self) -> bool {
        self.records().any(|records| records.held() > 0)
    }

    /// The memory that is set aside for the responses to the fetches in flight.
    pub fn reserved_bytes(&self) -> usize {
        self.iter().map(ShareSession::reserved_bytes).sum()
    }

    /// The released record whose retry has been due for the longest.
    pub fn take_retry(&mut self, now: Instant) -> Option<Taken> {
        let turns = (self.records_mut())
            .filter_map(|(broker, it)| Some((it.retries().next()?, broker, it)));
        let due = turns.filter(|&((due, _), ..)| due <= now);
        let ((_, id), broker, records) = due.min_by_key(|&(turn, ..)| turn)?;
        let (message, delivery) = records.take_retry(id, now)?;
        Some((message, broker, delivery))
    }

    pub fn set_delivery_limit(&mut self, limit: DeliveryLimit) {
        self.policy.delivery_limit = limit;
        self.for_each(|records| records.policy_mut().delivery_limit = limit);
    }

    /// Gives the group's start offsets to the sessions that begin from now on.
    pub fn set_start_offsets(&mut self, offsets: BTreeMap<TopicPartition, i64>) {
        self.transactions.set_start_offsets(offsets);
    }

    /// Fetches these partitions from now on, and no others.
    pub fn assign(&mut self, routes: BTreeMap<BrokerId, Route>) {
        self.by_broker.values_mut().for_each(ShareSession::unassign);
        for (id, (leader, partitions)) in routes {
            let session = self.by_broker.entry(id).or_insert_with(|| {
                let seed = self.rng.u64(..);
                let records = AcquiredRecords::new(self.policy, seed);
                ShareSession::new(leader.clone(), records, self.transactions.clone(), seed)
            });
            session.assign(leader, partitions);
        }
    }

    /// The requests that are due. The sessions that are over are removed.
    ///
    /// If the memory budget has no room for a fetch from every broker, the brokers take turns.
    pub fn poll_requests(
        &mut self,
        fetch: Option<&ShareFetchRequest>,
        allowance: FetchAllowance,
        losses: &mut Losses,
        now: Instant,
    ) -> Vec<(BrokerId, SessionRequest)> {
        let (mut requests, mut reserved) = (Vec::new(), self.reserved_bytes());
        let mut sessions: Vec<_> = self.by_broker.iter_mut().collect();
        let served = sessions.partition_point(|&(&broker, _)| broker <= self.last_fetched);
        sessions.rotate_left(served);
        let mut over = Vec::new();
        for (&broker, session) in sessions {
            let allowance = allowance.fits(reserved).then_some(allowance);
            if let Some(request) = session.poll_request(fetch, allowance, losses, now) {
                if session.reserved_bytes() > 0 {
                    reserved += session.reserved_bytes();
                    self.last_fetched = broker;
                }
                requests.push((broker, request));
            } else if session.is_over() {
                over.push(broker);
            }
        }
        for broker in over {
            self.by_broker.remove(&broker);
            requests.push((broker, SessionRequest::Disconnect));
        }
        requests
    }

    /// Removes every session, and counts the acknowledgements that have no answer as lost.
    pub fn abandon(&mut self, cause: &Error, losses: &mut Losses, now: Instant) {
        for mut session in std::mem::take(&mut self.by_broker).into_values() {
            session.abandon(cause, losses, now);
        }
    }
}
