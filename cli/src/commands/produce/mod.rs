//! `steady produce`: its flags, and the order in which it ends.
//!
//! One half feeds lines to the producer while the other follows their receipts in input order.

mod encode;
mod outcomes;
mod records;
mod transaction;

use std::io::IsTerminal;
use std::time::Duration;

use steady_kafka::{Compression, Error, ErrorKind, Producer, Role};
use tokio::sync::mpsc;

use self::encode::Encoder;
use self::outcomes::{Outcomes, Sent};
use self::records::{Fields, Records};
use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::lines::{self, BadLine, Chunk, Rules};
use crate::partitions::Placement;
use crate::signal::{SIGPIPE, Stop};
use crate::stdout::Stdout;
use crate::terminal;

/// How far reading may run ahead of the oldest line that is not settled.
const MAX_UNSETTLED: usize = 1 << 18;

const EXAMPLES: &str = r"Input:
  A line ends with LF or CRLF, or with what -D gives, and the last one needs no ending. An empty
  line is a record with an empty value. A byte order mark is dropped, and UTF-16 that has one
  becomes UTF-8. A line that cannot be sent is named on stderr, the others go on, and the exit
  code is 1.

Examples:
  echo 'order 1' | steady produce -b localhost:9092 -t orders
  steady produce -b localhost:9092 -t orders -K '\t' -z zstd --report < orders.tsv
  steady produce -F client.properties -t orders --json < orders.jsonl
  steady produce -F client.properties -t orders --value-schema latest < values.jsonl";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    records: Records,

    /// Compress batches with this codec
    #[arg(short = 'z', long, value_name = "CODEC", ignore_case = true)]
    compression: Option<Codec>,

    /// Print `stored PARTITION OFFSET`, `not-stored REASON` or `unknown REASON` for each record
    #[arg(long)]
    report: bool,

    /// Stop a partition at its first failed record, and everything at a line that is not valid
    #[arg(long)]
    gapless: bool,

    /// Make the input one transaction: committed at its end, and else aborted
    #[arg(long, value_name = "ID", conflicts_with = "gapless")]
    transactional_id: Option<String>,

    /// End each record at DELIM, such as '\r' or '\x00', and not at LF or CRLF
    #[arg(short = 'D', long, value_name = "DELIM", value_parser = delimiter)]
    #[arg(allow_hyphen_values = true)]
    delimiter: Option<Box<[u8]>>,

    /// Keep a CR at the end of a line, and a byte order mark, as data
    #[arg(long, conflicts_with = "json")]
    raw: bool,

    /// Refuse a line that is longer than this
    #[arg(long, value_name = "BYTES", default_value_t = 16 << 20)]
    max_line_bytes: usize,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    schemas: encode::Args,

    #[arg(skip)]
    encoder: Encoder,
}

/// The values of `-z`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Self {
        match codec {
            Codec::None => Self::None,
            Codec::Gzip => Self::Gzip,
            Codec::Snappy => Self::Snappy,
            Codec::Lz4 => Self::Lz4,
            Codec::Zstd => Self::Zstd,
        }
    }
}

impl Args {
    pub async fn run(mut self, stop: &Stop) -> Result {
        self.encoder = (self.schemas).encoder(
            &self.connection,
            &self.records.topic,
            self.records.has_keys(),
        )?;
        // The flag takes the place of a `transactional.id` property, which the check would refuse.
        let role = self.transactional_id.is_none().then_some(Role::Producer);
        let connecting = async {
            let client = self.connection.connect_for(role.as_slice()).await?;
            self.encoder.prepare(&client).await.map(|()| client)
        };
        let Some(client) = stop.or(connecting).await.transpose()? else {
            return Err(stop.cut_short(how_far(0)));
        };
        let mut placement = Placement::new(
            &client,
            &self.records.topic,
            self.records.keep_partitions,
            None,
        );
        let mut builder = Producer::builder(&client);
        if let Some(codec) = self.compression {
            builder = builder.compression(codec.into());
        }
        if self.gapless {
            builder = builder.gapless(true);
        }
        if let Some(id) = self.transactional_id.take() {
            return self.transact(builder, id, &mut placement, stop).await;
        }
        let producer = builder.build()?;

        let terminal_busy = std::io::stdin().is_terminal() || self.report && Stdout::is_terminal();
        let outcomes = Outcomes::new(self.report, terminal_busy, stop);
        let (queue, sent) = mpsc::channel(MAX_UNSETTLED);
        let sending = async {
            let feeding = self.feed(&producer, &mut placement, queue, stop);
            let fed = stop.or_expired(feeding).await;
            // The receipts hold the same failures, line by line.
            let _ = drain(&producer, stop).await;
            fed.unwrap_or_else(|| {
                Err(Failure::failed(
                    "stopped with lines that were read and not sent",
                ))
            })
        };
        let (fed, settled) = tokio::join!(biased; sending, outcomes.follow(sent));
        Failure::gravest(settled, fed)
    }

    fn line_rules(&self) -> Rules {
        Rules {
            max_bytes: self.max_line_bytes,
            raw: self.raw,
            delimiter: self.delimiter.clone(),
        }
    }

    /// The result is `None` for a line that makes no record.
    async fn parse<'a>(
        &mut self,
        number: u64,
        line: Result<&'a [u8], BadLine>,
    ) -> Result<Option<Fields<'a>>, String> {
        let line = line.map_err(|why| why.to_string())?;
        if number == 1
            && !self.raw
            && self.delimiter.is_none()
            && let Some(what) = lines::suspicion(line)
        {
            tracing::warn!("line 1 {what}. Save the input as UTF-8 with LF or CRLF");
        }
        if self.encoder.takes_json_values() && self.records.is_blank(line) {
            return Ok(None);
        }
        match self.records.parse(number, line)? {
            Some(fields) => self.encoder.encode(fields).await.map(Some),
            None => Ok(None),
        }
    }

    /// Enqueues lines until the input ends, a signal comes, or going on is useless.
    async fn feed(
        &mut self,
        producer: &Producer,
        placement: &mut Placement,
        queue: mpsc::Sender<Sent>,
        stop: &Stop,
    ) -> Result {
        let mut input = lines::stdin(self.line_rules());
        let mut number = 0;
        loop {
            let chunk = tokio::select! {
                biased;
                () = queue.closed(), if !(input.is_closed() && input.is_empty()) => {
                    return Err(report_closed(number));
                }
                // The lines that have already been read are still sent.
                () = stop.requested(), if !input.is_closed() => {
                    input.close();
                    continue;
                }
                chunk = input.recv() => chunk,
            };
            let chunk = chunk.transpose();
            let chunk =
                chunk.map_err(|why| Failure::failed(format!("cannot read stdin: {why}")))?;
            // The signal may have ended the writer too, in the middle of a line.
            if stop.is_requested() && chunk.as_ref().is_none_or(Chunk::is_unterminated) {
                return Err(stop.cut_short(how_far(number)));
            }
            let Some(chunk) = chunk else {
                tracing::info!("read {number} lines");
                placement.finish();
                if number == 0 {
                    // With empty input a missing or denied topic is still an error, but an outage is not.
                    let found = stop.or(producer.guarantees(&self.records.topic)).await;
                    if let Some(error) = found.and_then(Result::err).filter(fails_every_record) {
                        return Err(error.into());
                    }
                }
                return Ok(());
            };
            for line in chunk.lines() {
                // The queue has room before the record is sent, so that no receipt is ever lost.
                let Ok(place) = queue.reserve().await else {
                    return Err(report_closed(number));
                };
                number += 1;
                let (receipt, last) = match self.parse(number, line).await {
                    Ok(None) => continue,
                    Ok(Some(fields)) => match self.records.record(&fields, placement).await {
                        Ok(record) => {
                            let receipt = producer.enqueue(record).await;
                            let last = receipt.as_ref().is_err_and(fails_every_record);
                            (receipt.map_err(|error| self.records.explain(error)), last)
                        }
                        Err(error) => (Err(error), true),
                    },
                    // Its partition is not known, so any later record could leave a gap.
                    Err(why) => (Err(Error::new(ErrorKind::Corrupt, why)), self.gapless),
                };
                let misuse = receipt
                    .as_ref()
                    .is_err_and(|error| error.kind() == ErrorKind::Config);
                place.send(Sent {
                    line: number,
                    receipt,
                });
                if last {
                    let failure = if misuse {
                        Failure::usage
                    } else {
                        Failure::failed
                    };
                    return Err(failure(format!("nothing after line {number} was sent")));
                }
            }
        }
    }
}

fn delimiter(text: &str) -> Result<Box<[u8]>, &'static str> {
    match terminal::unescape(text) {
        bytes if bytes.is_empty() => Err("give at least one character"),
        bytes => Ok(bytes.into()),
    }
}

fn how_far(lines: u64) -> String {
    match lines {
        0 => "before the first line of the input: nothing was sent".into(),
        _ => format!("before the end of the input: nothing after line {lines} was sent"),
    }
}

/// The rest of the input is not sent, so this closed pipe must not pass for success.
fn report_closed(lines: u64) -> Failure {
    Failure::cut_short(SIGPIPE, format!("the report was closed {}", how_far(lines)))
}

fn fails_every_record(error: &Error) -> bool {
    use ErrorKind::{Config, Denied, UnknownPartition, UnknownTopic};
    error.is_fatal()
        || matches!(
            error.kind(),
            Config | Denied | UnknownPartition | UnknownTopic
        )
}

/// Settles every receipt: in its own time on a slow link, but within the grace after a signal.
pub async fn drain(producer: &Producer, stop: &Stop) -> Result {
    let flushed = stop.or(producer.flush()).await.unwrap_or(Ok(()));
    let closed = match stop.or_expired(producer.close(stop.grace())).await {
        Some(closed) => closed,
        None => producer.close(Duration::ZERO).await,
    };
    Failure::gravest(
        flushed.map_err(Failure::from),
        closed.map_err(Failure::from),
    )
}
