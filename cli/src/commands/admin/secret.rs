//! Reads a secret from stdin. The command line would show it to every user of the machine.

use std::io::IsTerminal;

use tokio::io::AsyncReadExt;

use crate::exit::{Failure, Result};

const MAX_BYTES: usize = 1 << 20;

/// All of stdin, without the line ending that `echo` or an editor adds.
pub async fn read() -> Result<String> {
    if std::io::stdin().is_terminal() {
        return Err(Failure::usage(
            "the secret comes from stdin, and a terminal would show it. Pipe it in, or use < FILE",
        ));
    }
    let mut bytes = Vec::new();
    let read = tokio::io::stdin()
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .await;
    read.map_err(|why| Failure::failed(format!("cannot read stdin: {why}")))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    match text.trim_end_matches(['\r', '\n']) {
        _ if bytes.len() > MAX_BYTES => Err(Failure::usage("the secret on stdin is over 1 MiB")),
        _ if is_malformed => Err(Failure::usage("the secret on stdin is not UTF-8")),
        "" => Err(Failure::usage("the secret on stdin is empty")),
        secret => Ok(secret.into()),
    }
}
