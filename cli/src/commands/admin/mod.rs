//! The commands that administer a cluster. Each makes a [`Listing`], and one place prints it.

mod acls;
mod cluster;
mod configs;
mod confirm;
mod describe_group;
mod groups;
pub mod listing;
mod partitions;
mod quotas;
mod reassignments;
mod reset;
mod secret;
mod tokens;
mod topics;
mod transactions;
mod undo;
mod users;

use steady_kafka::Client;
use steady_kafka::admin::Admin;

use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::signal::Stop;
use confirm::Confirm;
use listing::Listing;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List, describe, create, grow, trim and delete topics
    #[command(subcommand)]
    Topics(topics::Action),
    /// List, describe, reset and delete groups of every kind
    #[command(subcommand)]
    Groups(groups::Action),
    /// Read and change the settings of topics, brokers and groups
    #[command(subcommand)]
    Configs(configs::Action),
    /// List the live brokers
    Cluster(Common),
    /// List, add and delete access rules
    #[command(subcommand)]
    Acls(acls::Action),
    /// List and change the limits on clients
    #[command(subcommand)]
    Quotas(quotas::Action),
    /// List SCRAM users, and set or delete their passwords
    #[command(subcommand)]
    Users(users::Action),
    /// Create, list, renew and expire delegation tokens
    #[command(subcommand)]
    Tokens(tokens::Action),
    /// See what the brokers' disks hold, and move replicas between them
    #[command(subcommand)]
    LogDirs(cluster::LogDirs),
    /// Move replicas between brokers
    #[command(subcommand)]
    Reassignments(reassignments::Action),
    /// Have leaders elected anew
    Elect(reassignments::Elect),
    /// List, describe and abort transactions
    #[command(subcommand)]
    Transactions(transactions::Action),
    /// List the producers that a topic's leaders remember
    Producers(transactions::Producers),
}

/// The flags of every administrative command.
#[derive(clap::Args)]
pub struct Common {
    /// Print a JSON object for each row
    #[arg(short = 'J', long)]
    json: bool,

    #[command(flatten)]
    connection: Connection,
}

impl Common {
    async fn admin(&self) -> Result<Admin> {
        Ok(Admin::new(&self.connection.connect().await?))
    }

    /// Connects for a change, and says to which cluster.
    async fn admin_to_change(&self) -> Result<Admin> {
        Ok(Admin::new(&self.client_to_change().await?))
    }

    /// The same for a change that may have to read records.
    async fn client_to_change(&self) -> Result<Client> {
        let client = self.connection.connect().await?;
        self.connection.announce(&Admin::new(&client)).await?;
        Ok(client)
    }

    /// The same for a change that must be confirmed. `change` completes "this would ...".
    async fn admin_to_destroy(&self, confirm: Confirm, change: &str) -> Result<Admin> {
        if confirm.is_given() {
            return self.admin_to_change().await;
        }
        let admin = self.admin().await?;
        let cluster = self.connection.describe(&admin).await?;
        confirm::ask(&format!("{change}, on {cluster}")).await?;
        Ok(admin)
    }

    /// Connects, does `work` and prints what it gives.
    async fn show(&self, work: impl AsyncFnOnce(&Admin) -> Result<Listing>) -> Result {
        work(&self.admin().await?).await?.print(self.json).await
    }
}

/// The flags of a listing with rows of many topics.
#[derive(clap::Args)]
pub struct ByTopic {
    /// Only this topic; repeatable
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,

    #[command(flatten)]
    common: Common,
}

impl ByTopic {
    async fn show(&self, work: impl AsyncFnOnce(&Admin) -> Result<Listing>) -> Result {
        let filtered = async |admin: &Admin| {
            // A misspelt topic must not look like one that has no rows.
            admin.describe_topics(&self.topics).await.all()?;
            Ok(work(admin).await?.only_topics(&self.topics))
        };
        self.common.show(filtered).await
    }
}

/// The flag of the changes that the brokers can check.
#[derive(clap::Args, Clone, Copy)]
pub struct Validate {
    /// Only ask the brokers whether they would make the change
    #[arg(long)]
    validate_only: bool,
}

impl Validate {
    /// The result of an item that has succeeded. `done` is the word for a change that is made.
    fn word(self, done: &str) -> &str {
        if self.validate_only { "valid" } else { done }
    }
}

impl Command {
    pub async fn run(self, stop: &Stop) -> Result {
        let is_endless =
            matches!(&self, Self::Groups(groups::Action::Describe(args)) if args.watch);
        let work = async {
            match self {
                Self::Topics(action) => action.run().await,
                Self::Groups(action) => action.run().await,
                Self::Configs(action) => action.run().await,
                Self::Cluster(common) => common.show(cluster::brokers).await,
                Self::Acls(action) => action.run().await,
                Self::Quotas(action) => action.run().await,
                Self::Users(action) => action.run().await,
                Self::Tokens(action) => action.run().await,
                Self::LogDirs(action) => action.run().await,
                Self::Reassignments(action) => action.run().await,
                Self::Elect(args) => args.run().await,
                Self::Transactions(action) => action.run().await,
                Self::Producers(args) => args.run().await,
            }
        };
        match stop.or(Box::pin(work)).await {
            Some(result) => result,
            None if is_endless => Ok(()),
            None => Err(stop.cut_short("before the end. A change that was sent may still be made")),
        }
    }
}

/// Splits `NAME=VALUE`. The error does not repeat the text, which may be a secret.
fn assignment(text: &str) -> Result<(&str, &str)> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.ok_or_else(|| Failure::usage("give a setting as NAME=VALUE, in one word"))
}
