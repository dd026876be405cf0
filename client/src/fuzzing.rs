//! Entry points to the private parsers, for the fuzz targets and the tests of limits.
//!
//! Only the `fuzzing` feature compiles them, and no feature of `steady-kafka` turns it on.

use std::sync::Arc;

pub use crate::address::Address;
pub use crate::metrics_push::fuzzing::Telemetry;
#[cfg(feature = "kerberos")]
pub use crate::sasl::kerberos_exchange;
pub use crate::sasl::{read_region, read_token_reply};
pub use crate::tls::{read_store, verify_broker};

use crate::config::{RegistrySettings, Role, Settings};
#[cfg(feature = "socks5")]
use crate::environment::Stream;
use crate::{Client, Result, Sasl, SaslMechanism};

/// The settings that the bytes of a properties file give.
pub fn read_properties(file: &[u8]) -> Result<Settings> {
    let builder = Client::builder()
        .check_for(Role::Producer)
        .check_for(Role::Consumer);
    let mut builder = builder.file_contents("the file", file)?;
    builder.resolve()?;
    Ok(builder.settings)
}

/// As [`read_properties`], with a schema registry's settings too. `config.providers` is left out, so
/// no input can read a file or a variable.
pub fn read_properties_alone(file: &[u8]) -> Result<(Settings, Result<RegistrySettings>)> {
    let builder = Client::builder()
        .check_for(Role::Producer)
        .check_for(Role::Consumer);
    let mut builder = builder.file_contents("the file", file)?;
    builder.unresolved.forget_providers();
    let registry = builder.registry_settings();
    builder.resolve()?;
    Ok((builder.settings, registry))
}

/// Asks the SOCKS5 proxy at the other end of `stream` for a broker. An empty login is none.
#[cfg(feature = "socks5")]
pub async fn socks5_connect(stream: impl Stream, login: (&str, &str)) -> Result<Box<dyn Stream>> {
    let target = Address {
        host: "broker".into(),
        port: 9092,
    };
    crate::route::socks5::connect(Box::new(stream), login, &target, Default::default()).await
}

/// The mechanism behind a login.
pub fn mechanism(sasl: &Sasl) -> Result<Arc<dyn SaslMechanism>> {
    sasl.mechanism()
}
