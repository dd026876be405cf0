//! A custom assignor for the tests, which `real/Weighted.java` matches.

use std::sync::{Arc, Mutex};

use steady_kafka::{GroupAssignment, GroupSubscription, PartitionAssignor, TopicPartition};

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Deals the partitions out, lightest member first, and each member as many in a row as its weight.
/// The weight is the user data of a subscription, and that of an assignment names the leader's.
#[derive(Clone)]
pub struct Weighted {
    weight: u8,
    is_cooperative: bool,
    told: Arc<Mutex<(Vec<i32>, String)>>,
}

impl Weighted {
    pub fn new(weight: u8, is_cooperative: bool) -> Self {
        Self {
            weight,
            is_cooperative,
            told: Arc::default(),
        }
    }

    /// The partitions and the user data of the last assignment.
    pub fn told(&self) -> (Vec<i32>, String) {
        self.told.lock().unwrap().clone()
    }
}

impl PartitionAssignor for Weighted {
    fn name(&self) -> &str {
        "weighted"
    }

    fn is_cooperative(&self) -> bool {
        self.is_cooperative
    }

    fn user_data(&self, _: &[&str]) -> Option<Vec<u8>> {
        Some(vec![self.weight])
    }

    fn assign(&self, group: &GroupSubscription) -> Result<GroupAssignment, Failure> {
        let (mut assignment, mut turns) = (GroupAssignment::new(), Vec::new());
        for member in group.members() {
            let weight = member.user_data().ok_or("a member has no weight")?[0];
            turns.extend(vec![(weight, member.member_id()); weight.into()]);
            assignment.set_user_data(member.member_id(), format!("led by {}", self.weight));
        }
        turns.sort();
        for (partition, (_, member)) in group.partitions().iter().zip(turns.iter().cycle()) {
            assignment.assign(member, partition.clone());
        }
        Ok(assignment)
    }

    fn on_assignment(&self, partitions: &[TopicPartition], user_data: Option<&[u8]>, _: i32) {
        let indexes = partitions.iter().map(TopicPartition::partition).collect();
        let text = String::from_utf8_lossy(user_data.unwrap_or_default());
        *self.told.lock().unwrap() = (indexes, text.into_owned());
    }
}
