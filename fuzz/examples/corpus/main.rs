//! Moves inputs into and out of `fuzz/corpus`, where the fuzzer works.

mod brokers;
mod openssl;

use std::fs;
use std::path::PathBuf;

use steady_kafka_fuzz::{batches, corpus, fetch_stream, groups, logins, messages, schemas, text};

const USAGE: &str = "\
give one of:
  seed           add the committed corpora, and what our own encoders, OpenSSL and keytool write
  capture        add the replies of real brokers
  pack TARGET    replace a committed corpus with what the fuzzer has";

fn directory(target: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "corpus", target]
        .iter()
        .collect()
}

fn add(target: &str, inputs: impl IntoIterator<Item = Vec<u8>>) {
    fs::create_dir_all(directory(target)).unwrap();
    for input in inputs {
        let name = format!("{:08x}-{}", crc32c::crc32c(&input), input.len());
        fs::write(directory(target).join(name), input).unwrap();
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), &'static str> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["seed"] => {
            for (target, seeds) in [
                ("batches", batches::seeds()),
                ("fetch_stream", fetch_stream::seeds()),
                ("groups", groups::seeds()),
                ("logins", [logins::seeds(), openssl::seeds()].concat()),
                ("messages", messages::seeds()),
                ("schemas", schemas::seeds()),
                ("text", text::seeds()),
            ] {
                add(target, [seeds, corpus::load(target)].concat());
            }
        }
        ["capture"] => brokers::capture().await,
        ["pack", target] => {
            let files = fs::read_dir(directory(target)).unwrap();
            let inputs = files.map(|file| fs::read(file.unwrap().path()).unwrap());
            corpus::store(target, inputs.collect());
        }
        _ => {
            eprintln!("{USAGE}");
            return Err("unknown arguments");
        }
    }
    Ok(())
}
