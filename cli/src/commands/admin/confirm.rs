//! Asks before a change that cannot be taken back.

use std::io::{self, IsTerminal};

use crate::exit::{Failure, Result};
use crate::stderr;

/// The flag of the commands that delete something.
#[derive(clap::Args, Clone, Copy)]
pub struct Confirm {
    /// Do it without asking. Without a terminal to ask on, this is required
    #[arg(long)]
    execute: bool,
}

impl Confirm {
    pub fn is_given(self) -> bool {
        self.execute
    }
}

/// Fails unless somebody at a terminal agrees to `change`, which completes "this would ...".
pub async fn ask(change: &str) -> Result {
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Err(Failure::usage(format!(
            "nothing was changed. This would {change}. Give --execute to do that"
        )));
    }
    stderr::last_words(format!("This would {change}. Type yes to do that:"));
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
    match answer {
        Ok(Some(Ok(line))) if matches!(&*line.trim().to_lowercase(), "y" | "yes") => Ok(()),
        _ => Err(Failure::failed(
            "nothing was changed, since the answer was not yes",
        )),
    }
}

/// Such as `topics "a", "b"`.
pub fn listed(noun: &str, names: &[String]) -> String {
    let names: Vec<_> = names.iter().map(|name| format!("{name:?}")).collect();
    let plural = if names.len() == 1 { "" } else { "s" };
    format!("{noun}{plural} {}", names.join(", "))
}
