//! The settings of a cluster that the command line does not spell out.
//!
//! A profile is one source, and is never merged with another: each may hold the credentials of a
//! different cluster.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fmt};

use steady_kafka::{Client, ClientBuilder};

use crate::exit::{Failure, Result};

/// Names the profile that is the default cluster.
const CHOICE: &str = "STEADY_PROFILE";
/// The start of the variables that describe the default cluster.
pub const PREFIX: &str = "STEADY_DEFAULT";
const DEFAULT_NAME: &str = "default";
/// The variable from which the standard library takes the home directory.
const HOME: &str = if cfg!(windows) { "USERPROFILE" } else { "HOME" };

pub enum Profile {
    File { name: String, path: PathBuf },
    Variables,
}

impl Profile {
    /// The profile of this name. `chosen_by` is the flag or the variable that gave the name.
    pub fn named(name: &str, chosen_by: &str) -> Result<Self> {
        let is_plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
        if name.is_empty() || !name.chars().all(is_plain) {
            return Err(Failure::usage(format!(
                "{chosen_by} takes a name of letters, digits, '-', '_' and '.'. For a path, give -F"
            )));
        }
        let path = path_of(name).ok_or_else(|| {
            Failure::usage(format!(
                "{chosen_by} needs a config folder, and neither XDG_CONFIG_HOME nor {HOME} names one"
            ))
        })?;
        let name = name.into();
        Ok(Self::File { name, path })
    }

    /// The default cluster, if there is one.
    pub fn of_default_cluster() -> Result<Option<Self>> {
        let choice = env::var_os(CHOICE).filter(|name| !name.is_empty());
        match (choice, variables(PREFIX).next()) {
            (Some(_), Some((variable, _))) => Err(Failure::usage(format!(
                "{CHOICE} and {} both describe a default cluster. Unset one, or give --profile",
                variable.display()
            ))),
            (Some(name), None) => Self::named(&name.to_string_lossy(), CHOICE).map(Some),
            (None, Some(_)) => Ok(Some(Self::Variables)),
            (None, None) => {
                // A file that cannot be read, such as a broken link, is reported when it is loaded.
                let path = path_of(DEFAULT_NAME).filter(|path| path.symlink_metadata().is_ok());
                let name = DEFAULT_NAME.into();
                Ok(path.map(|path| Self::File { name, path }))
            }
        }
    }

    pub fn load(&self) -> Result<ClientBuilder> {
        Ok(match self {
            Self::File { path, .. } => Client::builder().properties_file(path)?,
            Self::Variables => Client::builder().env(PREFIX)?,
        })
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { name, .. } => write!(f, "profile {name:?}"),
            Self::Variables => write!(f, "the variables {PREFIX}_*"),
        }
    }
}

/// The variables that `--env prefix` reads.
pub fn variables(prefix: &str) -> impl Iterator<Item = (OsString, OsString)> + use<> {
    let start = format!("{}_", prefix.trim_end_matches('_'));
    env::vars_os().filter(move |(name, value)| {
        name.as_encoded_bytes().starts_with(start.as_bytes()) && !value.is_empty()
    })
}

/// The XDG specification has a relative path ignored, which also keeps the current directory from
/// choosing the cluster.
fn path_of(name: &str) -> Option<PathBuf> {
    let folders = [
        env::var_os("XDG_CONFIG_HOME").map(PathBuf::from),
        env::home_dir().map(|home| home.join(".config")),
    ];
    let folder = folders.into_iter().flatten().find(|it| it.is_absolute())?;
    Some(folder.join("steady").join(format!("{name}.properties")))
}
