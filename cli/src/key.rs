//! The flags that give a key: the one to send, or the one to find.

use std::ffi::OsString;

use base64::prelude::{BASE64_STANDARD, Engine};

#[derive(clap::Args)]
#[group(id = "key_flags", multiple = false)]
pub struct KeyFlags {
    /// The key of the records, exactly as it is typed
    #[arg(short, long, allow_hyphen_values = true)]
    key: Option<OsString>,

    /// The same for a key that is not text, as --json shows it
    #[arg(long, value_name = "BASE64", value_parser = decode)]
    key_base64: Option<Box<[u8]>>,
}

impl KeyFlags {
    pub fn bytes(&self) -> Option<&[u8]> {
        (self.key.as_ref().map(|key| key.as_encoded_bytes())).or(self.key_base64.as_deref())
    }

    /// Whether the key was given to `--key`.
    pub fn is_text(&self) -> bool {
        self.key.is_some()
    }
}

fn decode(text: &str) -> Result<Box<[u8]>, &'static str> {
    let bytes = BASE64_STANDARD.decode(text);
    bytes
        .map(Into::into)
        .map_err(|_| "give standard, padded base64")
}
