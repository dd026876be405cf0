//! Loads a private key that signs something other than a handshake, from the same formats and with
//! the same crypto provider.

use std::sync::Arc;

use rustls::sign::SigningKey;

use super::contents::Request;
use super::provider::provider;
use super::{formats, mistake};
use crate::error::Result;

/// The key in the bytes of a file, or `None` if it is of a kind that the provider does not take.
pub(crate) fn signing_key(
    bytes: &[u8],
    password: Option<&str>,
) -> Result<Option<Arc<dyn SigningKey>>> {
    let request = Request {
        wants_keys: true,
        store_password: password,
        key_password: password,
    };
    let keys = formats::parse(bytes, request)?.keys;
    let key = match &keys[..] {
        [only] => only.key.clone_key(),
        [] => return Err(mistake("it holds no private key")),
        _ => {
            return Err(mistake(
                "it holds several keys. Keep only the one that signs",
            ));
        }
    };
    Ok(provider()?.key_provider.load_private_key(key).ok())
}
