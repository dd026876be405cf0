//! Turns the security properties, taken together, into settings.

use super::Settings;
use super::field::choose;
use super::load::Held;
use crate::error::Result;

/// Refuses whatever asks for more than plaintext, so that nothing travels less safely than asked.
pub(super) fn resolve(held: &Held, _settings: &mut Settings) -> Result<()> {
    if let Some(protocol) = held.get("security.protocol") {
        choose(&protocol.value, &[("plaintext", ())])
            .map_err(|_| protocol.refuse("only plaintext is supported"))?;
    }
    match held.get("sasl.jaas.config") {
        Some(login) => Err(login.refuse("a login needs a security.protocol with SASL")),
        None => Ok(()),
    }
}
