//! `steady redrive`: sends dead letters back to where they came from.

use std::collections::BTreeSet;

use steady_kafka::admin::Admin;
use steady_kafka::{Redrive, RedriveSummary};

use super::admin::listing::{Listing, row};
use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::signal::Stop;
use crate::stderr;

const EXAMPLES: &str = "Examples:
  steady redrive -b localhost:9092 -t orders.dead -G orders.redrive
  steady redrive -b localhost:9092 -t orders.dead -G orders.redrive --execute";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The topic that holds the dead letters
    #[arg(short = 't', long, value_name = "DEAD")]
    topic: String,

    /// A group of its own that keeps the place from run to run. A new one starts at the beginning
    #[arg(short = 'G', long)]
    group: String,

    /// Send them all to this topic, placed by key, and not to where they came from
    #[arg(long, value_name = "TOPIC")]
    to: Option<String>,

    /// Send only those that this group gave up. Each such choice needs its own -G
    #[arg(long, value_name = "GROUP")]
    only_group: Option<String>,

    /// Warn of records that are not dead letters or whose topic or partition is gone, and go on
    #[arg(long)]
    skip_invalid: bool,

    /// The same at each run [default: steady-redrive-GROUP-DEAD]
    #[arg(long, value_name = "ID")]
    transactional_id: Option<String>,

    /// Use no transactions. If the command is then killed, the next run may send one record again
    #[arg(long, conflicts_with = "transactional_id")]
    without_transactions: bool,

    /// Print a JSON object for each route
    #[arg(short = 'J', long)]
    json: bool,

    /// Send them. Without this, it only says what would go where
    #[arg(long)]
    execute: bool,

    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self, stop: &Stop) -> Result {
        let Some(mut redrive) = stop.or(self.open()).await.transpose()? else {
            return Err(self.cut_short(0, stop));
        };
        let ended = stop.or_expired(redrive.run_until(stop.requested())).await;
        let summary = redrive.summary();
        let ended = match ended {
            Some(Ok(true)) => Ok(()),
            Some(Ok(false)) => Err(self.cut_short(summary.sent(), stop)),
            Some(Err(error)) => Err(error.into()),
            None => Err(Failure::unknown(
                "stopped before the last records were confirmed. Run the same command to go on",
            )),
        };
        let printed = match summary.sent() {
            0 => Ok(()),
            _ => routes(summary, self.json).print(self.json).await,
        };
        match self.execute {
            true => stderr::note(self.totals(summary)),
            false => stderr::say(self.totals(summary)),
        }
        Failure::gravest(ended, printed)
    }

    async fn open(&self) -> Result<Redrive> {
        let client = self.connection.builder()?.connect().await?;
        if self.execute {
            self.connection.announce(&Admin::new(&client)).await?;
        }
        let mut builder = Redrive::builder(&client, &self.topic, &self.group)
            .dry_run(!self.execute)
            .skip_invalid(self.skip_invalid);
        if let Some(topic) = &self.to {
            builder = builder.to(topic);
        }
        if let Some(group) = &self.only_group {
            builder = builder.only_group(group);
        }
        if let Some(id) = &self.transactional_id {
            builder = builder.transactional_id(id);
        }
        if self.without_transactions {
            builder = builder.without_transactions();
        }
        Ok(builder.open().await?)
    }

    fn cut_short(&self, sent: u64, stop: &Stop) -> Failure {
        stop.cut_short(match self.execute {
            true => format!("after {sent} dead letters. Run the same command to send the rest"),
            false => "before the end of the dry run".into(),
        })
    }

    fn totals(&self, summary: &RedriveSummary) -> String {
        let verb = if self.execute { "Sent" } else { "Would send" };
        let mut text = format!("{verb} {} dead letters", summary.sent());
        if !summary.is_resumed() {
            text += &format!(
                ", from the beginning, since group {:?} had no offsets",
                self.group
            );
        }
        for (count, what) in [
            (summary.of_other_groups(), "Left for other groups"),
            (summary.skipped(), "Skipped as invalid"),
        ] {
            if count > 0 {
                text += &format!(". {what}: {count}");
            }
        }
        let groups: BTreeSet<_> = summary.routes().map(|(route, _)| route.group()).collect();
        if groups.len() > 1 {
            text += ". Several groups gave them up, and a record goes back once for each group that \
                     did. --only-group chooses one";
        }
        if !self.execute {
            text += ". This was a dry run: give --execute to send them";
        }
        text
    }
}

fn routes(summary: &RedriveSummary, is_json: bool) -> Listing {
    let mut rows = Listing::new("topic partition given_up_by records");
    for (route, count) in summary.routes() {
        match route.partition() {
            None if !is_json => row!(rows, route.topic(), "by key", route.group(), count),
            partition => row!(rows, route.topic(), partition, route.group(), count),
        }
    }
    rows
}
