//! The flags that every command which talks to a cluster takes.
//!
//! A cluster comes from the flags or from one [`Profile`], and never from both, so that no
//! credentials are sent to brokers that they were not written down with.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::OnceLock;

use steady_kafka::admin::Admin;
use steady_kafka::{Client, ClientBuilder, Property, Role};

use crate::exit::{Failure, Result};
use crate::profile::{self, Profile};
use crate::{stderr, stdout, table};

/// The variables of the process that no child may have.
static WITHHELD: OnceLock<Vec<OsString>> = OnceLock::new();

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Bootstrap brokers. Without -b, -F, --env and --profile, the default cluster is used
    #[arg(short = 'b', long, value_name = "HOST:PORT[,...]")]
    brokers: Option<String>,

    /// A properties file, in Java's or librdkafka's spelling; repeatable
    #[arg(short = 'F', long = "config", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Read variables such as PREFIX_LINGER_MS. They win over -F
    #[arg(long, value_name = "PREFIX")]
    env: Option<String>,

    /// The cluster in ~/.config/steady/NAME.properties
    ///
    /// The default cluster is the profile that STEADY_PROFILE names, or else is in variables such
    /// as STEADY_DEFAULT_BOOTSTRAP_SERVERS, or else is the profile "default".
    #[arg(long, value_name = "NAME", conflicts_with_all = ["brokers", "files", "env"])]
    profile: Option<String>,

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
        self.names_a_cluster() || self.profile.is_some() || !self.properties.is_empty()
    }

    /// Whether the flags may name brokers of their own.
    fn names_a_cluster(&self) -> bool {
        self.brokers.is_some()
            || self.env.is_some()
            || !self.files.is_empty()
            || self.sets("bootstrap.servers")
    }

    /// Whether `-X` sets the property of this name.
    fn sets(&self, name: &str) -> bool {
        sets(&self.properties, name)
    }

    /// Takes `cluster`, a list of brokers or a `.properties` file, unless a flag was given.
    pub fn default_to(&mut self, cluster: String) {
        match cluster {
            _ if self.is_given() || cluster.is_empty() => {}
            file if file.ends_with(".properties") => self.files.push(file.into()),
            brokers => self.brokers = Some(brokers),
        }
    }

    /// The profile that the settings start from.
    fn profile(&self) -> Result<Option<Profile>> {
        match (&self.profile, self.names_a_cluster()) {
            (Some(_), true) => Err(mixed_profile()),
            (Some(name), false) => Profile::named(name, "--profile").map(Some),
            (None, true) => Ok(None),
            (None, false) => Profile::of_default_cluster(),
        }
    }

    /// The settings from every source but `-b`. Does no network I/O.
    fn properties(&self) -> Result<&ClientBuilder> {
        if let Some(loaded) = self.loaded.get() {
            return Ok(loaded);
        }
        WITHHELD.get_or_init(|| self.secret_variables());
        let mut builder = match self.profile()? {
            Some(profile) => profile.load()?,
            None => Client::builder(),
        };
        builder = with_files(builder, &self.files, "-X")?;
        if let Some(prefix) = &self.env {
            builder = builder.env(prefix)?;
        }
        let builder = with_properties(builder, &self.properties, "-X")?;
        Ok(self.loaded.get_or_init(|| builder))
    }

    /// The settings for a schema registry. One that the command line names, as it does if it
    /// `has_url`, gets nothing from a profile, whose login may be for another.
    pub fn for_registry(&self, has_url: bool) -> Result<ClientBuilder> {
        match (has_url || self.sets("schema.registry.url")) && self.profile()?.is_some() {
            true => with_properties(Client::builder(), &self.properties, "-X"),
            false => self.properties().cloned(),
        }
    }

    /// `builder` with those properties of `-X` that only producers read. None is a credential.
    pub fn with_producer_properties(&self, builder: ClientBuilder) -> Result<ClientBuilder> {
        let mut properties = self.properties.clone();
        properties.retain(|it| property_of(it).is_some_and(|it| it.role() == Some(Role::Producer)));
        with_properties(builder, &properties, "-X")
    }

    /// Such as `the cluster at kafka-1:9092 (id "Qk3", from profile "prod")`.
    pub async fn describe(&self, admin: &Admin) -> Result<String> {
        let cluster = admin.describe_cluster().await?;
        let first = cluster.brokers().first();
        let address = (self.brokers.clone())
            .or(first.map(|it| format!("{}:{}", it.host(), it.port())))
            .unwrap_or_default();
        let id = cluster.id().map(|id| format!("id {id:?}"));
        let profile = self.profile()?.map(|profile| format!("from {profile}"));
        Ok(
            match Vec::from_iter(id.into_iter().chain(profile)).join(", ") {
                details if details.is_empty() => format!("the cluster at {address}"),
                details => format!("the cluster at {address} ({details})"),
            },
        )
    }

    /// Says which cluster is about to be changed, unless the command line does.
    pub async fn announce(&self, admin: &Admin) -> Result {
        if self.brokers.is_none() {
            stderr::note(format!("acting on {}", self.describe(admin).await?));
        }
        Ok(())
    }

    /// The variables of `--env` and of the default cluster, but for those known to hold no secret.
    fn secret_variables(&self) -> Vec<OsString> {
        let prefixes = self.env.as_deref().into_iter().chain([profile::PREFIX]);
        let of_prefix = |prefix: &str| {
            let start = prefix.trim_end_matches('_').len() + 1;
            profile::variables(prefix).filter_map(move |(name, value)| {
                let property = name.to_str().and_then(|it| Property::find(&it[start..]));
                // A URL can have a password before its host.
                let is_public = property.is_some_and(|it| !it.is_secret())
                    && !value.as_encoded_bytes().contains(&b'@');
                (!is_public).then_some(name)
            })
        };
        prefixes.flat_map(of_prefix).collect()
    }

    /// The settings from every source. Does no network I/O.
    pub fn builder(&self) -> Result<ClientBuilder> {
        let builder = self.properties()?.clone();
        match &self.brokers {
            Some(brokers) => Ok(builder.bootstrap(brokers)),
            None if !self.is_given() && self.profile()?.is_none() => Err(Failure::usage(
                "no broker to connect to: give -b HOST:PORT, -F FILE or --profile NAME, or set a \
                 default cluster",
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
        match (builder.connect().await, self.profile()?) {
            (Err(error), Some(profile)) => Err(Failure::from(error).context(&profile.to_string())),
            (client, _) => Ok(client?),
        }
    }
}

/// The settings of the profile that `flag` names, which `properties` may not lead elsewhere.
pub fn load_profile(name: &str, flag: &str, properties: &[String]) -> Result<ClientBuilder> {
    match sets(properties, "bootstrap.servers") {
        true => Err(mixed_profile()),
        false => Profile::named(name, flag)?.load(),
    }
}

fn mixed_profile() -> Failure {
    Failure::usage(
        "a profile has its own brokers, and its credentials are sent to no others. Leave out the \
         profile, or the property bootstrap.servers",
    )
}

fn sets(properties: &[String], name: &str) -> bool {
    (properties.iter()).any(|text| property_of(text).is_some_and(|it| it.name() == name))
}

/// The property that `KEY=VALUE` sets.
fn property_of(text: &str) -> Option<&'static Property> {
    Property::find(text.split_once('=')?.0)
}

/// Reads each file. A property in the place of one is not repeated, since it may be a secret.
/// `flag` is the one that takes this cluster's properties.
pub fn with_files(
    mut builder: ClientBuilder,
    files: &[PathBuf],
    flag: &str,
) -> Result<ClientBuilder> {
    for file in files {
        if file.to_str().and_then(property_of).is_some() && !file.exists() {
            return Err(Failure::usage(format!(
                "a property stands in the place of a file's name. Give it with {flag}"
            )));
        }
        builder = builder.properties_file(file)?;
    }
    Ok(builder)
}

/// Sets each `KEY=VALUE` that was given with `flag`.
pub fn with_properties(
    mut builder: ClientBuilder,
    properties: &[String],
    flag: &str,
) -> Result<ClientBuilder> {
    for property in properties {
        if property == "dump" {
            return Err(Failure::usage(
                "there is no -X dump, which would print secrets. `-X list` prints the defaults, \
                 and `steady doctor` checks the settings",
            ));
        }
        // Split here and not by clap, whose message would repeat a secret.
        let (key, value) = (property.split_once('='))
            .ok_or_else(|| Failure::usage(format!("{flag} takes KEY=VALUE, as one word")))?;
        builder = builder.property(key, value)?;
    }
    Ok(builder)
}

/// Keeps the secrets that variables gave to this program out of a child's environment.
#[cfg(unix)]
pub fn withhold_secrets(child: &mut tokio::process::Command) {
    for name in WITHHELD.get().into_iter().flatten() {
        child.env_remove(name);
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
