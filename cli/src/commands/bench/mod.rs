//! `steady bench`: the library's ordinary calls in a loop, with its default guarantees.
//!
//! The clock runs from before connecting until everything is stored or committed.

mod consume;
mod load;
mod pace;
mod produce;

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::exit::Result;
use crate::signal::Stop;
use crate::stderr::Progress;
use crate::stdout;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum Args {
    /// Send records with one `enqueue` each, until all are stored
    Produce(produce::Args),
    /// Read records from the beginning, by batches, one by one in a group, or through the runner
    Consume(consume::Args),
}

impl Args {
    pub fn has_tasks(&self) -> bool {
        matches!(self, Self::Produce(args) if args.tasks.is_some())
    }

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
    /// The longest that a paced record was sent after it was due, which its latency leaves out.
    behind: Duration,
    began: Instant,
    progress: Progress,
}

/// What has been done, for another task to read. Only one thread at a time counts, so that takes no
/// atomic addition, whose cost would be charged to the client. It has its cache lines to itself.
#[derive(Default)]
#[repr(align(128))]
struct Counts {
    records: AtomicU64,
    bytes: AtomicU64,
}

impl Counts {
    #[inline]
    fn count(&self, value: Option<&[u8]>) {
        let add = |count: &AtomicU64, more| count.store(count.load(Relaxed) + more, Relaxed);
        add(&self.records, 1);
        add(&self.bytes, value.map_or(0, <[u8]>::len) as u64);
    }
}

impl Tally {
    /// Awaits `work`, and takes over what it counts meanwhile. Nothing else may count in this tally.
    async fn follow<T>(&mut self, counts: &[Counts], work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let ended = tokio::time::timeout(FOLLOW_INTERVAL, &mut work).await;
            let records: u64 = counts.iter().map(|it| it.records.load(Relaxed)).sum();
            let bytes: u64 = counts.iter().map(|it| it.bytes.load(Relaxed)).sum();
            self.add(records - self.records, bytes - self.bytes);
            if let Ok(result) = ended {
                return result;
            }
        }
    }

    fn start(verb: &'static str) -> Self {
        let progress = Progress::start(verb, false);
        Self {
            records: 0,
            bytes: 0,
            latencies: Vec::new(),
            behind: Duration::ZERO,
            began: Instant::now(),
            progress,
        }
    }

    #[inline]
    fn count(&mut self, value: Option<&[u8]>) {
        self.add(1, value.map_or(0, <[u8]>::len) as u64);
    }

    #[inline]
    fn add(&mut self, records: u64, bytes: u64) {
        self.records += records;
        self.bytes += bytes;
        self.progress.set(self.records);
    }

    fn finish(mut self) -> String {
        let (records, bytes, seconds) =
            (self.records, self.bytes, self.began.elapsed().as_secs_f64());
        let mut members = format!(r#""records":{records},"bytes":{bytes},"seconds":{seconds:.6}"#);
        let count = self.latencies.len();
        if count > 0 {
            for percent in [50, 99] {
                let (_, latency, _) = self.latencies.select_nth_unstable(count * percent / 100);
                members += &format!(r#","p{percent}_ms":{:.3}"#, latency.as_secs_f64() * 1e3);
            }
            members += &format!(r#","behind_ms":{:.3}"#, self.behind.as_secs_f64() * 1e3);
        }
        format!("{{{members}}}\n")
    }
}
