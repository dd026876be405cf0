//! `steady reassignments` and `steady elect`.

use steady_kafka::admin::{Admin, Election};

use super::listing::{Listing, row};
use super::partitions::{self, Partitions, done};
use super::{ByTopic, Common};
use crate::exit::Result;

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the moves that are under way
    List(ByTopic),
    /// Begin to move partitions to other brokers
    Start {
        #[command(flatten)]
        partitions: Partitions,
        /// The brokers that are to hold them, the preferred leader first
        #[arg(long, value_name = "ID[,...]", value_delimiter = ',', required = true)]
        to: Vec<i32>,
        #[command(flatten)]
        common: Common,
    },
    /// Stop moves, and keep the old replicas
    Cancel {
        #[command(flatten)]
        partitions: Partitions,
        #[command(flatten)]
        common: Common,
    },
}

impl Action {
    pub async fn run(self) -> Result {
        match self {
            Self::List(topics) => topics.show(list).await,
            Self::Start {
                partitions,
                to,
                common,
            } => {
                let admin = common.admin_to_change().await?;
                let targets = partitions
                    .find(&admin)
                    .await?
                    .into_iter()
                    .map(|at| (at, to.clone()));
                done(admin.reassign(targets).await, "moving")
                    .print(common.json)
                    .await
            }
            Self::Cancel { partitions, common } => {
                let admin = common.admin_to_change().await?;
                let results = admin
                    .cancel_reassignments(partitions.find(&admin).await?)
                    .await;
                done(results, "cancelled").print(common.json).await
            }
        }
    }
}

async fn list(admin: &Admin) -> Result<Listing> {
    let mut rows = Listing::new("topic partition replicas adding removing");
    for moving in admin.list_reassignments().await? {
        let at = moving.partition();
        row!(
            rows,
            at.topic(),
            at.partition(),
            moving.replicas(),
            moving.adding(),
            moving.removing()
        );
    }
    Ok(rows)
}

#[derive(clap::Args)]
pub struct Elect {
    /// A topic; repeatable
    #[arg(short, long = "topic", value_name = "TOPIC", required = true)]
    topics: Vec<String>,

    /// Only these partitions
    #[arg(
        short,
        long = "partition",
        value_name = "N[,...]",
        value_delimiter = ','
    )]
    partitions: Vec<i32>,

    /// Where there is no leader, take any live replica, and lose the records that it lacks
    #[arg(long)]
    unclean_losing_records: bool,

    #[command(flatten)]
    common: Common,
}

impl Elect {
    pub async fn run(self) -> Result {
        let admin = self.common.admin_to_change().await?;
        let election = if self.unclean_losing_records {
            Election::UncleanLosingRecords
        } else {
            Election::Preferred
        };
        let partitions = partitions::find(&admin, &self.topics, &self.partitions).await?;
        let results = admin.elect_leaders(election, partitions).await;
        let rows = Listing::of("topic partition result", results, |rows, at, was_needed| {
            let word = if was_needed { "elected" } else { "not-needed" };
            row!(rows, at.topic(), at.partition(), word);
        });
        rows.print(self.common.json).await
    }
}
