//! The flags that every command which talks to a cluster takes.

use std::fmt;
use std::path::PathBuf;
use std::sync::OnceLock;

use steady_kafka::{Client, ClientBuilder, Property, Role};

use crate::exit::{Failure, Result};
use crate::stdout;
use crate::table;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Bootstrap brokers. There is no default
    #[arg(short = 'b', long, value_name = "HOST:PORT[,...]")]
    brokers: Option<String>,

    /// A properties file, in Java's or librdkafka's spelling; repeatable
    #[arg(short = 'F', long = "config", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Read variables such as PREFIX_LINGER_MS. They win over -F
    #[arg(long, value_name = "PREFIX")]
    env: Option<String>,

    /// One property; repeatable. It wins over -F and --env. `-X list` prints them all
    #[arg(short = 'X', long = "property", value_name = "KEY=VALUE", value_parser = not_list)]
    properties: Vec<String>,

    /// Files are read once, since one may be a pipe.
    #[arg(skip)]
    loaded: OnceLock<ClientBuilder>,
}

impl Connection {
    /// Whether any of these flags was given.
    pub fn is_given(&self) -> bool {
        self.brokers.is_some()
            || self.env.is_some()
            || !self.files.is_empty()
            || !self.properties.is_empty()
    }

    /// Takes `cluster`, a list of brokers or a `.properties` file, unless a flag was given.
    pub fn default_to(&mut self, cluster: String) {
        match cluster {
            _ if self.is_given() || cluster.is_empty() => {}
            file if file.ends_with(".properties") => self.files.push(file.into()),
            brokers => self.brokers = Some(brokers),
        }
    }

    /// The settings from every source but `-b`. Does no network I/O.
    pub fn properties(&self) -> Result<&ClientBuilder> {
        if let Some(loaded) = self.loaded.get() {
            return Ok(loaded);
        }
        let mut builder = Client::builder();
        for file in &self.files {
            builder = builder.properties_file(file)?;
        }
        if let Some(prefix) = &self.env {
            builder = builder.env(prefix)?;
        }
        for property in &self.properties {
            // Split here and not by clap, whose message would repeat a secret.
            let (key, value) = (property.split_once('='))
                .ok_or_else(|| Failure::usage("-X takes KEY=VALUE, or `list`"))?;
            builder = builder.property(key, value)?;
        }
        Ok(self.loaded.get_or_init(|| builder))
    }

    /// The settings from every source. Does no network I/O.
    pub fn builder(&self) -> Result<ClientBuilder> {
        let builder = self.properties()?.clone();
        match &self.brokers {
            Some(brokers) => Ok(builder.bootstrap(brokers)),
            None if !self.is_given() => Err(Failure::usage(
                "no broker to connect to: give -b HOST:PORT, or -F FILE",
            )),
            None => Ok(builder),
        }
    }

    pub async fn connect(&self) -> Result<Client> {
        self.connect_for(&[]).await
    }

    /// Reports an error in the properties of `roles` without waiting for a broker.
    pub async fn connect_for(&self, roles: &[Role]) -> Result<Client> {
        let builder = (roles.iter().copied()).fold(self.builder()?, ClientBuilder::check_for);
        Ok(builder.connect().await?)
    }
}

/// Ends parsing at `-X list`, which like `--help` needs none of a command's required flags.
#[derive(Debug)]
pub struct ListWanted;

impl fmt::Display for ListWanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the list of properties was asked for")
    }
}

impl std::error::Error for ListWanted {}

pub fn not_list(value: &str) -> Result<String, ListWanted> {
    match value {
        "list" | "help" => Err(ListWanted),
        _ => Ok(value.into()),
    }
}

/// Prints every property.
pub async fn list() -> Result {
    let row = |cells: [&str; 3]| cells.map(table::cell).to_vec();
    let mut rows = vec![row(["PROPERTY", "DEFAULT", "MEANING"])];
    for property in Property::all() {
        let default = property.default_value().unwrap_or_default();
        rows.push(row([property.name(), &default, property.description()]));
        let mut more = format!("Takes {}.", property.values());
        more.extend(
            property
                .aliases()
                .map(|alias| format!(" Also called {alias}.")),
        );
        rows.push(row(["", "", &more]));
    }
    stdout::print(table::aligned(&rows)).await
}
