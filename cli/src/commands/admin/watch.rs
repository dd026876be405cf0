//! Printing a listing again and again, until a signal comes or its reader goes.

use std::time::Duration;

use tokio::time::{MissedTickBehavior, interval};

use super::listing::Listing;
use crate::exit::Result;
use crate::stderr;
use crate::stdout::{Flushed, Stdout};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Watch {
    /// Show it again and again, until interrupted
    #[arg(short = 'w', long = "watch")]
    pub is_on: bool,

    /// How often --watch shows it
    #[arg(long, value_name = "SECONDS", default_value_t = 2, requires = "is_on")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    interval: u32,
}

impl Watch {
    /// Only the first listing can end the command with an error. Watching goes on through an outage.
    pub async fn run(&self, json: bool, look: impl AsyncFn() -> Result<Listing>) -> Result {
        let mut rounds = interval(Duration::from_secs(self.interval.into()));
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        rounds.tick().await;
        let (mut stdout, mut listing) = (Stdout::new(), Ok(look().await?));
        loop {
            if let Ok(listing) = &listing {
                stdout.buffer = match (json, Stdout::is_terminal()) {
                    (true, _) => listing.as_json(),
                    (false, true) => format!("{CLEAR_SCREEN}{}", listing.as_table()),
                    (false, false) => listing.as_table() + "\n",
                }
                .into();
            }
            if stdout.flush().await? == Flushed::PipeClosed {
                return Ok(());
            }
            if let Err(failure) = listing.and_then(Listing::verdict) {
                stderr::say(format!("warning: {failure}"));
            }
            rounds.tick().await;
            listing = look().await;
        }
    }
}
