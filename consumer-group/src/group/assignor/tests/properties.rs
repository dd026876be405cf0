use Assignor::*;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use super::*;

const TOPICS: [&str; 5] = ["a", "b", "c", "d", "e"];

fn views() -> impl Strategy<Value = View> {
    vec(0..12, TOPICS.len()).prop_map(|counts| view(TOPICS.into_iter().zip(counts)))
}

fn topic() -> impl Strategy<Value = Arc<str>> {
    prop::sample::select(&TOPICS[..]).prop_map(Arc::from)
}

/// Any subscriptions and racks, and claims that may be stale, disputed or impossible.
fn groups() -> impl Strategy<Value = Vec<Peer>> {
    let partition = (topic(), 0..12).prop_map(|(topic, index)| TopicPartition::new(topic, index));
    let parts = (btree_set(topic(), 0..4), btree_set(partition, 0..20), 0..4);
    let peer =
        (parts, prop::option::of(0..4)).prop_map(|((topics, held, generation), rack)| Peer {
            topics,
            held,
            generation,
            rack: rack.map(|number| format!("r{number}")),
            instance: None,
        });
    vec(peer, 1..8)
}

fn without_racks(mut peers: Vec<Peer>) -> Vec<Peer> {
    peers.iter_mut().for_each(|peer| peer.rack = None);
    peers
}

fn assert_each_partition_has_one_subscriber(peers: &[Peer], view: &View) {
    let topics: BTreeSet<_> = peers.iter().flat_map(|peer| &peer.topics).collect();
    let count = |topic: &str| view.topics[topic].partitions.len() as i32;
    let wanted = topics.iter().flat_map(|topic| held(topic, 0..count(topic)));
    let mut given: Vec<_> = peers.iter().flat_map(|peer| peer.held.clone()).collect();
    given.sort();
    assert_eq!(given, wanted.collect::<Vec<_>>());
    for peer in peers {
        assert!(peer.held.iter().all(|at| peer.topics.contains(at.topic())));
    }
}

/// No chain of hand-overs leads from a member to one with two partitions fewer.
fn assert_as_even_as_can_be(peers: &[Peer]) {
    let can_give = |from: &Peer, to: &Peer| from.held.iter().any(|p| to.topics.contains(p.topic()));
    for (start, rich) in peers.iter().enumerate() {
        let mut reached = BTreeSet::from([start]);
        while let Some(next) = (0..peers.len()).find(|to| {
            !reached.contains(to) && reached.iter().any(|&at| can_give(&peers[at], &peers[*to]))
        }) {
            assert!(rich.held.len() <= peers[next].held.len() + 1, "{peers:#?}");
            reached.insert(next);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, ..crate::seeded() })]

    #[test]
    fn each_partition_goes_to_one_subscriber(peers in groups(), view in views()) {
        for assignor in [Range, RoundRobin, Sticky] {
            let mut peers = peers.clone();
            rebalance(assignor, &mut peers, &view);
            assert_each_partition_has_one_subscriber(&peers, &view);
        }
    }

    #[test]
    fn the_order_of_the_members_does_not_matter(peers in groups(), view in views()) {
        for assignor in DEFAULTS {
            let mut joined = joined(assignor, &peers);
            let forwards = lead(assignor, &joined, &view);
            joined.reverse();
            prop_assert_eq!(forwards, lead(assignor, &joined, &view));
        }
    }

    #[test]
    fn range_divides_each_topic_evenly(mut peers in groups(), view in views()) {
        rebalance(Range, &mut peers, &view);
        for topic in TOPICS {
            let subscribers = peers.iter().filter(|peer| peer.topics.contains(topic));
            let shares = subscribers.map(|peer| peer.held.iter().filter(|p| p.topic() == topic).count());
            prop_assert!(shares.clone().max() <= shares.min().map(|least| least + 1));
        }
    }

    #[test]
    fn sticky_is_as_even_as_the_subscriptions_allow(mut peers in groups(), view in views()) {
        rebalance(Sticky, &mut peers, &view);
        assert_as_even_as_can_be(&peers);
    }

    #[test]
    fn an_unchanged_group_moves_nothing(peers in groups(), view in views()) {
        let mut peers = without_racks(peers);
        let first = rebalance(Sticky, &mut peers, &view);
        prop_assert_eq!(first, rebalance(Sticky, &mut peers, &view));
    }

    #[test]
    fn among_equals_no_more_moves_than_must(before in 1..9usize, after in 1..9usize, view in views()) {
        let mut peers = vec![peer(&TOPICS); before];
        let old = rebalance(Sticky, &mut peers, &view);
        peers.resize(after, peer(&TOPICS));
        let new = rebalance(Sticky, &mut peers, &view);

        let total: usize = old.iter().map(Held::len).sum();
        let (share, spare) = (total / after, total % after);
        let stayed = || old.iter().take(after).map(Held::len);
        let could_keep = stayed().map(|had| had.min(share)).sum::<usize>()
            + stayed().filter(|&had| had > share).count().min(spare);
        let kept: usize = old.iter().zip(&new).map(|(old, new)| (old & new).len()).sum();
        prop_assert_eq!(kept, could_keep);
    }

    #[test]
    fn cooperative_hands_out_nothing_that_another_holds_and_settles(
        mut peers in groups(),
        view in views(),
    ) {
        // Trading for racks may have to wait for one more round.
        let most = if peers.iter().any(|peer| peer.rack.is_some()) { 3 } else { 2 };
        for round in 1.. {
            prop_assert!(round <= most);
            let before = peers.clone();
            let given = rebalance(CooperativeSticky, &mut peers, &view);
            for (old, given) in before.iter().zip(&given) {
                let gained = given - &old.held;
                prop_assert!(before.iter().all(|peer| peer.held.is_disjoint(&gained)));
            }
            // Members rejoin only if one of them had to give something up.
            if before.iter().zip(&given).all(|(old, given)| old.held.is_subset(given)) {
                break;
            }
        }
        assert_each_partition_has_one_subscriber(&peers, &view);
        assert_as_even_as_can_be(&peers);
    }

    #[test]
    fn damaged_metadata_never_fails_a_rebalance(
        peers in groups(),
        view in views(),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        for assignor in DEFAULTS {
            let mut joined = joined(assignor, &peers);
            let mut bytes = joined[0].metadata.to_vec();
            damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            joined[0].metadata = bytes.into();
            let given = lead(assignor, &joined, &view);
            let distinct: BTreeSet<_> = given.iter().flatten().collect();
            prop_assert_eq!(distinct.len(), given.iter().map(Held::len).sum::<usize>());
        }
    }
}
