//! One member of ours and one of another client, with records flowing while the second one joins.

use std::cell::Cell;

use super::*;

/// The member that joins first. It leads a classic group, and it is the one that leaves.
#[derive(Clone, Copy, Debug, PartialEq)]
enum First {
    Ours,
    Theirs,
}

/// Checks that the group chooses `assignor`, and that no record is lost or repeated.
async fn share(library: Library<'_>, assignor: &str, first: First) {
    let (group, handled) = (Group::new(4).await, Handled::default());
    let join_ours = async || {
        let consumer = match first == First::Ours && library != FRANZ_GO_KIP_848 {
            true => group.classic_consumer(),
            false => group.consumer(Start::Earliest),
        };
        group.worker(consumer, &handled).await
    };
    let join_theirs = async || group.peer(library, "peer").await;

    let (produced, is_flowing) = (Cell::new(0), Cell::new(true));
    let produce = async |count| {
        let start = produced.replace(produced.get() + count);
        group.produce(start..start + count).await;
    };
    let flow = async {
        while is_flowing.get() {
            produce(4).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let join = async {
        let (ours, theirs) = if first == First::Ours {
            let ours = join_ours().await;
            soon("our first record", async || handled.count() > 0).await;
            (ours, join_theirs().await)
        } else {
            let theirs = join_theirs().await;
            soon("their first record", async || !theirs.values().is_empty()).await;
            (join_ours().await, theirs)
        };
        assert_eq!(group.balanced(2).await.assignor(), Some(assignor));
        let before = (handled.count(), theirs.values().len());
        soon("records on both sides", async || {
            handled.count() > before.0 && theirs.values().len() > before.1
        })
        .await;
        is_flowing.set(false);
        (ours, theirs)
    };
    let ((), (ours, theirs)) = tokio::join!(flow, join);

    let all_handled = async |theirs: &dyn Fn() -> Vec<String>| {
        soon("every record", async || {
            let values = BTreeSet::from_iter([handled.values(), theirs()].concat());
            values.len() == produced.get()
        })
        .await;
    };
    let their_values = if first == First::Ours {
        ours.stop().await;
        produce(40).await;
        all_handled(&|| theirs.values()).await;
        theirs.stop().await
    } else {
        let values = theirs.stop().await;
        produce(40).await;
        all_handled(&|| values.clone()).await;
        ours.stop().await;
        values
    };
    assert_eq!(
        sorted([handled.values(), their_values].concat()),
        numbers(0..produced.get()),
        "{library:?}, {first:?} first"
    );
}

async fn share_both_ways(library: Library<'_>, assignor: &str) {
    tokio::join!(
        share(library, assignor, First::Ours),
        share(library, assignor, First::Theirs)
    );
}

#[tokio::test]
async fn it_shares_a_group_with_sarama_under_each_assignor_whoever_leads() {
    tokio::join!(
        share_both_ways(SARAMA, "range"),
        share_both_ways(SARAMA_STICKY, "sticky"),
        share_both_ways(SARAMA_COOPERATIVE, "cooperative-sticky"),
    );
}

#[tokio::test]
async fn it_shares_a_group_with_franz_go_under_either_protocol() {
    tokio::join!(
        share_both_ways(FRANZ_GO, "cooperative-sticky"),
        share_both_ways(FRANZ_GO_KIP_848, "uniform"),
    );
}

#[tokio::test]
async fn it_shares_a_group_with_kafkajs_whoever_leads() {
    share_both_ways(Library::KafkaJs, "RoundRobinAssigner").await;
}
