//! Real threads that race on one producer and on one consumer, against the embedded cluster.
//!
//! The simulation has one thread, so it cannot find a lost wake-up or a torn update. These tests
//! are judged by their outcome alone. `STEADY_RACE_SECONDS` makes each last that long.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod acknowledging;
mod producing;

use std::time::{Duration, Instant};

use steady_kafka_integration_tests::PATIENCE;
use tokio::runtime::{Builder, Handle};

/// Plays round after round, each with its seed, in the context of a multi-thread runtime.
fn rounds(play: impl Fn(u64)) {
    let seconds = std::env::var("STEADY_RACE_SECONDS").map_or(2, |text| {
        (text.trim().parse()).expect("STEADY_RACE_SECONDS must be a whole number")
    });
    let mut builder = Builder::new_multi_thread();
    let runtime = builder.worker_threads(3).enable_all().build().unwrap();
    let (_context, began, mut seed) = (runtime.enter(), Instant::now(), 0);
    while seed < 3 || began.elapsed().as_secs() < seconds {
        play(seed);
        seed += 1;
    }
    println!("{seed} rounds");
}

/// Blocks this thread. The deadline is looked at first, so that it cannot stand in for a wake-up.
fn wait<T>(what: &str, work: impl Future<Output = T>) -> T {
    Handle::current().block_on(async {
        tokio::select! {
            biased;
            () = tokio::time::sleep(PATIENCE) => panic!("waited {PATIENCE:?} in vain for {what}"),
            result = work => result,
        }
    })
}

/// Blocks this thread until `holds`.
fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Carries this thread's runtime over to the thread that calls the result.
fn in_context<T>(work: impl FnOnce() -> T + Send) -> impl FnOnce() -> T + Send {
    let runtime = Handle::current();
    move || {
        let _context = runtime.enter();
        work()
    }
}
