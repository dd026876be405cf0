//! `consume --exec`: its flags, and the runner that they describe.

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use steady_kafka::{Order, Retry, Runner};

use crate::duration;
use crate::exit::{Failure, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Running a command")]
#[group(id = "exec_flags")]
pub struct Args {
    /// Run `sh -c COMMAND` for each record instead of printing it
    ///
    /// The value is its stdin. KAFKA_TOPIC, KAFKA_PARTITION, KAFKA_OFFSET, KAFKA_TIMESTAMP,
    /// KAFKA_KEY, KAFKA_HEADERS, KAFKA_HEADER_NAME and KAFKA_ATTEMPT are in its environment.
    ///
    /// Exit 0 acknowledges the record. Exit 75 says that something which the command needs is down,
    /// and costs no attempt. Exit 126 or 127 stops the run. Any other exit is retried.
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["format", "json", "delimiter", "key_delimiter", "show_null"])]
    pub exec: Option<OsString>,

    /// Which records wait for each other [default: partition]
    #[arg(long, requires = "exec", ignore_case = true)]
    order: Option<Ordering>,

    /// The most commands that run at a time
    #[arg(long, value_name = "N", requires = "exec", default_value = "16")]
    pub concurrency: NonZeroUsize,

    /// Give the command up to N records at a time, as the lines of --json on its stdin
    #[arg(long, value_name = "N", requires = "exec")]
    pub batch: Option<NonZeroUsize>,

    /// How long a record waits for its batch to fill
    #[arg(long, value_name = "DURATION", requires = "batch")]
    #[arg(default_value = "200ms", value_parser = duration::parse)]
    batch_wait: Duration,

    /// Hand out at most N records in that time, such as 100/1s or 5/1m. Retries count
    #[arg(long, value_name = "N/DURATION", requires = "exec", value_parser = rate)]
    rate_limit: Option<(NonZeroU32, Duration)>,

    /// Give up on a record after N attempts. By default there is no limit
    ///
    /// With --retry-topic it is the number in each topic, and the default is 1.
    #[arg(long, value_name = "N", requires = "exec")]
    pub attempts: Option<NonZeroU32>,

    /// Have a failed record wait this long in this topic; repeatable. Later records overtake it
    ///
    /// A record that fails goes to the next of these topics, and after the last to --dead-letter.
    /// Giving this flag accepts that later records overtake it, even those of its own key.
    #[arg(long = "retry-topic", value_name = "TOPIC:DURATION")]
    #[arg(requires = "exec", requires = "group", value_parser = retry_topic)]
    retry_topics: Vec<(String, Duration)>,

    /// Take --retry-topic beside --order key or partition: only records that fail are overtaken
    #[arg(long, requires = "retry_topics")]
    allow_reordering: bool,

    /// Send a record that is given up to this topic, instead of stopping
    #[arg(long, value_name = "TOPIC", requires = "exec")]
    dead_letter: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Ordering {
    Partition,
    Key,
    None,
}

impl Args {
    /// Finds the mistakes that need no broker. `read` are the topics of `-t`.
    pub fn check(&self, read: &[String]) -> Result {
        #[cfg(not(unix))]
        if self.exec.is_some() {
            return Err(needs_unix());
        }
        let is_ordered = matches!(self.order, Some(Ordering::Partition | Ordering::Key));
        if is_ordered && !self.retry_topics.is_empty() && !self.allow_reordering {
            return Err(Failure::usage(
                "--retry-topic breaks the --order that you asked for, since later records overtake \
                 one that waits there. If that is acceptable, add --allow-reordering",
            ));
        }
        for (index, topic) in self.retry_topics().enumerate() {
            let other = if read.iter().any(|it| it == topic) {
                "-t. Retry topics are read without that"
            } else if self.own_topics().skip(index + 1).any(|it| it == topic) {
                "another --retry-topic or to --dead-letter. Each needs a topic of its own"
            } else {
                continue;
            };
            let message = format!("--retry-topic {topic:?} is also given to {other}");
            return Err(Failure::usage(message));
        }
        Ok(())
    }

    pub fn retry_topics(&self) -> impl Iterator<Item = &str> {
        self.retry_topics.iter().map(|(topic, _)| &**topic)
    }

    /// The topics that failed records go to, which no pattern matches.
    pub fn own_topics(&self) -> impl Iterator<Item = &str> {
        self.retry_topics().chain(self.dead_letter.as_deref())
    }

    /// Whether a record has a last attempt.
    pub fn can_give_up(&self) -> bool {
        self.attempts.is_some() || !self.retry_topics.is_empty()
    }

    pub fn configure(&self, runner: Runner) -> Runner {
        let order = match self.order {
            None | Some(Ordering::Partition) => Order::Partition,
            Some(Ordering::Key) => Order::Key,
            Some(Ordering::None) => Order::None,
        };
        let mut runner = runner
            .order(order)
            .concurrency(self.concurrency.get())
            .retry_topics(self.retry_topics.clone())
            .allow_reordering();
        if let Some(records) = self.batch {
            runner = runner.batches(records.get(), self.batch_wait);
        }
        if let Some((records, per)) = self.rate_limit {
            runner = runner.rate_limit(records.get(), per);
        }
        if let Some(attempts) = self.attempts {
            runner = runner.retry(Retry::default().attempts(attempts.get()));
        }
        if let Some(topic) = &self.dead_letter {
            runner = runner.dead_letter(topic);
            if !self.can_give_up() {
                tracing::warn!("without --attempts, a command that fails is retried for ever");
            }
        }
        runner
    }
}

#[cfg(not(unix))]
pub fn needs_unix() -> Failure {
    Failure::usage(
        "--exec needs sh and process groups, which this system lacks. Run steady under WSL, or pipe \
         its output to the program",
    )
}

fn retry_topic(text: &str) -> Result<(String, Duration), &'static str> {
    let (topic, delay) = (text.split_once(':'))
        .filter(|(topic, _)| !topic.is_empty())
        .ok_or("give a topic and its delay, as in orders.retry:30s")?;
    Ok((topic.into(), duration::parse(delay)?))
}

fn rate(text: &str) -> Result<(NonZeroU32, Duration), &'static str> {
    const FORM: &str = "give a number of records and a time, both above zero, as in 100/1s";
    let (records, per) = text.split_once('/').ok_or(FORM)?;
    let per = match per.starts_with(char::is_alphabetic) {
        true => duration::parse(&format!("1{per}"))?,
        false => duration::parse(per)?,
    };
    match records.parse() {
        Ok(records) if !per.is_zero() => Ok((records, per)),
        _ => Err(FORM),
    }
}

#[test]
fn a_rate_is_records_in_a_time() {
    let plain = |text| rate(text).map(|(records, per)| (records.get(), per.as_millis()));
    assert_eq!(plain("100/s"), Ok((100, 1000)));
    assert_eq!(plain("5/200ms"), Ok((5, 200)));
    for text in ["100", "100/", "100/1", "0/1s", "1/0s", "/1s"] {
        assert!(rate(text).is_err(), "{text}");
    }
}
