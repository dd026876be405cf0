//! The records that `steady bench produce` sends.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use steady_kafka::Record;

use crate::lines::{Chunk, Lines, Rules};

const MAX_PAYLOAD_BYTES: u64 = 1 << 30;

/// The key and value of a record.
type Pair<'a> = (Option<&'a [u8]>, &'a [u8]);

/// Keys and values, each in a cycle of its own.
pub struct Load {
    topic: String,
    keys: Vec<Option<&'static [u8]>>,
    values: Vec<&'static [u8]>,
}

impl Load {
    /// The keys and values stay in memory until the process ends.
    pub fn read(topic: String, keys: Option<u32>, payload: &Path) -> io::Result<Self> {
        let all_keys = |count| {
            let text: String = (0..count).map(|n| format!("key-{n} ")).collect();
            let keys = text.leak().split_terminator(' ');
            keys.map(|key| Some(key.as_bytes())).collect()
        };
        let lines = read(payload)?.leak().iter().flat_map(Chunk::lines);
        Ok(Self {
            topic,
            keys: keys.map_or(vec![None], all_keys),
            values: lines.flatten().collect(),
        })
    }

    #[inline(always)]
    pub fn record<'a>(&'a self, (key, value): Pair<'a>) -> Record<'a> {
        Record::to(&self.topic).nullable_key(key).value(value)
    }

    /// The keys and values of the records with these numbers.
    #[inline]
    pub fn pairs(&self, numbers: Range<u64>) -> impl Iterator<Item = Pair<'_>> {
        let first = |cycle: usize| (numbers.start % cycle as u64) as usize;
        let (mut key, mut value) = (first(self.keys.len()), first(self.values.len()));
        numbers.map(move |_| {
            let pair = (self.keys[key], self.values[value]);
            key = if key + 1 < self.keys.len() {
                key + 1
            } else {
                0
            };
            value = if value + 1 < self.values.len() {
                value + 1
            } else {
                0
            };
            pair
        })
    }
}

fn read(path: &Path) -> io::Result<Vec<Chunk>> {
    let file = File::open(path)?;
    if file.metadata()?.len() > MAX_PAYLOAD_BYTES {
        return Err(io::Error::other("it is over 1 GiB"));
    }
    let rules = Rules {
        max_bytes: usize::MAX,
        raw: false,
        delimiter: None,
    };
    let chunks: Vec<_> =
        Lines::new(file.take(MAX_PAYLOAD_BYTES), rules)?.collect::<Result<_, _>>()?;
    let first = chunks.iter().flat_map(Chunk::lines).next();
    match first.map(|line| line.is_ok()) {
        None => Err(io::Error::other("it has no lines")),
        Some(false) => Err(io::Error::other(
            "it has a CR and no LF. End its lines with LF",
        )),
        Some(true) => Ok(chunks),
    }
}
