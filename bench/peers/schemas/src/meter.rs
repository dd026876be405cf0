//! Times three contenders on this thread's CPU clock, which does not count other programs.

use std::fmt::Debug;
use std::hint::black_box;

use rustix::time::{ClockId, clock_gettime};

const ROUNDS: usize = 101;
const CALLS: u32 = 2_000;

fn nanos() -> f64 {
    let now = clock_gettime(ClockId::ThreadCPUTime);
    now.tv_sec as f64 * 1e9 + now.tv_nsec as f64
}

fn time<T>(call: &impl Fn() -> T) -> f64 {
    let started = nanos();
    for _ in 0..CALLS {
        black_box(call());
    }
    (nanos() - started) / f64::from(CALLS)
}

/// Prints a row with each one's median. They take turns, so a busy moment hits all three.
pub fn compare<T>(name: &str, bare: impl Fn() -> T, ours: impl Fn() -> T, rival: impl Fn() -> T) {
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| [time(&bare), time(&ours), time(&rival)]));
    let [bare, ours, rival] = [0, 1, 2].map(|contender| {
        let mut times = Vec::from_iter(rounds.iter().map(|round| round[contender]));
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    println!(
        "| {name} | {bare:.0} | {ours:.0} | {rival:.0} | {:.2} |",
        ours / bare
    );
}

/// As [`compare`], once each has given the right value.
pub fn compare_decoding<T: PartialEq + Debug>(
    name: &str,
    expected: &T,
    bare: impl Fn() -> T,
    ours: impl Fn() -> T,
    rival: impl Fn() -> T,
) {
    assert_eq!([&bare(), &ours(), &rival()], [expected; 3]);
    compare(name, bare, ours, rival);
}
