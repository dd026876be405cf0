//! A few hundred seeds, that they replay, and that the planted bugs still fit the code.

mod findings;

use std::path::Path;
use std::process::Command;
use std::thread;

use steady_kafka_simulation::checker::Rule;
use steady_kafka_simulation::embedded::{self, Run};
use steady_kafka_simulation::plants::{self, PLANTS};
use steady_kafka_simulation::tally::Tally;

/// What the seeds must have met, or they prove less than they seem to.
const MUST_OCCUR: &[(&str, &str)] = &[
    (
        "faults",
        "lose_request lose_reply cut_reply delay_request delay_reply throttle error",
    ),
    (
        "faults",
        "error_after_storing cut_link stall_link thin_link restart_broker truncate",
    ),
    (
        "faults",
        "move_leader move_coordinator remove_leader expel_member evict_fetch_sessions",
    ),
    (
        "faults",
        "cancel crash cut_off zombie close_and_restart drop_without_close give_back",
    ),
    (
        "records",
        "stored not_stored unknown withdrawn acknowledged piped truncated",
    ),
    ("faults", "fall_back_to_eager freeze slow_acks"),
    (
        "hardships",
        "poison quotas shut_out slow_acks no_leader no_coordinator freezes",
    ),
    ("excused", "poison shut_out no_leader no_coordinator"),
    (
        "problems",
        "throttled slow_acknowledgements repeated_retries",
    ),
    (
        "situations",
        "ordinary start_at_end expiry takeover foreign_leader eager_visitor",
    ),
    ("transactions", "committed aborted"),
    (
        "clusters",
        "V0_9 V0_9+V0_10_2 V0_10_2+V0_11 V0_11 V0_11+V2_8 V2_3 V2_8 V2_8+V4_4 V4_4",
    ),
    (
        "features",
        "batches retries state batches+retries batches+state retries+state batches+retries+state",
    ),
    (
        "services",
        "undisturbed_seeds calls_in_an_outage flushes external_flushes",
    ),
    ("forwarded", "retry-1 retry-2 dead foreign"),
    ("faults", "fail_flush"),
    (
        "share",
        "undisturbed_seeds seeds_without_renewal accept reject release hand_back drop confirmed",
    ),
    (
        "share",
        "redeliveries last_deliveries held_beyond_lock_duration",
    ),
    ("share records", "Accepted Rejected Discarded Skipped"),
    ("faults", "expel_share_member expire_locks"),
    ("problems", "commit_failing record_discarded"),
    ("clusters", "without_producer_ids"),
    ("protocols", "Classic Consumer"),
    ("runs", "commits_judged"),
];

#[expect(clippy::unwrap_used, reason = "a test fails by panicking")]
fn passing(seed: u64) -> Run {
    let run = embedded::run(seed).unwrap();
    let replay = format!("replay it with `cargo run -p steady-kafka-simulation -- {seed}`");
    assert_eq!(run.verdict.violations, [], "{replay}");
    run
}

#[test]
fn three_hundred_seeds_keep_every_promise_and_finish_their_work() {
    let tallies = |seeds: std::ops::Range<u64>| Vec::from_iter(seeds.map(|s| passing(s).tally));
    let halves = [0..150, 150..300].map(|seeds| thread::spawn(move || tallies(seeds)));
    let mut tally = Tally::default();
    for half in halves {
        half.join()
            .unwrap()
            .into_iter()
            .for_each(|t| tally.merge(t));
    }
    println!("{tally}");
    for (heading, names) in MUST_OCCUR {
        for name in names.split(' ') {
            assert!(
                tally.get(heading, name) > 0,
                "no {name} among the {heading}"
            );
        }
    }
}

#[test]
fn a_seed_gives_the_same_run_twice_and_another_seed_does_not() {
    let runs = || Vec::from_iter((0..10).map(|seed| embedded::run(seed).unwrap()));
    let first = runs();
    assert!(first == runs());
    assert!(
        first
            .windows(2)
            .all(|pair| pair[0].history != pair[1].history)
    );
}

#[test]
fn another_process_replays_a_seed_exactly() {
    for seed in 0..5 {
        let mut command = Command::new(env!("CARGO_BIN_EXE_simulate"));
        let output = command.arg(seed.to_string()).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        // The replay also has the client's log and requests, which must not change what happens.
        let mut printed = printed.lines();
        let history = embedded::run(seed).unwrap().history;
        assert!(history.len() > 10);
        for entry in history.iter().map(ToString::to_string) {
            assert!(
                printed.any(|line| line == entry),
                "seed {seed} lacks: {entry}"
            );
        }
    }
}

#[test]
fn every_planted_bug_still_fits_the_code() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for plant in PLANTS {
        let source = plants::planted_source(&root, Path::new(plant.file)).unwrap();
        assert!(source.contains(plant.name));
    }
}

#[test]
fn every_rule_has_a_planted_bug() {
    for rule in Rule::ALL {
        assert!(PLANTS.iter().any(|plant| plant.rule == rule), "{rule:?}");
    }
}
