//! Reports rebalances as Java's `ConsumerRebalanceListener` sees them.
//!
//! The system tests count a member as joined from a `partitions_assigned` to the next
//! `partitions_revoked`, and accept records only then. Java ends every rebalance with an assignment,
//! even an empty one, whereas this client's events name only the partitions that changed.

use std::collections::BTreeSet;

use serde_json::json;
use steady_kafka::TopicPartition;

use crate::emit;

pub struct Assignment {
    /// Under an eager assignor, each `partitions_assigned` must name the whole assignment.
    is_eager: bool,
    held: BTreeSet<TopicPartition>,
    /// `None` while the member counts as joined.
    rebalance: Option<Rebalance>,
}

#[derive(Default)]
struct Rebalance {
    /// The member's generation when the rebalance began.
    began_in: Option<i32>,
    /// Its generation at the last tick.
    last_seen: Option<i32>,
}

impl Assignment {
    pub fn new(is_eager: bool) -> Self {
        Self {
            is_eager,
            held: BTreeSet::new(),
            rebalance: Some(Rebalance::default()),
        }
    }

    pub fn assign(&mut self, partitions: &[TopicPartition]) {
        let mut assigned = partitions.to_vec();
        if self.is_eager {
            assigned.extend(self.held.iter().cloned());
            self.revoke_all();
        }
        emit_partitions("partitions_assigned", &assigned);
        self.held.extend(assigned);
        self.rebalance = None;
    }

    /// A partition that is lost during its revocation is reported only once.
    pub fn revoke(&mut self, partitions: &[TopicPartition], generation: Option<i32>) {
        let mut revoked = partitions.to_vec();
        revoked.retain(|partition| self.held.remove(partition));
        if !revoked.is_empty() {
            emit_partitions("partitions_revoked", &revoked);
            self.rebalance = Some(Rebalance {
                began_in: generation,
                last_seen: None,
            });
        }
    }

    pub fn revoke_all(&mut self) {
        self.revoke(&Vec::from_iter(self.held.iter().cloned()), None);
    }

    /// Call this before reporting records, since the partitions that a member keeps go on delivering.
    pub fn end_rebalance(&mut self) {
        if self.rebalance.is_some() {
            self.assign(&[]);
        }
    }

    /// Ends a rebalance that has brought no partition, once a new generation has lasted a whole tick.
    pub fn tick(&mut self, generation: Option<i32>) {
        let Some(rebalance) = &mut self.rebalance else {
            return;
        };
        let previous = std::mem::replace(&mut rebalance.last_seen, generation);
        if generation.is_some() && generation == previous && generation != rebalance.began_in {
            self.end_rebalance();
        }
    }
}

fn emit_partitions(name: &str, partitions: &[TopicPartition]) {
    let object = |it: &TopicPartition| json!({"topic": it.topic(), "partition": it.partition()});
    let partitions = Vec::from_iter(partitions.iter().map(object));
    emit(name, json!({"partitions": partitions}));
}
