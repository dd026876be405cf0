//! Runs every `sh` block of `docs/runbook.md`, and checks what it does.
//!
//! Each heading has a scenario in a file of its own. A scenario sets the scene, runs the blocks of its
//! [`Section`] in order, and asserts on the results. A block that no scenario runs fails the test.

mod backup;
mod finding;
mod lag;
mod leaving;
mod redrive;
mod section;

use section::Section;

#[tokio::test]
async fn every_command_of_the_runbook_does_what_it_says() {
    let sections = Section::all(include_str!("../../../../docs/runbook.md"));
    let scenarios = sections.into_iter().map(async |mut section| {
        match section.heading() {
            "Lag" => Box::pin(lag::scenario(&mut section)).await,
            "Finding a record" => Box::pin(finding::scenario(&mut section)).await,
            "Backup and restore" => Box::pin(backup::scenario(&mut section)).await,
            "Re-drive" => Box::pin(redrive::scenario(&mut section)).await,
            "Leaving a cluster" => Box::pin(leaving::scenario(&mut section)).await,
            _ => {}
        }
        section.finish();
    });
    futures::future::join_all(scenarios).await;
}
