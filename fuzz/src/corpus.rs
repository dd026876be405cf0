//! The committed corpora: a file for each target, with an input on each line, in base 64.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

fn path(target: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "corpora", target]
        .iter()
        .collect()
}

/// The inputs of a target.
pub fn load(target: &str) -> Vec<Vec<u8>> {
    let text = fs::read_to_string(path(target)).unwrap();
    let inputs = text.lines().map(|line| BASE64_STANDARD.decode(line));
    inputs.collect::<Result<_, _>>().unwrap()
}

/// Replaces the inputs of a target.
pub fn store(target: &str, inputs: BTreeSet<Vec<u8>>) {
    let lines = inputs.iter().map(|it| BASE64_STANDARD.encode(it) + "\n");
    fs::write(path(target), lines.collect::<String>()).unwrap();
}
