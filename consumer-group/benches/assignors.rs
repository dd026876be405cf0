//! How long the leader of 1,000 members takes over 100,000 partitions, from the members' bytes to
//! the bytes of their assignments.
//!
//! `cargo bench -p steady-kafka-consumer-group --bench assignors`

#[path = "../src/group/assignor/tests/racked.rs"]
mod racked;

use std::collections::BTreeSet;
use std::error::Error;
use std::time::{Duration, Instant};

use steady_kafka_client::TopicPartition;
use steady_kafka_client::internal::View;
use steady_kafka_consumer_group::Assignor;
use steady_kafka_consumer_group::testing::assignor::{self, Members, Offer};
use steady_kafka_protocol::messages::join_group;

const MEMBERS: usize = 1000;
const TOPICS: usize = 500;
const PARTITIONS_EACH: i32 = 200;
const RACKS: [&str; 3] = ["a", "b", "c"];

struct Shape {
    name: &'static str,
    racks: bool,
    subscribes: fn(member: usize, topic: usize) -> bool,
}

const SHAPES: [Shape; 5] = [
    Shape {
        name: "equal",
        racks: false,
        subscribes: |_, _| true,
    },
    Shape {
        name: "equal, racks",
        racks: true,
        subscribes: |_, _| true,
    },
    Shape {
        name: "random halves",
        racks: false,
        subscribes: |m, t| fastrand::Rng::with_seed((m * TOPICS + t) as u64).bool(),
    },
    Shape {
        name: "nested",
        racks: false,
        subscribes: |member, topic| topic <= member / 2,
    },
    Shape {
        name: "neighbours",
        racks: false,
        subscribes: |member, topic| topic.abs_diff(member / 2) <= 2,
    },
];

fn main() -> Result<(), Box<dyn Error>> {
    let topics = (0..TOPICS).map(|number| (format!("topic-{number:03}"), PARTITIONS_EACH));
    let view = racked::view(&RACKS, 2, topics);
    println!(
        "{:34} {:>10} {:>10} {:>10}",
        "", "500 start", "500 join", "100 leave"
    );
    for shape in &SHAPES {
        for assignor in assignor::DEFAULTS {
            print!("{:15} {:18}", shape.name, assignor::name(assignor));
            let mut held = vec![BTreeSet::new(); MEMBERS];
            let stages: [fn(&usize) -> bool; 3] = [|m| m % 2 == 0, |_| true, |m| m % 10 != 3];
            for present in stages {
                let members: Vec<_> = (0..MEMBERS).filter(present).collect();
                let took = rebalance(assignor, shape, &members, &mut held, &view)?;
                print!(" {:>7} ms", took.as_millis());
            }
            println!();
        }
    }
    Ok(())
}

/// Repeats until every partition is held, and returns the time of the slowest round, at its best of three.
fn rebalance(
    assignor: Assignor,
    shape: &Shape,
    members: &[usize],
    held: &mut [BTreeSet<TopicPartition>],
    view: &View,
) -> Result<Duration, Box<dyn Error>> {
    let mut slowest = Duration::ZERO;
    for _round in 0..2 {
        let mut joined = Vec::new();
        for &member in members {
            let names = view.topics.keys().enumerate();
            let topics = names.filter(|&(topic, _)| (shape.subscribes)(member, topic));
            let offer = Offer {
                topics: &topics.map(|(_, name)| name.clone()).collect(),
                owned: &held[member],
                previous: &held[member],
                generation: 1,
                rack: shape.racks.then_some(RACKS[member % RACKS.len()]),
            };
            joined.push(join_group::Member {
                member_id: format!("{member:04}"),
                group_instance_id: None,
                metadata: assignor::subscription(assignor, &offer)?,
            });
        }

        let (mut given, mut best) = (Vec::new(), Duration::MAX);
        for _try in 0..3 {
            let began = Instant::now();
            let parsed = Members::parse(assignor, &joined);
            assert_eq!(parsed.topics().len(), TOPICS);
            given = parsed.assign(view)?;
            best = best.min(began.elapsed());
        }
        slowest = slowest.max(best);

        for (&member, given) in members.iter().zip(given) {
            held[member] = assignor::parse_assignment(&given.assignment)?;
        }
        let total: usize = members.iter().map(|&member| held[member].len()).sum();
        if total == TOPICS * PARTITIONS_EACH as usize {
            return Ok(slowest);
        }
    }
    Err("partitions are still unassigned after two rounds".into())
}
