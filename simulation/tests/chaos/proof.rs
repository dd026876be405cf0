//! What must happen in a run, or its clean verdict proves nothing.

use std::time::Duration;

use steady_kafka_simulation::checker::{Rule, Violation};
use steady_kafka_simulation::history::{Entry, Event, History};
use steady_kafka_simulation::tally::Tally;
use tokio::time::{Instant, sleep};

use crate::PATIENCE;
use crate::foreign::Foreign;
use crate::traffic::{self, Traffic};

/// The heading and the name of a count in a [`Tally`].
pub type Count = (&'static str, &'static str);

const HANDLED_BY: &str = "handled by";
const THIS_CLIENT: &str = "steady-kafka";

/// Every kind of work that this client does.
pub const WORK: &[Count] = &[
    ("records", "stored"),
    (HANDLED_BY, THIS_CLIENT),
    ("records", "piped"),
    ("transactions", "committed"),
];

/// The conditions under which that work is to be tested.
pub const CONDITIONS: &[Count] = &[
    (HANDLED_BY, Foreign::Java.name()),
    (HANDLED_BY, Foreign::Sarama.name()),
    traffic::THROTTLED_PRODUCE,
    traffic::THROTTLED_FETCH,
    traffic::FROM_FOLLOWERS,
];

/// The counts of a history, with the records that each client's members have handled.
pub fn tally(entries: &[Entry]) -> Tally {
    let mut tally = Tally::of(entries);
    for entry in entries {
        if let Event::Finished(..) = entry.event {
            let client = Foreign::of(entry.actor).map_or(THIS_CLIENT, Foreign::name);
            tally.add(HANDLED_BY, client, 1);
        }
    }
    tally
}

/// Waits until each of the `wanted` counts is above zero, in the history from its entry `first` on
/// or in all of the traffic.
pub async fn demand(
    wanted: &[Count],
    (history, mut first): (&History, usize),
    traffic: &Traffic,
    when: &str,
) -> Result<(), Violation> {
    let (give_up, mut lacking) = (Instant::now() + PATIENCE, wanted.to_vec());
    while Instant::now() < give_up {
        let mut seen;
        (seen, first) = history.read(|entries| (tally(&entries[first..]), entries.len()));
        seen.merge(traffic.tally());
        lacking.retain(|(heading, name)| seen.get(heading, name) == 0);
        if lacking.is_empty() {
            return Ok(());
        }
        sleep(Duration::from_millis(200)).await;
    }
    Err(Violation {
        rule: Rule::Progress,
        detail: format!("these counts stayed at zero {when}: {lacking:?}"),
    })
}
