//! What a command of `--exec` learns of a record from its environment.
//!
//! A record's author chooses its key and headers. So no header can name a variable outside its own
//! prefix or stand in for another header, and no record can make the environment too large to start.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Once;

use base64::prelude::{BASE64_STANDARD, Engine};
use steady_kafka::{HandlerError, MessageRef};
use tokio::process::Command;

use super::shown::Shown;
use crate::json;

/// For the key, and for the headers as JSON. In base64 this is still below the 128 KiB that Linux
/// allows one variable.
const MAX_BYTES: usize = 64 << 10;

/// What the JSON of a header adds to its name and value, at the least.
const HEADER_OVERHEAD: usize = r#"{"key":"","value":""}"#.len();

const HEADER_PREFIX: &str = "KAFKA_HEADER_";

const VARIABLES: [&str; 9] = [
    "KAFKA_TOPIC",
    "KAFKA_PARTITION",
    "KAFKA_OFFSET",
    "KAFKA_TIMESTAMP",
    "KAFKA_KEY",
    "KAFKA_KEY_BASE64",
    "KAFKA_VALUE_SIZE",
    "KAFKA_HEADERS",
    "KAFKA_BATCH_SIZE",
];

/// Our own variables that would pass for facts about the input, as those of an outer `--exec` would.
pub fn not_to_inherit() -> Vec<OsString> {
    let names = std::env::vars_os().map(|(name, _)| name);
    let is_ours = |name: &str| VARIABLES.contains(&name) || name.starts_with(HEADER_PREFIX);
    Vec::from_iter(names.filter(|name| name.to_str().is_some_and(is_ours)))
}

/// Puts all of a record but its value into the command's environment.
pub fn describe(record: &Shown<'_>, command: &mut Command) -> Result<(), HandlerError> {
    let message = &record.message;
    let size = record.value().map_or(-1, |value| value.len() as i64);
    command
        .env("KAFKA_TOPIC", message.topic())
        .env("KAFKA_PARTITION", message.partition().to_string())
        .env("KAFKA_OFFSET", message.offset().to_string())
        .env("KAFKA_VALUE_SIZE", size.to_string());
    if let Some(millis) = message.timestamp_millis() {
        command.env("KAFKA_TIMESTAMP", millis.to_string());
    }
    describe_headers(message, command);
    (record.key()).map_or(Ok(()), |key| describe_key(key, command))
}

fn describe_key(key: &[u8], command: &mut Command) -> Result<(), HandlerError> {
    if key.len() > MAX_BYTES {
        let size = key.len();
        return Err(HandlerError::permanent(format!(
            "its key has {size} bytes, and at most {MAX_BYTES} fit in the command's environment"
        )));
    }
    command.env("KAFKA_KEY_BASE64", BASE64_STANDARD.encode(key));
    if key.contains(&0) {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            tracing::warn!("KAFKA_KEY is unset for keys with a NUL byte. Use KAFKA_KEY_BASE64");
        });
    } else {
        command.env("KAFKA_KEY", OsStr::from_bytes(key));
    }
    Ok(())
}

fn describe_headers(message: &MessageRef<'_>, command: &mut Command) {
    if let Some(list) = headers_as_json(message) {
        command.env("KAFKA_HEADERS", OsStr::from_bytes(&list));
    } else {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            tracing::warn!(
                "KAFKA_HEADERS is unset for records whose headers take over {MAX_BYTES} bytes as \
                 JSON, and so may the largest {HEADER_PREFIX}* be. With --batch 1 the command gets \
                 all headers on stdin"
            );
        });
    }
    // The name that each variable stands for, or `None` if several do, and its last value.
    let mut variables = BTreeMap::new();
    for (name, value) in message.headers() {
        let spelt = name.iter().map(|byte| match byte.is_ascii_alphanumeric() {
            true => char::from(byte.to_ascii_uppercase()),
            false => '_',
        });
        let variable = String::from_iter(HEADER_PREFIX.chars().chain(spelt));
        let (only, last) = variables.entry(variable).or_insert((Some(name), None));
        (*only, *last) = (only.filter(|only| *only == name), value);
    }
    let mut variables = Vec::from_iter(variables.into_iter().filter_map(|(variable, header)| {
        let value = header.0.and(header.1).filter(|value| !value.contains(&0))?;
        Some((
            HEADER_OVERHEAD + variable.len() - HEADER_PREFIX.len() + value.len(),
            variable,
            value,
        ))
    }));
    // The smallest come first, so that one large header does not hide the others.
    variables.sort_unstable();
    let mut total = 0;
    for (size, variable, value) in variables {
        total += size;
        if total > MAX_BYTES {
            break;
        }
        command.env(variable, OsStr::from_bytes(value));
    }
}

/// `None` if that would be too large.
fn headers_as_json(message: &MessageRef<'_>) -> Option<Vec<u8>> {
    let sizes = (message.headers())
        .map(|(name, value)| HEADER_OVERHEAD + name.len() + value.map_or(0, <[u8]>::len));
    if sizes.sum::<usize>() > MAX_BYTES {
        return None;
    }
    let mut list = Vec::new();
    json::write_headers(message.headers(), &mut list);
    (list.len() <= MAX_BYTES).then_some(list)
}
