//! Kafka's rule for topic names.

use crate::error::{Error, ErrorKind, Result};

const MAX_LEN: usize = 249;

/// Refuses a name that no topic can have, so that it fails at once and not after a wait.
pub fn check_topic_name(name: &str) -> Result<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if !matches!(name, "" | "." | "..") && name.len() <= MAX_LEN && name.bytes().all(allowed) {
        return Ok(());
    }
    let shown: String = name.chars().take(MAX_LEN).collect();
    let message = format!(
        "{shown:?} is not a topic name: use 1 to {MAX_LEN} of a-z, A-Z, 0-9, '.', '_' and '-'"
    );
    Err(Error::new(ErrorKind::Config, message))
}
