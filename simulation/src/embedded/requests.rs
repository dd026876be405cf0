//! Faults that strike single requests. An error code is one that a real broker gives for that request.

use std::time::Duration;

use fastrand::Rng;
use steady_kafka_consumer_group::GroupProtocol;
use steady_kafka_testkit::code::*;
use steady_kafka_testkit::{Api, Fault};

use super::scenario::pick;
use crate::workload::Plan;

const OF_A_GROUP: &[i16] = &[
    COORDINATOR_LOAD_IN_PROGRESS,
    COORDINATOR_NOT_AVAILABLE,
    NOT_COORDINATOR,
];
const OF_A_TRANSACTION: &[i16] = &[
    COORDINATOR_LOAD_IN_PROGRESS,
    COORDINATOR_NOT_AVAILABLE,
    NOT_COORDINATOR,
    CONCURRENT_TRANSACTIONS,
];

/// A request, the codes that it may be refused with, and how often it is chosen.
type Target = (Api, &'static [i16], usize);

const OF_EVERYBODY: &[Target] = &[
    (
        Api::PRODUCE,
        &[
            NOT_LEADER_OR_FOLLOWER,
            REQUEST_TIMED_OUT,
            NOT_ENOUGH_REPLICAS,
            MESSAGE_TOO_LARGE,
            CORRUPT_MESSAGE,
        ],
        12,
    ),
    (Api::METADATA, &[], 1),
    (Api::API_VERSIONS, &[], 1),
    (Api::INIT_PRODUCER_ID, &[COORDINATOR_LOAD_IN_PROGRESS], 1),
];
const OF_READERS: &[Target] = &[
    (Api::FETCH, &[], 4),
    (
        Api::LIST_OFFSETS,
        &[NOT_LEADER_OR_FOLLOWER, LEADER_NOT_AVAILABLE],
        1,
    ),
    (Api::OFFSET_FOR_LEADER_EPOCH, &[NOT_LEADER_OR_FOLLOWER], 1),
    (Api::FIND_COORDINATOR, &[COORDINATOR_NOT_AVAILABLE], 1),
    (Api::OFFSET_FETCH, OF_A_GROUP, 1),
];
const OF_CLASSIC_GROUPS: &[Target] = &[
    (Api::JOIN_GROUP, OF_A_GROUP, 1),
    (
        Api::SYNC_GROUP,
        &[COORDINATOR_NOT_AVAILABLE, NOT_COORDINATOR],
        1,
    ),
    (
        Api::HEARTBEAT,
        &[COORDINATOR_NOT_AVAILABLE, NOT_COORDINATOR],
        1,
    ),
    (Api::LEAVE_GROUP, OF_A_GROUP, 1),
];
const OF_CONSUMER_GROUPS: &[Target] = &[(Api::CONSUMER_GROUP_HEARTBEAT, OF_A_GROUP, 4)];
const OF_MEMBERS: &[Target] = &[(Api::OFFSET_COMMIT, OF_A_GROUP, 3)];
const OF_TRANSACTIONS: &[Target] = &[
    (Api::ADD_PARTITIONS_TO_TXN, OF_A_TRANSACTION, 2),
    (Api::END_TXN, OF_A_TRANSACTION, 5),
];
const OF_PIPES: &[Target] = &[
    (Api::ADD_OFFSETS_TO_TXN, OF_A_TRANSACTION, 1),
    (Api::TXN_OFFSET_COMMIT, OF_A_GROUP, 3),
];
const OF_SHARE_GROUPS: &[Target] = &[
    (
        Api::SHARE_FETCH,
        &[
            NOT_LEADER_OR_FOLLOWER,
            SHARE_SESSION_NOT_FOUND,
            INVALID_SHARE_SESSION_EPOCH,
        ],
        6,
    ),
    (
        Api::SHARE_ACKNOWLEDGE,
        &[
            NOT_LEADER_OR_FOLLOWER,
            COORDINATOR_NOT_AVAILABLE,
            SHARE_SESSION_NOT_FOUND,
            INVALID_SHARE_SESSION_EPOCH,
        ],
        8,
    ),
    (Api::SHARE_GROUP_HEARTBEAT, OF_A_GROUP, 3),
    (Api::SHARE_GROUP_DESCRIBE, OF_A_GROUP, 1),
    (Api::DESCRIBE_SHARE_GROUP_OFFSETS, OF_A_GROUP, 1),
    (Api::FIND_COORDINATOR, &[COORDINATOR_NOT_AVAILABLE], 1),
    (Api::DESCRIBE_CONFIGS, &[], 1),
    (Api::INCREMENTAL_ALTER_CONFIGS, &[], 1),
];

/// The requests that a plan's processes send, each as often as it is to be chosen.
pub(super) fn targets(plan: &Plan) -> Vec<(Api, &'static [i16])> {
    let reads = plan.readers() > 0;
    let is_classic = plan.protocol == GroupProtocol::Classic;
    let tables = [
        (OF_EVERYBODY, true),
        (OF_READERS, reads),
        (OF_CLASSIC_GROUPS, reads && is_classic),
        (OF_CONSUMER_GROUPS, reads && !is_classic),
        (OF_MEMBERS, plan.members > 0 || plan.services.is_some()),
        (OF_TRANSACTIONS, plan.transactors + plan.pipes > 0),
        (OF_PIPES, plan.pipes > 0),
        (OF_SHARE_GROUPS, plan.share_group.is_some()),
    ];
    let used = tables.into_iter().filter(|&(_, is_used)| is_used);
    used.flat_map(|(table, _)| table)
        .flat_map(|&(api, codes, weight)| std::iter::repeat_n((api, codes), weight))
        .collect()
}

/// A fault for that request, which holds nothing up for more than `longest`.
pub(super) fn draw(rng: &mut Rng, (api, codes): (Api, &[i16]), longest: Duration) -> Fault {
    let delay = longest.mul_f64(rng.f64());
    let fault = match rng.u8(..16) {
        0..4 if !codes.is_empty() => Fault::error(api, pick(rng, codes)),
        0..2 if api == Api::FETCH => Fault::partition_error(
            api,
            pick(rng, &["plain", "mixed"]),
            rng.i32(0..2),
            NOT_LEADER_OR_FOLLOWER,
        ),
        4..6 if api == Api::PRODUCE => {
            let codes = [
                REQUEST_TIMED_OUT,
                NOT_LEADER_OR_FOLLOWER,
                NOT_ENOUGH_REPLICAS_AFTER_APPEND,
            ];
            Fault::error_after_storing(pick(rng, &codes))
        }
        0..7 => Fault::lose_reply(api),
        7 => Fault::lose_request(api),
        8..10 => Fault::cut_reply(api, pick(rng, &[2, 10, 200, 1000, usize::MAX])),
        10..13 => Fault::delay_request(api, delay),
        13..15 => Fault::delay_reply(api, delay),
        _ => Fault::throttle(api, delay / 4),
    };
    fault.after(rng.u64(..3)).times(pick(rng, &[1, 1, 1, 2, 5]))
}
