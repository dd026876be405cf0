//! `steady bench`: the library's ordinary calls in a loop, with its default guarantees.
//!
//! The clock runs from before connecting until everything is stored or committed.

mod consume;
mod produce;

use std::time::{Duration, Instant};

use crate::exit::Result;
use crate::signal::Stop;
use crate::stderr::Progress;
use crate::stdout;

#[derive(clap::Subcommand)]
pub enum Args {
    /// Send records with one `enqueue` each, until all are stored
    Produce(produce::Args),
    /// Read records from the beginning, by batches, or one by one in a group
    Consume(consume::Args),
}

impl Args {
    pub async fn run(self, stop: &Stop) -> Result {
        let (wanted, tally) = match self {
            Self::Produce(args) => (args.records, args.run(stop).await?),
            Self::Consume(args) => (args.records, args.run(stop).await?),
        };
        let done = tally.records;
        stdout::print(tally.finish()).await?;
        match stop.is_requested() && done < wanted {
            true => Err(stop.cut_short(format_args!("after {done} of {wanted} records"))),
            false => Ok(()),
        }
    }
}

/// What a run has done so far. A signal ends the run, and this is still printed.
struct Tally {
    records: u64,
    /// The bytes of the values.
    bytes: u64,
    latencies: Vec<Duration>,
    began: Instant,
    progress: Progress,
}

impl Tally {
    fn start(verb: &'static str) -> Self {
        let progress = Progress::start(verb, false);
        Self {
            records: 0,
            bytes: 0,
            latencies: Vec::new(),
            began: Instant::now(),
            progress,
        }
    }

    #[inline]
    fn count(&mut self, value: Option<&[u8]>) {
        self.records += 1;
        self.bytes += value.map_or(0, <[u8]>::len) as u64;
        self.progress.set(self.records);
    }

    fn finish(mut self) -> String {
        let (records, bytes, seconds) =
            (self.records, self.bytes, self.began.elapsed().as_secs_f64());
        let mut members = format!(r#""records":{records},"bytes":{bytes},"seconds":{seconds:.6}"#);
        self.latencies.sort_unstable();
        for percent in [50, 99] {
            if let Some(latency) = self.latencies.get(self.latencies.len() * percent / 100) {
                members += &format!(r#","p{percent}_ms":{:.3}"#, latency.as_secs_f64() * 1e3);
            }
        }
        format!("{{{members}}}\n")
    }
}
