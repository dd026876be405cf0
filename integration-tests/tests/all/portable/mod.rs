//! What a user's program does, written once and run on both the embedded cluster and a real one.
//!
//! The real one is whichever `STEADY_KAFKA_CLUSTER` names, or else a broker that the tests start.
//! So a scenario may not stop a broker, or assume how many there are.

mod groups;
mod records;
mod topics;
mod transactions;

use steady_kafka::GroupProtocol::{Classic, Consumer};
use steady_kafka_integration_tests::AnyCluster;
use steady_kafka_testkit::TestCluster;

async fn on_embedded(scenario: impl AsyncFnOnce(&AnyCluster)) {
    let cluster = TestCluster::builder().brokers(3).build();
    AnyCluster::lend_through(cluster.client().await, cluster.bootstrap(), scenario).await;
    assert_eq!(cluster.misunderstood(), [""; 0]);
    assert!(cluster.topics().iter().all(|name| name.starts_with("__")));
}

macro_rules! on_both {
    ($($module:ident::$name:ident),* $(; $protocol:expr)?) => {
        on_both!(@each [$($module::$name)*] ($($protocol)?));
    };
    (@each [$($module:ident::$name:ident)*] $arguments:tt) => {
        $(on_both!(@one $module::$name $arguments);)*
    };
    (@one $module:ident::$name:ident ($($protocol:expr)?)) => {
        mod $name {
            use crate::portable::*;

            #[tokio::test(start_paused = true)]
            async fn on_the_embedded_cluster() {
                on_embedded(async |kafka| $module::$name(kafka, $($protocol)?).await).await;
            }

            #[tokio::test]
            async fn on_any_cluster() {
                AnyCluster::lend(async |kafka| $module::$name(kafka, $($protocol)?).await).await;
            }
        }
    };
}

macro_rules! under {
    ($protocol:expr) => {
        on_both!(
            groups::a_new_member_goes_on_from_what_was_acknowledged,
            groups::members_share_the_work_and_hand_it_over_without_repeats,
            groups::a_static_member_returns_to_its_partitions,
            groups::a_record_that_cannot_be_handled_becomes_a_dead_letter,
            transactions::only_a_current_member_commits_offsets_for_a_live_group,
            transactions::a_pipe_copies_each_record_once_across_an_abort;
            $protocol
        );
    };
}

on_both!(
    records::records_come_back_as_they_were_sent,
    records::a_record_that_is_too_large_is_not_stored_and_the_next_is,
    records::deleted_records_are_a_gap_and_not_a_silent_jump,
    topics::a_service_can_set_up_its_topics_at_every_start,
    transactions::only_committed_transactions_are_read_and_a_successor_fences
);

mod classic_protocol {
    under!(Classic);
}

mod consumer_protocol {
    under!(Consumer);
}
