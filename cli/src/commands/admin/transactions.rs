//! `steady transactions` and `steady producers`.

use steady_kafka::admin::Admin;

use super::Common;
use super::confirm::{Confirm, listed};
use super::listing::{Listing, row};
use super::partitions::Partitions;
use crate::exit::Result;

#[derive(clap::Subcommand)]
pub enum Action {
    /// List every transactional id
    List(Common),
    /// Show the latest transaction of each id
    Describe(Named),
    /// Abort the open transaction of each id, and fence its producer. It asks first, or needs --execute
    Abort {
        #[command(flatten)]
        confirm: Confirm,
        #[command(flatten)]
        named: Named,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// The transactional ids
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,

    #[command(flatten)]
    common: Common,
}

impl Action {
    pub async fn run(self) -> Result {
        match self {
            Self::List(common) => common.show(list).await,
            Self::Describe(Named { ids, common }) => {
                common.show(async |admin| describe(admin, ids).await).await
            }
            Self::Abort {
                confirm,
                named: Named { ids, common },
            } => {
                let change = format!(
                    "abort the transaction and stop the producer of {}",
                    listed("id", &ids)
                );
                let admin = common.admin_to_destroy(confirm, &change).await?;
                abort(&admin, ids).await?.print(common.json).await
            }
        }
    }
}

async fn list(admin: &Admin) -> Result<Listing> {
    Ok(Listing::of(
        "id coordinator",
        admin.list_transactions().await?,
        |rows, broker, ids| {
            ids.iter().for_each(|id| row!(rows, id, broker));
        },
    ))
}

async fn describe(admin: &Admin, ids: Vec<String>) -> Result<Listing> {
    let columns = "id state coordinator producer_id epoch timeout_ms started partitions";
    Ok(Listing::of(
        columns,
        admin.describe_transactions(ids).await,
        |rows, id, t| {
            let partitions = t
                .partitions()
                .iter()
                .map(|at| format!("{}:{}", at.topic(), at.partition()));
            let (partitions, timeout) =
                (Vec::from_iter(partitions), t.timeout().as_millis() as u64);
            row!(
                rows,
                id,
                t.state(),
                t.coordinator(),
                t.producer_id(),
                t.producer_epoch(),
                timeout,
                t.started_millis(),
                partitions
            );
        },
    ))
}

async fn abort(admin: &Admin, ids: Vec<String>) -> Result<Listing> {
    // Fencing would register a misspelt id and call that a success.
    let mut rows = Listing::new("id result");
    let known = rows.succeeded(admin.describe_transactions(ids).await);
    let fenced = admin
        .fence_producers(known.into_iter().map(|(id, _)| id))
        .await;
    for (id, ()) in rows.succeeded(fenced) {
        row!(rows, id, "fenced");
    }
    Ok(rows)
}

#[derive(clap::Args)]
pub struct Producers {
    #[command(flatten)]
    partitions: Partitions,

    #[command(flatten)]
    common: Common,
}

impl Producers {
    pub async fn run(self) -> Result {
        let admin = self.common.admin().await?;
        let found = admin
            .describe_producers(self.partitions.find(&admin).await?)
            .await;
        let columns =
            "topic partition producer_id epoch last_sequence last_timestamp transaction_start";
        let rows = Listing::of(columns, found, |rows, at, producers| {
            for p in producers {
                row!(
                    rows,
                    at.topic(),
                    at.partition(),
                    p.id(),
                    p.epoch(),
                    p.last_sequence(),
                    p.last_timestamp_millis(),
                    p.transaction_start()
                );
            }
        });
        rows.print(self.common.json).await
    }
}
