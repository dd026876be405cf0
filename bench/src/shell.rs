//! The `steady` command and kcat as a shell runs them: from a file to a topic, or back.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::contender::Library;
use crate::workload::Workload;

/// How a file holds its records.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// `KEY=VALUE` lines.
    Lines,
    /// The lines of `-J`. kcat cannot read those, so it sends the same records as [`Self::Lines`].
    Json,
}

impl Format {
    fn as_input_of(self, library: Library) -> Self {
        match library {
            Library::Kcat => Self::Lines,
            _ => self,
        }
    }

    fn flag(self) -> &'static str {
        match self {
            Self::Lines => "-K =",
            Self::Json => "-J",
        }
    }
}

/// kcat gets the guarantees that `steady` has by default.
pub fn produce_flags(library: Library, format: Format) -> String {
    let verb = match library {
        Library::Kcat => "-P -X enable.idempotence=true",
        _ => "produce",
    };
    format!("{verb} -q {}", format.as_input_of(library).flag())
}

/// At its defaults, kcat waits for a second whenever 100,000 records are queued. It gets a queue
/// that holds them all, so that its work is timed and not that wait.
pub fn consume_flags(library: Library, format: Format, records: u64) -> String {
    let verb = match library {
        Library::Kcat => {
            "-C -X check.crcs=true -X queued.min.messages=10000000 \
             -X queued.max.messages.kbytes=2000000"
        }
        _ => "consume",
    };
    format!("{verb} -q -o beginning -c {records} {}", format.flag())
}

/// Writes the records of `workload` as `library` reads them. The JSON is that of a backup.
pub fn write_input(
    path: &Path,
    library: Library,
    format: Format,
    workload: &Workload,
    values: &[String],
) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
    let count = workload.partitions as usize;
    for (index, value) in (0..workload.records as usize).zip(values.iter().cycle()) {
        let key = index % workload.keys;
        match format.as_input_of(library) {
            Format::Lines => writeln!(file, "key-{key}={value}")?,
            Format::Json => writeln!(
                file,
                r#"{{"topic":"orders","partition":{},"offset":{},"timestamp":{now},"key":"key-{key}","value":{},"headers":[],"partition_count":{count}}}"#,
                key % count,
                index / count,
                json!(value),
            )?,
        }
    }
    Ok(file.into_inner()?.sync_all()?)
}

/// Checks that the output has a line for each record, and that each line has a value that was sent.
pub fn check_output(path: &Path, format: Format, records: u64, values: &[String]) -> Result<()> {
    let sent: HashSet<_> = values.iter().map(String::as_str).collect();
    let mut count = 0;
    for line in BufReader::new(File::open(path)?).lines() {
        let line = line?;
        let is_sent = match format {
            Format::Lines => line.split_once('=').map(|(_, value)| sent.contains(value)),
            Format::Json => {
                let object: Value = serde_json::from_str(&line)?;
                let value = object.get("value").or(object.get("payload"));
                value.and_then(Value::as_str).map(|it| sent.contains(it))
            }
        };
        ensure!(is_sent == Some(true), "this was not sent: {line:?}");
        count += 1;
    }
    ensure!(count == records, "it printed {count} records of {records}");
    Ok(())
}
