//! What a user's program does, written once and run on the embedded cluster, on a real one and on
//! other implementations of the protocol.
//!
//! The real one is whichever `STEADY_KAFKA_CLUSTER` names, or else a broker that the tests start.
//! So a scenario may not stop a broker, or assume how many there are.

mod groups;
mod records;
mod share;
mod share_setup;
mod topics;
mod transactions;

use steady_kafka::GroupProtocol::{Classic, Consumer};
use steady_kafka_integration_tests::{AnyCluster, Kfake};
use steady_kafka_testkit::{Quirk, TestCluster, TestClusterBuilder};

const QUIRKS: [Quirk; 9] = [
    Quirk::ListsEveryTopic,
    Quirk::EmptyFetchWithoutWait,
    Quirk::NullOffsetList,
    Quirk::SpareByte,
    Quirk::AbortUsesNoEpoch,
    Quirk::PredecessorLooksLikeRetry,
    Quirk::MissingGroupIsAnError,
    Quirk::EveryGroupLooksClassic,
    Quirk::UnnamedAssignments,
];

async fn on_embedded(quirks: &[Quirk], scenario: impl AsyncFnOnce(&AnyCluster)) {
    let plan = (quirks.iter().copied()).fold(TestCluster::builder(), TestClusterBuilder::quirk);
    let cluster = plan.brokers(3).build();
    AnyCluster::lend_through(cluster.client().await, cluster.bootstrap(), scenario).await;
    assert_eq!(cluster.misunderstood(), [""; 0]);
    assert!(cluster.topics().iter().all(|name| name.starts_with("__")));
}

/// Makes a module of tests for each scenario. `$kfakes` names the tests on kfake.
macro_rules! everywhere {
    ($kfakes:tt $arguments:tt: $($module:ident::$name:ident),*) => {
        $(everywhere!(@one $module::$name $kfakes $arguments);)*
    };
    (@one $module:ident::$name:ident [$($test:ident: $kfake:ident),*] ($($protocol:expr)?)) => {
        mod $name {
            use crate::portable::*;

            async fn scenario(kafka: &AnyCluster) {
                $module::$name(kafka, $($protocol)?).await;
            }

            #[tokio::test(start_paused = true)]
            async fn on_the_embedded_cluster() {
                on_embedded(&[], scenario).await;
            }

            #[tokio::test(start_paused = true)]
            async fn with_every_quirk() {
                on_embedded(&QUIRKS, scenario).await;
            }

            #[tokio::test]
            async fn on_any_cluster() {
                AnyCluster::lend(scenario).await;
            }

            $(
                #[tokio::test]
                async fn $test() {
                    AnyCluster::lend_kfake(Kfake::$kfake, scenario).await;
                }
            )*
        }
    };
}

macro_rules! under {
    ($protocol:expr, $kfakes:tt) => {
        everywhere!(
            $kfakes ($protocol):
            groups::a_new_member_goes_on_from_what_was_acknowledged,
            groups::members_share_the_work_and_hand_it_over_without_repeats,
            groups::a_static_member_returns_to_its_partitions,
            groups::a_record_that_cannot_be_handled_becomes_a_dead_letter,
            transactions::only_a_current_member_commits_offsets_for_a_live_group,
            transactions::a_pipe_copies_each_record_once_across_an_abort
        );
    };
}

everywhere!(
    [on_kfake: Newest, on_kfake_at_redpandas_versions: AtRedpandasVersions] ():
    records::records_come_back_as_they_were_sent,
    records::a_record_that_is_too_large_is_not_stored_and_the_next_is,
    records::deleted_records_are_a_gap_and_not_a_silent_jump,
    records::the_rule_that_placed_a_topics_keys_is_recognised,
    topics::a_service_can_set_up_its_topics_at_every_start,
    transactions::only_committed_transactions_are_read_and_a_successor_fences
);

mod classic_protocol {
    under!(Classic, [on_kfake: Newest, on_kfake_at_redpandas_versions: AtRedpandasVersions]);
}

/// Redpanda's versions do not have this protocol.
mod consumer_protocol {
    under!(Consumer, [on_kfake: Newest]);
}

/// These need Kafka 4.2.
mod share_groups {
    everywhere!(
        [] ():
        share::only_unfinished_records_go_to_a_successor,
        share::a_busy_member_leaves_the_rest_of_a_batch_to_the_others,
        share::transaction_markers_are_not_delivered,
        share::a_restart_behind_an_open_transaction_uses_up_no_further_delivery,
        share::a_missing_topic_or_a_consumer_groups_name_is_refused,
        share::records_that_fail_more_often_than_the_delivery_limit_are_not_lost,
        share::exactly_the_records_that_the_broker_discards_are_reported,
        share::a_dropped_consumer_sends_its_acknowledgements_and_leaves,
        share_setup::a_new_group_reads_what_is_there_and_nothing_aborted,
        share_setup::a_new_group_starts_at_a_position,
        share_setup::the_latest_start_is_fixed_by_joining_and_a_later_partition_is_read_whole,
        share_setup::a_transaction_that_commits_after_the_join_is_not_skipped,
        share_setup::an_operators_settings_and_a_group_in_use_are_left_alone,
        share_setup::an_operator_moves_an_empty_group_and_then_makes_it_forget
    );
}
