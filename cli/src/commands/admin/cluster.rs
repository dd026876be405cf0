//! `steady cluster` and `steady log-dirs`.

use steady_kafka::admin::Admin;

use super::listing::{Listing, row};
use super::partitions::{Partitions, done};
use super::{ByTopic, Common};
use crate::exit::Result;

pub async fn brokers(admin: &Admin) -> Result<Listing> {
    let cluster = admin.describe_cluster().await?;
    let mut rows = Listing::new("broker host port rack controller cluster");
    for broker in cluster.brokers() {
        let is_controller = cluster.controller() == Some(broker.id());
        row!(
            rows,
            broker.id(),
            broker.host(),
            broker.port(),
            broker.rack(),
            is_controller,
            cluster.id()
        );
    }
    Ok(rows)
}

#[derive(clap::Subcommand)]
pub enum LogDirs {
    /// Show each directory and how full it is
    List(Common),
    /// Show each replica and its size
    Replicas(ByTopic),
    /// Move a broker's replicas to another of its directories
    Move {
        #[command(flatten)]
        partitions: Partitions,
        /// The broker
        #[arg(long, value_name = "ID")]
        broker: i32,
        /// The directory, as `list` shows it
        #[arg(long, value_name = "PATH")]
        to: String,
        #[command(flatten)]
        common: Common,
    },
}

impl LogDirs {
    pub async fn run(self) -> Result {
        match self {
            Self::List(common) => common.show(directories).await,
            Self::Replicas(topics) => topics.show(replicas).await,
            Self::Move {
                partitions,
                broker,
                to,
                common,
            } => {
                let admin = common.admin_to_change().await?;
                let results = admin
                    .move_to_log_dir(broker, &to, partitions.find(&admin).await?)
                    .await;
                done(results, "moving").print(common.json).await
            }
        }
    }
}

async fn directories(admin: &Admin) -> Result<Listing> {
    let columns = "broker path replicas bytes usable_bytes total_bytes error";
    Ok(Listing::of(
        columns,
        admin.describe_log_dirs().await?,
        |rows, broker, dirs| {
            for dir in dirs {
                let bytes: i64 = dir.replicas().iter().map(|replica| replica.bytes()).sum();
                let error = dir.error().map(ToString::to_string);
                row!(
                    rows,
                    broker,
                    dir.path(),
                    dir.replicas().len(),
                    bytes,
                    dir.usable_bytes(),
                    dir.total_bytes(),
                    error
                );
            }
        },
    ))
}

async fn replicas(admin: &Admin) -> Result<Listing> {
    let columns = "broker path topic partition bytes lag future";
    Ok(Listing::of(
        columns,
        admin.describe_log_dirs().await?,
        |rows, broker, dirs| {
            for dir in dirs {
                for replica in dir.replicas() {
                    let at = replica.partition();
                    row!(
                        rows,
                        broker,
                        dir.path(),
                        at.topic(),
                        at.partition(),
                        replica.bytes(),
                        replica.lag(),
                        replica.is_future()
                    );
                }
            }
        },
    ))
}
