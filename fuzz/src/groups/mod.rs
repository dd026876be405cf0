//! What members of a group write for each other: subscriptions, assignments, the sticky
//! assignor's user data, the text beside a committed offset, and the headers of retries and dead letters.
//!
//! An input's first byte chooses a check.

mod stored;

use std::collections::BTreeSet;

use steady_kafka_client::TopicPartition;
use steady_kafka_consumer_group::Assignor;
use steady_kafka_consumer_group::testing::assignor::{self, DEFAULTS, Members, Offer};
use steady_kafka_protocol::messages::consumer_protocol::VERSIONS;
use steady_kafka_protocol::messages::join_group::Member;
use steady_kafka_protocol::messages::sticky_user_data::StickyUserData;
use steady_kafka_protocol::reflect::{self, Format};

use crate::{joined, pieces, racked};

const SUBSCRIPTION: u8 = 0;
const ASSIGNMENT: u8 = 1;
const STICKY: u8 = 2;
const STORED: u8 = 3;
/// The first of four: one for each assignor.
const LEAD: u8 = 4;

/// The topics that exist, and how many partitions they have.
pub const TOPICS: [(&str, i32); 3] = [("a", 5), ("b", 3), ("c", 1)];

/// What is read can be written and read again, and no member's bytes can spoil a rebalance.
pub fn check(data: &[u8]) {
    let Some((kind, data)) = data.split_first() else {
        return;
    };
    match kind % 8 {
        SUBSCRIPTION => round_trip(reflect::SUBSCRIPTION, data),
        ASSIGNMENT => {
            round_trip(reflect::ASSIGNMENT, data);
            let is_valid = (reflect::ASSIGNMENT.read)(data.to_vec().into(), 0).is_ok();
            assert_eq!(assignor::parse_assignment(data).is_ok(), is_valid);
        }
        STICKY => {
            if let Ok(read) = StickyUserData::from_bytes(&data.to_vec().into()) {
                assert_eq!(
                    StickyUserData::from_bytes(&read.to_bytes().unwrap()),
                    Ok(read)
                );
            }
        }
        STORED => stored::check(data),
        kind => lead(DEFAULTS[usize::from(kind - LEAD)], data),
    }
}

/// The inputs for the subscriptions of one generation.
pub fn generation(members: &[&[u8]]) -> Vec<Vec<u8>> {
    let alone = members.iter().map(|it| [&[SUBSCRIPTION], *it].concat());
    let together = (LEAD..8).map(|kind| joined(&[kind], members));
    alone.chain(together).collect()
}

/// The input for an assignment.
pub fn assignment(bytes: &[u8]) -> Vec<u8> {
    [&[ASSIGNMENT], bytes].concat()
}

/// Every version of each format, and three members under each assignor.
pub fn seeds() -> Vec<Vec<u8>> {
    let stored = stored::SEEDS.map(|text| [&[STORED], text.as_bytes()].concat());
    let mut seeds = Vec::from(stored);
    seeds.push(
        [
            &[STICKY],
            &StickyUserData::default().to_bytes().unwrap()[..],
        ]
        .concat(),
    );
    for version in VERSIONS.min..=VERSIONS.max {
        let sample = |format: Format| (format.sample)(version, 0).bytes.unwrap();
        seeds.push([&[SUBSCRIPTION], &sample(reflect::SUBSCRIPTION)[..]].concat());
        seeds.push(assignment(&sample(reflect::ASSIGNMENT)));
    }
    for assignor in DEFAULTS {
        for racks in [[None; 3], ["0", "1", "2"].map(Some)] {
            let members = [0, 1, 2].map(|at| {
                let owned = [0, at as i32]
                    .map(|index| TopicPartition::new("a", index))
                    .into();
                let offer = Offer {
                    topics: &TOPICS[..=at].iter().map(|it| it.0.into()).collect(),
                    owned: &owned,
                    previous: &owned,
                    generation: at.min(1) as i32,
                    rack: racks[at],
                };
                assignor::subscription(assignor, &offer).unwrap()
            });
            seeds.extend(generation(&members.each_ref().map(|it| &it[..])));
        }
    }
    seeds
}

fn round_trip(format: Format, data: &[u8]) {
    if let Ok(first) = (format.read)(data.to_vec().into(), VERSIONS.max) {
        let written = first.bytes.clone().expect("what was read can be written");
        assert_eq!((format.read)(written, VERSIONS.max), Ok(first));
    }
}

/// Each partition goes to one subscriber, in whatever order the members are listed.
fn lead(assignor: Assignor, data: &[u8]) {
    let member = |(number, metadata): (usize, &[u8])| Member {
        member_id: format!("m{number}"),
        group_instance_id: None,
        metadata: metadata.to_vec().into(),
    };
    let mut members: Vec<_> = pieces(data).take(8).enumerate().map(member).collect();
    let view = racked::view(&["0", "1", "2"], 1, TOPICS);
    let given = Members::parse(assignor, &members).assign(&view).unwrap();
    assert_eq!(given.len(), members.len());

    let (mut wanted, mut taken) = (BTreeSet::new(), BTreeSet::new());
    for (member, given) in members.iter().zip(&given) {
        assert_eq!(member.member_id, given.member_id);
        let topics = Members::parse(assignor, std::slice::from_ref(member)).topics();
        let subscribed: BTreeSet<_> = (TOPICS.iter())
            .filter(|(name, _)| topics.contains(*name))
            .flat_map(|&(name, count)| (0..count).map(move |at| TopicPartition::new(name, at)))
            .collect();
        for partition in assignor::parse_assignment(&given.assignment).unwrap() {
            assert!(subscribed.contains(&partition) && taken.insert(partition));
        }
        wanted.extend(subscribed);
    }
    // A cooperative leader holds a partition back until its owner has given it up.
    assert!(assignor::is_cooperative(assignor) || taken == wanted);

    members.reverse();
    let again = Members::parse(assignor, &members).assign(&view);
    assert_eq!(again.unwrap(), given);
}
