//! Whatever an application's assignor returns, the leader sends a sound assignment or none.

use proptest::prelude::*;

use super::{
    Assignor, Held, Members, Peer, TopicPartition, held, joined, parse_assignment, peer, view,
};
use crate::custom_assignor::CustomAssignor;
use crate::group::assignor::AnyAssignor;
use crate::{GroupAssignment, GroupSubscription, PartitionAssignor};

/// Gives each partition of topic `t` to the member of that number, or with `None` to nobody.
struct Scripted(Vec<(i32, Option<usize>)>);

impl PartitionAssignor for Scripted {
    fn name(&self) -> &str {
        "scripted"
    }

    fn is_cooperative(&self) -> bool {
        true
    }

    fn assign(
        &self,
        _: &GroupSubscription,
    ) -> Result<GroupAssignment, Box<dyn std::error::Error + Send + Sync>> {
        let mut assignment = GroupAssignment::new();
        for &(index, member) in &self.0 {
            let partition = TopicPartition::new("t", index);
            match member {
                Some(number) => assignment.assign(&format!("m{number:03}"), partition),
                None => assignment.leave_unassigned(partition),
            }
        }
        Ok(assignment)
    }
}

/// Each of three partitions once, and now and then one entry fewer or more.
fn script() -> impl Strategy<Value = Vec<(i32, Option<usize>)>> {
    let member = || prop_oneof![8 => (0..2usize).prop_map(Some), 1 => prop::option::of(2..4usize)];
    let extra = prop::option::weighted(0.2, (-1..4, member()));
    let kept = prop_oneof![5 => Just(3), 1 => Just(2)];
    (prop::collection::vec(member(), 3), kept, extra)
        .prop_map(|(owners, kept, extra)| (0..kept).zip(owners).chain(extra).collect())
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Members 0 and 1 subscribe to the topic, member 2 does not, and member 3 does not exist.
    #[test]
    fn a_partition_goes_to_its_one_named_subscriber_unless_another_still_owns_it(
        script in script(),
        owners in prop::collection::vec(prop::option::of(0..3usize), 3),
    ) {
        let peers = [(0, "t"), (1, "t"), (2, "u")].map(|(number, topic)| Peer {
            held: held("t", (0..3).filter(|&index| owners[index as usize] == Some(number))),
            ..peer(&[topic])
        });
        let mut named: Vec<_> = script.iter().map(|&(index, _)| index).collect();
        named.sort();
        let is_sound = named == [0, 1, 2] && script.iter().all(|&(_, member)| member < Some(2));
        let expected: Vec<Held> = (0..3).map(|number| {
            let is_free = |index: i32| owners[index as usize].is_none_or(|owner| owner == number);
            let own = script.iter().filter(|&&(_, member)| is_sound && member == Some(number));
            held("t", own.map(|&(index, _)| index).filter(|&index| is_free(index)))
        }).collect();

        let assignor = AnyAssignor::Custom(CustomAssignor::new(Scripted(script)));
        let members = Members::parse(assignor, &joined(Assignor::CooperativeSticky, &peers));
        match members.assign(&view([("t", 3)])) {
            Ok(given) => {
                let given = given.iter().map(|it| parse_assignment(&it.assignment).unwrap());
                prop_assert!(is_sound);
                prop_assert_eq!(Vec::from_iter(given), expected);
            }
            Err(error) => prop_assert!(!is_sound && error.is_fatal(), "{error}"),
        }
    }
}
