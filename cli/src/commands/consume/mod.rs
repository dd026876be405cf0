//! `steady consume`: its flags, and the job that they describe.

// Elsewhere `--exec` is refused, so the parts of shared modules that serve only it are unused.
#![cfg_attr(not(unix), allow(dead_code))]

mod decode;
#[cfg(unix)]
mod environment;
mod exec;
mod filter;
mod format;
mod goal;
mod input;
mod key;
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
mod source;
mod span;
mod style;

use std::ffi::OsStr;

use steady_kafka::{Client, Role, Runner};

use self::decode::Decoder;
use self::filter::Filter;
use self::goal::Goal;
use self::input::Input;
use self::pattern::Pattern;
use self::source::Source;
use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::gap::Gap;
use crate::position::Offsets;
use crate::signal::Stop;

const EXAMPLES: &str = r"Format tokens:
  %t topic      %p partition  %o offset     %T timestamp in ms, or -1
  %d timestamp as RFC 3339, in UTC          %R size of the value in 4 bytes, big-endian
  %k key        %s value      %h headers    %K %S size of key and value, -1 for null
  \n \r \t \xNN and %% stand for themselves

Examples:
  steady consume -b localhost:9092 -t orders -e
  steady consume -b localhost:9092 -t orders -o -10 -f '%p %o %k=%s\n'
  steady consume -b localhost:9092 -t orders --since 2h --until 90m -f '%d %k=%s\n'
  steady consume -b localhost:9092 -t orders -p 3 -o 1200..1300
  steady consume -b localhost:9092 -t orders --key o-17 -e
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

    /// Read only this partition. As in kcat, -1 is all of them
    #[arg(short, long, value_name = "N", conflicts_with = "group")]
    #[arg(allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-1..))]
    partition: Option<i32>,

    /// Join this consumer group. A record is acknowledged once it is flushed to stdout
    #[arg(short = 'G', long)]
    group: Option<String>,

    /// The group is a share group: its members take single records from the same partitions
    #[arg(long, requires = "group")]
    #[arg(conflicts_with_all = ["exit_at_end", "on_gap", "order", "dead_letter", "key_flags"])]
    #[arg(conflicts_with_all = ["batch", "batch_wait", "rate_limit", "retry_topics", "allow_reordering"])]
    share: bool,

    /// Join a new share group without changing or checking its settings on the brokers
    #[arg(long, requires = "share")]
    keep_group_config: bool,

    /// Exit after N records
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,

    /// Exit at the end of every partition
    #[arg(short, long = "exit")]
    exit_at_end: bool,

    /// What to do when the next offset no longer exists. Both name the lost range
    #[arg(
        long,
        value_name = "ACTION",
        default_value = "stop",
        ignore_case = true
    )]
    on_gap: Gap,

    #[command(flatten)]
    span: span::Args,

    #[command(flatten)]
    key: key::Args,

    #[command(flatten)]
    style: style::Args,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    exec: exec::Args,

    #[command(flatten)]
    decode: decode::Args,
}

impl Args {
    pub async fn run(self, stop: &Stop) -> Result {
        let decoder = self.decode.decoder(&self.connection)?;
        let mut input = self.input()?;
        let mut filter = self.filter(&input, &decoder)?;
        let goal = Goal {
            count: self.count,
            at_end: input.stops_at_end,
        };
        let connecting = stop.or(self.connect(&mut input, &mut filter)).await;
        let Some(client) = connecting.transpose()? else {
            return goal.stopped_after(0, stop);
        };
        let job = Job {
            args: &self,
            client: &client,
            filter,
            decoder,
            goal,
            stop,
        };
        match &self.group {
            None => job.read(&input).await,
            Some(group) if self.share => share::run(job, &input, group).await,
            Some(group) => job.consume(&input, group).await,
        }
    }

    /// Finds the mistakes that need no broker.
    fn input(&self) -> Result<Input> {
        self.exec.check(&self.topics)?;
        let span = self.span.span(self.group.is_some())?;
        let partition = self.partition.filter(|&index| index >= 0);
        let (patterns, names): (Vec<_>, Vec<_>) =
            self.topics.iter().partition(|text| Pattern::is_one(text));
        let mistake = if !patterns.is_empty() && self.share {
            "a share group takes no topic pattern: name each topic"
        } else if !patterns.is_empty() && partition.is_some() {
            "-p takes no topic pattern: name each topic"
        } else if span.has_end() && self.share {
            "a share group has no end, since its members take records in any order. Give -c, or \
             read without --share"
        } else {
            let patterns = patterns.into_iter().map(|text| Pattern::new(text));
            return Ok(Input {
                topics: Vec::from_iter(names.into_iter().map(|it| (it.clone(), partition))),
                patterns: patterns.collect::<Result<_>>()?,
                exceptions: self.exec.own_topics().map(String::from).collect(),
                stops_at_end: self.exit_at_end || span.has_end(),
                starts: Offsets::new(),
                stops: Offsets::new(),
                span,
                on_gap: self.on_gap.into(),
            });
        };
        Err(Failure::usage(mistake))
    }

    fn filter(&self, input: &Input, decoder: &Decoder) -> Result<Filter> {
        let key = self.key.key(self.group.is_some(), decoder.decodes_keys())?;
        let filter = Filter {
            key: key.map(Into::into),
            timestamps: input.span.timestamps(),
            rules: Vec::new(),
        };
        if filter.is_on() && self.exec.exec.is_some() && self.count.is_some() {
            return Err(Failure::usage(
                "with --exec, -c would also count the records that --key, --since or --until leave \
                 out. Leave -c out, or give times as -o s@WHEN and -o e@WHEN",
            ));
        }
        Ok(filter)
    }

    async fn connect(&self, input: &mut Input, filter: &mut Filter) -> Result<Client> {
        let client = self.connection.connect_for(&[Role::Consumer]).await?;
        input.fix_topics(&client).await?;
        if self.key.one_partition {
            input.narrow(&client, filter).await?;
        }
        (input.fix_start(&client, self.group.as_deref(), self.share)).await?;
        input.fix_stops(&client).await?;
        Ok(client)
    }
}

/// What is done with the records, wherever they come from.
struct Job<'a> {
    args: &'a Args,
    client: &'a Client,
    filter: Filter,
    decoder: Decoder,
    goal: Goal,
    stop: &'a Stop,
}

impl Job<'_> {
    async fn read(self, input: &Input) -> Result {
        let Some(mut reader) = self.stop.or(input.open(self.client)).await.transpose()? else {
            return self.goal.stopped_after(0, self.stop);
        };
        match &self.args.exec.exec {
            Some(text) => self.execute(text, Runner::from_reader(reader)).await,
            None => self.print(&mut reader).await,
        }
    }

    async fn consume(self, input: &Input, group: &str) -> Result {
        let (exec, client, goal, stop) = (&self.args.exec, self.client, self.goal, self.stop);
        let Some(mut consumer) = stop.or(input.join(client, group)).await.transpose()? else {
            return goal.stopped_after(0, stop);
        };
        if let Some(text) = &exec.exec {
            self.execute(text, Runner::new(consumer)).await?;
            if !goal.is_endless() {
                (stop.or(retries_left::warn(client, group, exec.retry_topics()))).await;
            }
            return Ok(());
        }
        let printed = self.print(&mut consumer).await;
        let closed = consumer.close(stop.grace()).await;
        Failure::gravest(printed, closed.map_err(Failure::from))
    }

    async fn print(&self, source: &mut impl Source) -> Result {
        let (style, view) = (
            self.args.style.style(self.client),
            (&self.filter, &self.decoder),
        );
        print::print(source, &style, view, self.goal, self.stop).await
    }

    #[cfg(unix)]
    fn script(self, text: &OsStr) -> script::Script {
        script::Script::new(
            text,
            &self.args.exec,
            self.filter,
            self.decoder,
            self.client,
        )
    }

    #[cfg(unix)]
    async fn execute(self, text: &OsStr, runner: Runner) -> Result {
        let (exec, goal, stop) = (&self.args.exec, self.goal, self.stop);
        runner_exec::run(runner, self.script(text), exec, goal, stop).await
    }

    #[cfg(not(unix))]
    async fn execute(self, _: &OsStr, _: Runner) -> Result {
        Err(exec::needs_unix())
    }
}
