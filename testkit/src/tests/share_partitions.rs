//! The records of a share group's partition, under any order of fetches, acknowledgements and losses.

use std::collections::BTreeMap;

use proptest::prelude::*;
use steady_kafka_protocol::messages::share_acknowledge::AcknowledgementBatch;

use super::seeded;
use crate::TestCluster;
use crate::model::share::{FetchLimits, SharePartition};

const MEMBERS: [&str; 2] = ["a", "b"];
const ACCEPT: i8 = 1;
const RECORDS: usize = 30;

proptest! {
    #![proptest_config(seeded())]

    /// A step is a member, what it does, and a number of records or an offset.
    #[test]
    fn a_record_has_one_holder_and_comes_until_it_is_finished_or_used_up(
        per_batch in 1..12_usize,
        steps in prop::collection::vec((0..2_usize, 0..6_i8, 0..12_i64), 0..150),
    ) {
        let cluster = TestCluster::builder().topic("t", 1).build();
        cluster.partition("t", 0).append_in_batches(per_batch, ["x"; RECORDS]);
        cluster.shared.look(|model| {
            let (log, settings) = (&model.partition("t", 0).unwrap().log, model.share_settings("g"));
            let (mut partition, now) = (SharePartition::starting_at(0), model.now);
            let (mut holders, mut counts) = (BTreeMap::new(), [0; RECORDS]);
            let mut is_finished = [false; RECORDS];
            let drain = [(0, 5, 0), (1, 5, 0), (0, 0, 99)].into_iter().cycle();
            for (member, action, number) in steps.into_iter().chain(drain.take(RECORDS * 15 + 2)) {
                let member = MEMBERS[member];
                match action {
                    0 => {
                        let (records, bytes) = (number, usize::MAX);
                        let mut limits = FetchLimits { records, is_exact: true, bytes, owes_a_batch: true };
                        for run in partition.acquire(log, settings, member, &mut limits, now).runs {
                            for offset in run.first_offset..=run.last_offset {
                                counts[offset as usize] += 1;
                                assert_eq!(run.delivery_count, counts[offset as usize]);
                                assert!(!is_finished[offset as usize]);
                                assert_eq!(holders.insert(offset, member), None);
                            }
                        }
                        assert!(limits.records >= 0);
                    }
                    ACCEPT..=4 => {
                        let offset = partition.start() + number;
                        let (first_offset, last_offset, acknowledge_types) = (offset, offset, vec![action]);
                        let batch = AcknowledgementBatch { first_offset, last_offset, acknowledge_types };
                        let is_taken = partition.acknowledge(now, settings, member, &[batch]).is_ok();
                        assert_eq!(is_taken, holders.get(&offset) == Some(&member));
                        if is_taken && action < 4 {
                            holders.remove(&offset);
                            is_finished[offset as usize] = action != 2;
                        }
                    }
                    _ => {
                        partition.release_where(|holder, _| holder == member, settings.delivery_limit, now);
                        holders.retain(|_, holder| *holder != member);
                    }
                }
            }
            assert_eq!((partition.start(), partition.lag(log)), (RECORDS as i64, 0));
            assert!(partition.entries().values().all(|it| it.finished_at == Some(now)));
            assert!((0..RECORDS).all(|n| counts[n] == 5 || (is_finished[n] && counts[n] < 5)));
        });
    }
}
