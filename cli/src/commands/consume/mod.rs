//! `steady consume`: its flags, and the reader or group member that they describe.

mod decode;
mod exec;
mod format;
mod goal;
mod outage;
mod pattern;
mod print;
mod retries_left;
#[cfg(unix)]
mod runner_exec;
#[cfg(unix)]
mod script;
mod share;
#[cfg(unix)]
mod share_exec;
mod shown;

use std::ffi::OsStr;
use std::time::{Duration, UNIX_EPOCH};

use steady_kafka::{Client, Consumer, OnGap, Position, Reader, Role, Runner, Start};

use self::decode::Decoder;
use self::format::Format;
use self::goal::Goal;
use self::pattern::Pattern;
use self::print::Style;
use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::partitions::PartitionCounts;
use crate::signal::Stop;
use crate::stdout::Stdout;

const EXAMPLES: &str = r"Format tokens:
  %t topic      %p partition  %o offset     %T timestamp in ms, or -1
  %k key        %s value      %h headers    %K %S size of key and value, -1 for null
  \n \r \t \xNN and %% stand for themselves

Examples:
  steady consume -b localhost:9092 -t orders -e
  steady consume -b localhost:9092 -t orders -o -10 -f '%p %o %k=%s\n'
  steady consume -F client.properties -t orders -G billing
  steady consume -F client.properties -t orders -G billing --order key --exec ./charge
  steady consume -F client.properties -t orders -G archive --batch 500 --exec ./insert
  steady consume -b localhost:9092 -t orders -r http://localhost:8081 -s value=registry
  steady consume -b localhost:9092 -t orders -e --json > orders.jsonl";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A topic to read; repeatable. ^orders is a regular expression, and also matches orders-eu
    #[arg(short, long = "topic", value_name = "TOPIC", required = true)]
    topics: Vec<String>,

    /// Read only this partition
    #[arg(short, long, value_name = "N", conflicts_with = "group")]
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Join this consumer group. A record is acknowledged once it is flushed to stdout
    #[arg(short = 'G', long)]
    group: Option<String>,

    /// The group is a share group: its members take single records from the same partitions
    #[arg(long, requires = "group")]
    #[arg(conflicts_with_all = ["exit_at_end", "on_gap", "order", "dead_letter"])]
    #[arg(conflicts_with_all = ["batch", "batch_wait", "rate_limit", "retry_topics", "allow_reordering"])]
    share: bool,

    /// Join a new share group without changing or checking its settings on the brokers
    #[arg(long, requires = "share")]
    keep_group_config: bool,

    /// Where to start: beginning, end, an offset N, -N from the end, s@MILLIS, or stored
    ///
    /// With -G this is where a new group starts, and `stored` refuses a group that has no offsets.
    #[arg(short, long, value_name = "WHERE", default_value = "beginning")]
    #[arg(allow_negative_numbers = true, value_parser = offset)]
    offset: Offset,

    /// Exit after N records
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,

    /// Exit at the end of every partition
    #[arg(short, long = "exit")]
    exit_at_end: bool,

    /// What to print for each record, with the tokens below
    #[arg(short, long, default_value = r"%s\n", value_parser = Format::parse)]
    #[arg(allow_hyphen_values = true)]
    format: Format,

    /// Print each record as one line of JSON, which `produce --json` reads back
    #[arg(short = 'J', long, conflicts_with = "format")]
    json: bool,

    /// What to do when the next offset no longer exists. Both name the lost range
    #[arg(
        long,
        value_name = "ACTION",
        default_value = "stop",
        ignore_case = true
    )]
    on_gap: Gap,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    exec: exec::Args,

    #[command(flatten)]
    decode: decode::Args,
}

#[derive(Clone, Debug)]
enum Offset {
    At(Position),
    Stored,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Gap {
    Stop,
    Earliest,
}

impl Args {
    pub async fn run(self, stop: &Stop) -> Result {
        let goal = Goal {
            count: self.count,
            at_end: self.exit_at_end,
        };
        let patterns = self.check()?;
        let decoder = self.decode.decoder(&self.connection)?;
        let Some(client) = stop.or(self.connect(&patterns)).await.transpose()? else {
            return goal.stopped_after(0, stop);
        };
        let style = match self.json {
            true => Style::Json(PartitionCounts::new(&client)),
            false => Style::Format {
                format: self.format.clone(),
                escape: Stdout::is_terminal(),
            },
        };
        let Some(group) = &self.group else {
            let Some(mut reader) = stop.or(self.open(&client, &patterns)).await.transpose()? else {
                return goal.stopped_after(0, stop);
            };
            if let Some(text) = &self.exec.exec {
                return self
                    .execute(
                        text,
                        Runner::from_reader(reader),
                        decoder,
                        &client,
                        goal,
                        stop,
                    )
                    .await;
            }
            return print::print(&mut reader, &style, &decoder, goal, stop).await;
        };
        if self.share {
            return share::run(&self, &client, group, &style, decoder, goal, stop).await;
        }
        let Some(consumer) = stop.or(self.join(&client, group, &patterns)).await else {
            return goal.stopped_after(0, stop);
        };
        let mut consumer = consumer?;
        if let Some(text) = &self.exec.exec {
            self.execute(text, Runner::new(consumer), decoder, &client, goal, stop)
                .await?;
            if !goal.is_endless() {
                let topics = self.exec.retry_topics();
                stop.or(retries_left::warn(&client, group, topics)).await;
            }
            return Ok(());
        }
        let printed = print::print(&mut consumer, &style, &decoder, goal, stop).await;
        let closed = consumer.close(stop.grace()).await;
        Failure::gravest(printed, closed.map_err(Failure::from))
    }

    #[cfg(unix)]
    async fn execute(
        &self,
        text: &OsStr,
        runner: Runner,
        decoder: Decoder,
        client: &Client,
        goal: Goal,
        stop: &Stop,
    ) -> Result {
        let script = script::Script::new(text, &self.exec, decoder, client);
        runner_exec::run(runner, script, &self.exec, goal, stop).await
    }

    #[cfg(not(unix))]
    async fn execute(
        &self,
        _: &OsStr,
        _: Runner,
        _: Decoder,
        _: &Client,
        _: Goal,
        _: &Stop,
    ) -> Result {
        Err(Failure::usage("--exec needs a Unix shell"))
    }

    /// Finds the mistakes that need no broker, and returns the patterns among the topics.
    fn check(&self) -> Result<Vec<Pattern>> {
        self.exec.check(&self.topics)?;
        let patterns = self.topics.iter().filter(|text| Pattern::is_one(text));
        let patterns: Vec<_> = patterns
            .map(|text| Pattern::new(text))
            .collect::<Result<_>>()?;
        let mistake = if self.group.is_none() && matches!(self.offset, Offset::Stored) {
            "-o stored needs a group: give -G GROUP"
        } else if !patterns.is_empty() && self.share {
            "a share group takes no topic pattern: name each topic"
        } else if !patterns.is_empty() && self.partition.is_some() {
            "-p takes no topic pattern: name each topic"
        } else {
            return Ok(patterns);
        };
        Err(Failure::usage(mistake))
    }

    async fn connect(&self, patterns: &[Pattern]) -> Result<Client> {
        let client = self.connection.connect_for(&[Role::Consumer]).await?;
        if self.exit_at_end {
            let except = Vec::from_iter(self.exec.own_topics());
            pattern::require_matches(&client, patterns, &except).await?;
        }
        Ok(client)
    }

    fn named_topics(&self) -> impl Iterator<Item = &String> {
        self.topics.iter().filter(|text| !Pattern::is_one(text))
    }

    async fn open(&self, client: &Client, patterns: &[Pattern]) -> Result<Reader> {
        let mut builder = Reader::builder(client).on_gap(self.gap());
        if let Offset::At(position) = self.offset {
            builder = builder.from(position);
        }
        for topic in self.named_topics() {
            builder = match self.partition {
                Some(partition) => builder.partition(topic, partition),
                None => builder.topic(topic),
            };
        }
        for pattern in patterns {
            builder = builder.pattern(pattern.for_whole_names());
        }
        for topic in self.exec.own_topics() {
            builder = builder.except_topic(topic);
        }
        if self.exit_at_end {
            builder = builder.stop_at_end();
        }
        Ok(builder.open().await?)
    }

    async fn join(&self, client: &Client, group: &str, patterns: &[Pattern]) -> Result<Consumer> {
        let mut builder = Consumer::builder(client, group, self.start())
            .topics(self.named_topics())
            .on_gap(self.gap());
        for pattern in patterns {
            builder = builder.pattern(pattern.for_whole_names());
        }
        for topic in self.exec.own_topics() {
            builder = builder.except_topic(topic);
        }
        if self.exit_at_end {
            builder = builder.stop_at_end();
        }
        Ok(builder.join().await?)
    }

    /// Where a new group starts.
    fn start(&self) -> Start {
        match self.offset {
            Offset::At(Position::Beginning) => Start::Earliest,
            Offset::At(Position::End) => Start::Latest,
            Offset::At(position) => Start::At(position),
            Offset::Stored => Start::Committed,
        }
    }

    fn gap(&self) -> OnGap {
        match self.on_gap {
            Gap::Stop => OnGap::Stop,
            Gap::Earliest => OnGap::SkipToEarliest,
        }
    }
}

fn offset(text: &str) -> Result<Offset, &'static str> {
    let number = |digits: &str| digits.parse::<i64>().ok().filter(|n| *n >= 0);
    let position = match text.to_ascii_lowercase().as_str() {
        "stored" => return Ok(Offset::Stored),
        "beginning" | "earliest" => Some(Position::Beginning),
        "end" | "latest" => Some(Position::End),
        other => match (other.strip_prefix("s@"), other.strip_prefix('-')) {
            (Some(millis), _) => number(millis)
                .and_then(|n| UNIX_EPOCH.checked_add(Duration::from_millis(n as u64)))
                .map(Position::Time),
            (_, Some(back)) => number(back).map(|n| Position::BeforeEnd(n as u64)),
            _ => number(other).map(Position::Offset),
        },
    };
    (position.map(Offset::At)).ok_or("give beginning, end, N, -N, s@MILLIS or stored")
}
