//! Each client goes on where the other one stopped, with the group empty in between.

use super::*;

async fn take_turns(library: Library<'_>) {
    let group = Group::new(4).await;
    let their_turn = async |range: Range<usize>| {
        group.produce(range.clone()).await;
        let peer = group.peer(library, "peer").await;
        let expected = numbers(range);
        soon("their records", async || {
            let values = peer.values();
            expected.iter().all(|value| values.contains(value))
        })
        .await;
        assert_eq!(sorted(peer.stop().await), expected, "{library:?}");
    };

    their_turn(0..20).await;
    group.produce(20..40).await;
    let mut ours = group.consumer(Start::Committed).join().await.unwrap();
    let values = take(&mut ours, 20).await;
    assert_eq!(sorted(values), numbers(20..40), "{library:?}");
    ours.close(PATIENCE).await.unwrap();
    their_turn(40..60).await;
}

#[tokio::test]
async fn other_clients_go_on_from_our_commits_and_we_from_theirs() {
    tokio::join!(
        take_turns(SARAMA),
        take_turns(FRANZ_GO),
        take_turns(FRANZ_GO_KIP_848),
        take_turns(Library::KafkaJs),
    );
}
