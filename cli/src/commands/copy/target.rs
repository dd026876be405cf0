//! The flags of a copy whose target is on another cluster.

use std::path::PathBuf;

use steady_kafka::{Client, ClientBuilder, MirrorBuilder};

use crate::connection::{Connection, load_profile, with_files, with_properties};
use crate::exit::Result;

#[derive(clap::Args)]
#[command(next_help_heading = "A target on another cluster")]
#[command(group = clap::ArgGroup::new("elsewhere").multiple(true))]
pub struct Target {
    /// Its bootstrap brokers. It gets none of the source's credentials
    #[arg(long, value_name = "HOST:PORT[,...]", group = "elsewhere")]
    to_brokers: Option<String>,

    /// Its properties file; repeatable
    #[arg(long, value_name = "FILE", group = "elsewhere")]
    to_config: Vec<PathBuf>,

    /// Its profile
    #[arg(long, value_name = "NAME", group = "elsewhere")]
    #[arg(conflicts_with_all = ["to_brokers", "to_config"])]
    to_profile: Option<String>,

    /// One of its properties; repeatable. It also gets the producers' properties of -X
    #[arg(long, value_name = "KEY=VALUE", requires = "elsewhere")]
    to_property: Vec<String>,

    /// Start although the target has had records and the group has no place. For a first run only
    #[arg(long, requires = "elsewhere")]
    append: bool,

    /// Copy to a topic that replaces timestamps (LogAppendTime)
    #[arg(long, requires = "elsewhere")]
    allow_restamping: bool,
}

impl Target {
    pub fn is_given(&self) -> bool {
        self.to_brokers.is_some() || self.to_profile.is_some() || !self.to_config.is_empty()
    }

    /// The target's settings. Does no network I/O.
    pub fn builder(&self, source: &Connection) -> Result<ClientBuilder> {
        let builder = match &self.to_profile {
            Some(name) => load_profile(name, "--to-profile", &self.to_property)?,
            None => Client::builder(),
        };
        let builder = with_files(builder, &self.to_config, "--to-property")?;
        // Nothing is produced on the source, so these can only be meant for the target.
        let builder = source.with_producer_properties(builder)?;
        let builder = with_properties(builder, &self.to_property, "--to-property")?;
        Ok((self.to_brokers.iter()).fold(builder, ClientBuilder::bootstrap))
    }

    pub fn configure(&self, mirror: MirrorBuilder) -> MirrorBuilder {
        mirror
            .append(self.append)
            .allow_restamping(self.allow_restamping)
    }
}
