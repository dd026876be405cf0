//! Entry points to the private parsers, for the fuzz targets and the tests of limits.
//!
//! Only the `fuzzing` feature compiles them, and no feature of `steady-kafka` turns it on.

use std::sync::Arc;

pub use crate::address::Address;
pub use crate::sasl::read_token_reply;
pub use crate::tls::read_store;

use crate::config::{Role, Settings};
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

/// The mechanism behind a login.
pub fn mechanism(sasl: &Sasl) -> Result<Arc<dyn SaslMechanism>> {
    sasl.mechanism()
}
