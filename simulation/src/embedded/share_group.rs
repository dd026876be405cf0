//! The settings of a seed's share group, and reading its state from the brokers.

use std::collections::BTreeMap;

use fastrand::Rng;
use steady_kafka_testkit::TestCluster;

use super::scenario::pick;
use crate::history::Place;
use crate::share::{self, BrokerState, LOCK_DURATION, SharePlan};

pub(super) fn draw(rng: &mut Rng, may_be_undisturbed: bool) -> SharePlan {
    let is_undisturbed = may_be_undisturbed && rng.u8(..3) == 0;
    SharePlan {
        count: pick(rng, &[1, 2, 2, 3]),
        delivery_limit: pick(rng, &[2, 3, 5, 5, 10]),
        may_renew: is_undisturbed || rng.u8(..5) > 0,
        is_undisturbed,
    }
}

/// Makes an operator's settings. Where the group starts is left to the members, who must set that
/// during the storm.
pub(super) fn configure(cluster: &TestCluster, plan: SharePlan) {
    let group = cluster.share_group(share::GROUP);
    group.set_config("share.delivery.count.limit", plan.delivery_limit);
    group.set_config("share.record.lock.duration.ms", LOCK_DURATION.as_millis());
    group.set_config("share.renew.acknowledge.enable", plan.may_renew);
}

/// These move whenever the last unfinished record of a partition is finished.
pub(super) fn start_offsets(cluster: &TestCluster) -> [Vec<Option<i64>>; 2] {
    let group = cluster.share_group(share::GROUP);
    share::TOPICS.map(|topic| group.start_offsets(topic.name()))
}

pub(super) fn read(cluster: &TestCluster) -> BTreeMap<Place, BrokerState> {
    let (group, mut all) = (cluster.share_group(share::GROUP), BTreeMap::new());
    for topic in share::TOPICS {
        for record in group.records(topic.name()) {
            let known = BrokerState {
                state: record.state(),
                delivery_count: record.delivery_count(),
                finished_at: record.finished_at(),
            };
            all.insert(((topic, record.partition()), record.offset()), known);
        }
    }
    all
}
