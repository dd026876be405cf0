//! What is measured. The comparison and the scenarios are two lists of the same kind of thing.

use crate::contender::Library;
use crate::probes::Probe;
use crate::shell::Format;

/// What a client does with a topic.
#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    /// Fills it as fast as it can.
    Produce,
    /// Fills it at so many records a second.
    Pace(u32),
    /// Reads it, without a group.
    Read,
    /// Reads it in a group, and commits.
    Group,
    /// Something that `steady bench` has no flag for. Only steady-kafka does it.
    Probe(Probe),
    /// Fills it from a file, as a command in a shell.
    FromFile(Format),
    /// Reads it into a file, as a command in a shell.
    ToFile(Format),
}

impl Job {
    /// Whether the topic is filled beforehand.
    pub fn reads(self) -> bool {
        match self {
            Self::Produce | Self::Pace(_) | Self::FromFile(_) => false,
            Self::Read | Self::Group | Self::ToFile(_) => true,
            Self::Probe(probe) => probe.reads(),
        }
    }

    /// Whether `library` has a program that does it.
    pub fn is_for(self, library: Library) -> bool {
        library == Library::SteadyKafka
            || match self {
                Self::Probe(_) => false,
                Self::FromFile(_) | Self::ToFile(_) => library == Library::Kcat,
                _ => library != Library::Kcat,
            }
    }

    /// Whether its group must have committed every record in the end.
    pub fn commits(self) -> bool {
        self == Self::Group || matches!(self, Self::Probe(probe) if probe.commits())
    }
}

/// What lies between the client and the broker.
#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Plain,
    Tls,
    /// A round trip of 100 ms.
    Distant,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub job: Job,
    pub records: u64,
    /// Of each value, in bytes.
    pub size: usize,
    pub keys: usize,
    pub codec: &'static str,
    pub partitions: u32,
    pub link: Link,
}

impl Workload {
    pub const fn new(name: &'static str, job: Job, records: u64) -> Self {
        Self {
            name,
            job,
            records,
            size: 100,
            keys: 1000,
            codec: "none",
            partitions: PARTITIONS,
            link: Link::Plain,
        }
    }

    const fn probe(name: &'static str, probe: Probe, records: u64) -> Self {
        Self::new(name, Job::Probe(probe), records)
    }

    const fn size(self, size: usize) -> Self {
        Self { size, ..self }
    }

    const fn keys(self, keys: usize) -> Self {
        Self { keys, ..self }
    }

    const fn codec(self, codec: &'static str) -> Self {
        Self { codec, ..self }
    }

    const fn link(self, link: Link) -> Self {
        Self { link, ..self }
    }

    /// With enough keys to reach every partition.
    const fn wide(self) -> Self {
        Self {
            partitions: 1000,
            ..self.keys(20_000)
        }
    }

    /// What it does, in words for a chart.
    pub fn title(&self) -> String {
        let mut title = match self.job {
            Job::Produce => "Produce".into(),
            Job::Pace(rate) => format!("Produce {rate} records a second"),
            Job::Read => "Consume".into(),
            Job::Group => "Consume in a group".into(),
            _ => self.name.to_owned(),
        };
        title += &format!(", {} bytes each", self.size);
        if self.codec != "none" {
            title += &format!(", {}", self.codec);
        }
        if self.partitions != PARTITIONS {
            title += &format!(", {} partitions", self.partitions);
        }
        title
    }

    pub fn scaled(self, factor: f64) -> Self {
        let records = (self.records as f64 * factor).ceil() as u64;
        let records = if self.records == 1 { 1 } else { records };
        Self { records, ..self }
    }
}

const M: u64 = 1_000_000;
const PARTITIONS: u32 = 6;

pub const COMPARISON: &[Workload] = &[
    Workload::new("produce", Job::Produce, 5 * M),
    Workload::new("produce-lz4", Job::Produce, 5 * M).codec("lz4"),
    Workload::new("produce-zstd", Job::Produce, 5 * M).codec("zstd"),
    Workload::new("produce-1kB", Job::Produce, M).size(1000),
    Workload::new("produce-1000-partitions", Job::Produce, 3 * M).wide(),
    Workload::new("produce-20k/s", Job::Pace(20_000), 200_000),
    Workload::new("consume", Job::Read, 10 * M),
    Workload::new("consume-zstd", Job::Read, 10 * M).codec("zstd"),
    Workload::new("consume-group", Job::Group, 10 * M),
    Workload::new("group-1000-partitions", Job::Group, 3 * M).wide(),
];

#[rustfmt::skip]
pub const SCENARIOS: &[Workload] = &[
    Workload::probe("tasks-enqueue", Probe::TasksEnqueue, 3 * M),
    Workload::probe("tasks-send", Probe::TasksSend, M / 2),
    Workload::probe("one-send", Probe::OneSend, 10_000),
    Workload::new("consume-1000-partitions", Job::Read, 3 * M).wide(),
    Workload::new("produce-tls", Job::Produce, 3 * M).link(Link::Tls),
    Workload::new("consume-tls", Job::Read, 3 * M).link(Link::Tls),
    Workload::new("produce-gzip", Job::Produce, M).codec("gzip"),
    Workload::new("consume-gzip", Job::Read, 2 * M).codec("gzip"),
    Workload::new("produce-snappy", Job::Produce, 3 * M).codec("snappy"),
    Workload::new("consume-snappy", Job::Read, 3 * M).codec("snappy"),
    Workload::probe("runner", Probe::Runner, 3 * M).keys(10_000),
    Workload::probe("runner-threads", Probe::RunnerThreads, 3 * M).keys(10_000),
    Workload::probe("runner-waiting", Probe::RunnerWaiting, 3 * M).keys(10_000),
    Workload::probe("runner-batches", Probe::RunnerBatches, 3 * M).keys(10_000),
    Workload::probe("table-load", Probe::TableLoad, M / 2).keys(500_000),
    Workload::new("command-produce", Job::FromFile(Format::Lines), 3 * M),
    Workload::new("command-produce-json", Job::FromFile(Format::Json), 3 * M),
    Workload::new("command-consume", Job::ToFile(Format::Lines), 3 * M),
    Workload::new("command-consume-json", Job::ToFile(Format::Json), 3 * M),
    Workload::probe("first-produce", Probe::FirstProduce, 1),
    Workload::probe("first-read", Probe::FirstRead, 1),
    Workload::probe("first-group", Probe::FirstGroup, 1),
    Workload::probe("idle", Probe::Idle, 1),
    Workload::probe("beside-produce", Probe::BesideProduce, 3 * M),
    Workload::probe("beside-produce-gzip", Probe::BesideProduce, M).codec("gzip"),
    Workload::probe("beside-produce-zstd", Probe::BesideProduce, 3 * M).codec("zstd"),
    Workload::probe("beside-consume-gzip", Probe::BesideConsume, 2 * M).codec("gzip"),
    Workload::probe("beside-consume-zstd", Probe::BesideConsume, 3 * M).codec("zstd"),
    Workload::new("produce-100ms", Job::Produce, 3 * M).link(Link::Distant),
    Workload::new("consume-100ms", Job::Read, 3 * M).link(Link::Distant),
    Workload::probe("first-produce-100ms", Probe::FirstProduce, 1).link(Link::Distant),
    Workload::probe("first-read-100ms", Probe::FirstRead, 1).link(Link::Distant),
    Workload::probe("first-group-100ms", Probe::FirstGroup, 1).link(Link::Distant),
];
