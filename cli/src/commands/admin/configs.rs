//! `steady configs`.

use steady_kafka::admin::{ConfigChanges, ConfigResource};

use super::listing::{Listing, row};
use super::{Common, Validate, assignment, secret};
use crate::exit::{Failure, Result};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show the settings that were set on a topic, broker or group
    Describe {
        #[command(flatten)]
        target: Target,
        /// Also show those that it inherits
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Change some settings, and leave the others as they are
    Alter {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        changes: Changes,
        #[command(flatten)]
        validate: Validate,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// A topic
    #[arg(short, long)]
    topic: Option<String>,
    /// A group
    #[arg(short = 'G', long)]
    group: Option<String>,
    /// One broker
    #[arg(long, value_name = "ID")]
    broker: Option<i32>,
    /// What goes for every broker that has no setting of its own
    #[arg(long)]
    all_brokers: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Changes {
    /// Give a setting a value; repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// Give a setting the value on stdin. A secret can be given in no other way
    #[arg(long, value_name = "NAME")]
    set_from_stdin: Option<String>,
    /// Return a setting to what it would inherit; repeatable
    #[arg(long, value_name = "NAME")]
    unset: Vec<String>,
    /// Add an item to a list; repeatable
    #[arg(long, value_name = "NAME=ITEM")]
    append: Vec<String>,
    /// Take an item from a list; repeatable
    #[arg(long, value_name = "NAME=ITEM")]
    subtract: Vec<String>,
}

impl Target {
    fn resource(self) -> ConfigResource {
        (self.topic.map(ConfigResource::Topic))
            .or(self.group.map(ConfigResource::Group))
            .or(self.broker.map(ConfigResource::Broker))
            .unwrap_or(ConfigResource::AllBrokers)
    }
}

impl Changes {
    async fn gather(self) -> Result<ConfigChanges> {
        let mut changes = self
            .unset
            .into_iter()
            .fold(ConfigChanges::new(), ConfigChanges::unset);
        for text in &self.set {
            let (name, value) = public(text)?;
            changes = changes.set(name, value);
        }
        for text in &self.append {
            let (name, item) = public(text)?;
            changes = changes.append(name, item);
        }
        for text in &self.subtract {
            let (name, item) = public(text)?;
            changes = changes.subtract(name, item);
        }
        if let Some(name) = self.set_from_stdin {
            changes = changes.set(name, secret::read().await?);
        }
        Ok(changes)
    }
}

fn public(text: &str) -> Result<(&str, &str)> {
    match assignment(text)? {
        (name, _) if ConfigChanges::is_secret(name) => Err(Failure::usage(format!(
            "{name:?} is a secret, which other users could see on the command line. Use --set-from-stdin"
        ))),
        pair => Ok(pair),
    }
}

impl Action {
    pub async fn run(self) -> Result {
        match self {
            Self::Describe {
                target,
                all,
                common,
            } => {
                let found = common
                    .admin()
                    .await?
                    .describe_configs([target.resource()])
                    .await;
                let rows = Listing::of(
                    "name override secret read_only value",
                    found,
                    |rows, _, entries| {
                        for e in entries.iter().filter(|entry| all || entry.is_override()) {
                            row!(
                                rows,
                                e.name(),
                                e.is_override(),
                                e.is_secret(),
                                e.is_read_only(),
                                e.value()
                            );
                        }
                    },
                );
                rows.print(common.json).await
            }
            Self::Alter {
                target,
                changes,
                validate,
                common,
            } => {
                let changes = [(target.resource(), changes.gather().await?)];
                let admin = common.admin_to_change().await?;
                let results = match validate.validate_only {
                    true => admin.validate_only().alter_configs(changes).await,
                    false => admin.alter_configs(changes).await,
                };
                let rows = Listing::done("resource result", results, validate.word("changed"));
                rows.print(common.json).await
            }
        }
    }
}
