//! The flag that names a schema registry. Its other settings are properties, as a broker's are.

use steady_kafka::registry::{Registry, RegistryBuilder};

use crate::connection::Connection;
use crate::exit::{Failure, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Schema registry")]
pub struct RegistryUrl {
    /// The schema registry. It wins over the property schema.registry.url
    ///
    /// Its login and other settings come from -F, --env and -X, such as basic.auth.user.info.
    // No parser checks this, because clap's message would repeat a password in it.
    #[arg(short = 'r', long = "registry", value_name = "URL[,...]")]
    registry_url: Option<String>,
}

impl RegistryUrl {
    pub fn is_given(&self) -> bool {
        self.registry_url.is_some()
    }

    /// The registry that `-r` or the properties name, if they do. Does no network I/O.
    pub fn open_if_named(&self, connection: &Connection) -> Result<Option<Registry>> {
        let builder = RegistryBuilder::from(&connection.for_registry(self.is_given())?);
        let builder = (self.registry_url.iter()).fold(builder, RegistryBuilder::url);
        Ok(builder.build_if_named()?)
    }

    pub fn open(&self, connection: &Connection) -> Result<Registry> {
        self.open_if_named(connection)?.ok_or_else(|| {
            Failure::usage(
                "no schema registry is named: give -r URL, or the property schema.registry.url",
            )
        })
    }
}
