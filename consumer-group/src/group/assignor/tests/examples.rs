use Assignor::*;

use super::*;

fn in_racks(racks: &[&str], topics: &[&str]) -> Vec<Peer> {
    let place = |rack: &&str| Peer {
        rack: Some((*rack).to_owned()),
        ..peer(topics)
    };
    racks.iter().map(place).collect()
}

fn claiming(indexes: &[i32], generation: i32) -> Peer {
    Peer {
        held: held("t", indexes.iter().copied()),
        generation,
        ..peer(&["t"])
    }
}

#[test]
fn every_assignor_is_found_by_its_name() {
    assert_eq!(DEFAULTS.map(name).map(by_name), DEFAULTS.map(Some));
    assert_eq!(by_name("uniform"), None);
}

#[test]
fn the_leader_watches_the_topics_of_all_members() {
    let joined = joined(Range, &[peer(&["a"]), peer(&["a"]), peer(&["b", "c"])]);
    let topics = Members::parse(Range, &joined).topics();
    assert_eq!(topics, peer(&["a", "b", "c"]).topics);
}

#[test]
fn all_subscriptions_share_one_limit_and_one_that_is_refused_takes_none_of_it() {
    let peers = [&["a", "b"][..], &["c", "d"], &["e"], &["f"], &["g"]].map(peer);
    let mut joined = joined(Range, &peers);
    // It breaks off after the count of its topics has been charged.
    joined[2].metadata.truncate(7);
    let topics =
        Members::parse_in(Range.into(), &joined, Room::of(3 * size_of::<String>())).topics();
    assert_eq!(topics, peer(&["a", "b", "f"]).topics);
}

#[test]
fn without_metadata_everybody_gets_an_empty_assignment() {
    for assignor in DEFAULTS {
        let mut peers = [claiming(&[0], 1), peer(&["t"])];
        let given = rebalance(assignor, &mut peers, &View::default());
        assert_eq!(given, [Held::new(), Held::new()]);
    }
}

#[test]
fn static_members_are_placed_by_instance_id() {
    let mut peers = [None, Some("z"), Some("a")].map(|instance| Peer {
        instance: instance.map(str::to_owned),
        ..peer(&["t"])
    });
    for assignor in [Range, RoundRobin] {
        let given = rebalance(assignor, &mut peers, &view([("t", 3)]));
        assert_eq!(given, [held("t", [2]), held("t", [1]), held("t", [0])]);
    }
}

#[test]
fn the_later_of_two_claims_holds() {
    for assignor in [Sticky, CooperativeSticky] {
        let mut peers = [claiming(&[0], 4), claiming(&[0], 5)];
        let given = rebalance(assignor, &mut peers, &view([("t", 2)]));
        assert_eq!(given, [held("t", [1]), held("t", [0])]);
    }
}

#[test]
fn a_partition_that_two_hold_in_one_generation_is_taken_from_both() {
    let mut peers = [claiming(&[0, 1], 5), claiming(&[0, 2], 5)];
    let given = rebalance(CooperativeSticky, &mut peers, &view([("t", 3)]));
    assert_eq!(given, [held("t", [1]), held("t", [2])]);
}

#[test]
fn claims_to_partitions_that_do_not_exist_are_ignored() {
    let mut peers = [claiming(&[-1, 1, 2, i32::MAX], i32::MAX - 1), peer(&["t"])];
    let given = rebalance(CooperativeSticky, &mut peers, &view([("t", 2)]));
    assert_eq!(given, [held("t", [1]), held("t", [0])]);
}

#[test]
fn a_partition_is_passed_along_a_chain_of_subscriptions() {
    let mut peers = [peer(&["a"]), peer(&["a", "b"]), peer(&["b"])];
    (peers[0].held, peers[1].held) = (held("a", 0..2), held("b", [0]));
    let given = rebalance(Sticky, &mut peers, &view([("a", 2), ("b", 1)]));
    assert!(given.iter().all(|held| held.len() == 1), "{given:?}");
}

#[test]
fn members_get_the_partitions_of_their_rack() {
    for assignor in [Range, Sticky, CooperativeSticky] {
        let mut peers = in_racks(&["r2", "r0", "r1"], &["a", "b"]);
        let given = rebalance(assignor, &mut peers, &view([("a", 6), ("b", 6)]));
        let expected = [[2, 5], [0, 3], [1, 4]].map(|own| &held("a", own) | &held("b", own));
        assert_eq!(given, expected, "{assignor:?}");
    }
}

#[test]
fn members_that_learn_their_racks_trade_what_they_hold() {
    let mut peers = in_racks(&["r0", "r1"], &["t"]);
    (peers[0].held, peers[1].held) = (held("t", [1]), held("t", [0]));
    let view = view([("t", 2)]);
    let first = rebalance(CooperativeSticky, &mut peers, &view);
    assert_eq!(first, [Held::new(), Held::new()]);
    let second = rebalance(CooperativeSticky, &mut peers, &view);
    assert_eq!(second, [held("t", [0]), held("t", [1])]);
}
