//! Consumes in a group, and reports each batch before it acknowledges and commits it.

use std::time::Duration;

use clap::ValueEnum;
use serde_json::json;
use steady_kafka::{Batch, Consumer, Control, ErrorKind, Event, OnGap, Result, Start};
use tokio::time::{MissedTickBehavior, interval};

use crate::assignment::Assignment;
use crate::{CommonFlags, Shutdown, emit};

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    common: CommonFlags,

    /// The consumer group
    #[arg(long)]
    group_id: String,

    /// Be a static member
    #[arg(long)]
    group_instance_id: Option<String>,

    /// The group protocol
    #[arg(long, ignore_case = true, default_value = "classic")]
    group_protocol: Protocol,

    /// The broker's assignor, under the consumer protocol
    #[arg(long)]
    group_remote_assignor: Option<String>,

    /// Java's assignor classes, under the classic protocol
    #[arg(
        long,
        default_value = "org.apache.kafka.clients.consumer.RangeAssignor"
    )]
    assignment_strategy: String,

    /// The session timeout in milliseconds, under the classic protocol
    #[arg(long)]
    session_timeout: Option<String>,

    /// Where to start without a valid offset
    #[arg(long, default_value = "earliest")]
    reset_policy: ResetPolicy,

    /// Commit only in the background, and report no commits
    #[arg(long)]
    enable_autocommit: bool,

    /// How many milliseconds a shutdown may take
    #[arg(long, default_value_t = 30_000)]
    close_timeout: u64,

    /// Report every record
    #[arg(long)]
    verbose: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Protocol {
    Classic,
    Consumer,
}

#[derive(Clone, Copy, ValueEnum)]
enum ResetPolicy {
    Earliest,
    Latest,
    None,
}

impl Flags {
    fn is_eager(&self) -> bool {
        let is_cooperative = |name: &str| name.to_lowercase().contains("cooperative");
        self.group_protocol == Protocol::Classic
            && !self.assignment_strategy.split(',').all(is_cooperative)
    }

    async fn join(&self) -> Result<Consumer> {
        let properties = match self.group_protocol {
            Protocol::Classic => vec![
                ("group.protocol", Some("classic")),
                (
                    "partition.assignment.strategy",
                    Some(&*self.assignment_strategy),
                ),
                ("session.timeout.ms", self.session_timeout.as_deref()),
                ("group.instance.id", self.group_instance_id.as_deref()),
            ],
            Protocol::Consumer => vec![
                ("group.protocol", Some("consumer")),
                (
                    "group.remote.assignor",
                    self.group_remote_assignor.as_deref(),
                ),
                ("group.instance.id", self.group_instance_id.as_deref()),
            ],
        };
        let mut client = self.common.client()?;
        for (name, value) in properties {
            if let Some(value) = value {
                client = client.property(name, value)?;
            }
        }
        let (start, on_gap) = match self.reset_policy {
            ResetPolicy::Earliest => (Start::Earliest, OnGap::SkipToEarliest),
            ResetPolicy::Latest => (Start::Latest, OnGap::Stop),
            ResetPolicy::None => (Start::Committed, OnGap::Stop),
        };
        Consumer::builder(&client.connect().await?, &self.group_id, start)
            .topic(&self.common.topic)
            .on_gap(on_gap)
            .join()
            .await
    }
}

pub async fn run(flags: &Flags, shutdown: &Shutdown) -> Result<()> {
    let Some(consumer) = shutdown.unless_requested(flags.join()).await else {
        return Ok(());
    };
    let (mut consumer, close_timeout) = (consumer?, Duration::from_millis(flags.close_timeout));
    let (control, shutdown) = (consumer.control(), shutdown.clone());
    // In a task of its own, so that the timeout also ends a commit that waits for a broker.
    tokio::spawn(async move {
        shutdown.requested().await;
        emit("shutdown_requested", json!({}));
        control.shutdown(close_timeout);
    });

    let mut assignment = Assignment::new(flags.is_eager());
    let consumed = consume(flags, &mut consumer, &mut assignment).await;
    assignment.revoke_all();
    consumed.and(consumer.close(close_timeout).await)
}

async fn consume(
    flags: &Flags,
    consumer: &mut Consumer,
    assignment: &mut Assignment,
) -> Result<()> {
    let control = consumer.control();
    let generation = || control.identity().map(|member| member.generation());
    let mut ticks = interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut left = flags.common.record_limit();
    while left > 0 {
        let event = tokio::select! {
            biased;
            event = consumer.next_event() => event,
            _ = ticks.tick() => {
                assignment.tick(generation());
                continue;
            }
        };
        match event {
            Ok(Some(Event::Batch(batch))) => {
                assignment.end_rebalance();
                left -= handle(flags, &control, batch, left).await;
            }
            Ok(Some(Event::Assigned(event))) => assignment.assign(event.partitions()),
            Ok(Some(Event::Revoked(event))) => assignment.revoke(event.partitions(), generation()),
            Ok(Some(Event::Lost(event))) => assignment.revoke(event.partitions(), None),
            Ok(Some(_)) => {}
            Ok(None) => break,
            Err(error) if error.kind() == ErrorKind::Stalled => eprintln!("warning: {error}"),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Consumes up to `limit` records of `batch`, and returns their number.
async fn handle(flags: &Flags, control: &Control, batch: Batch, limit: u64) -> u64 {
    let limit = limit.try_into().unwrap_or(usize::MAX);
    let records = Vec::from_iter((&batch).into_iter().take(limit));
    let (Some(first), Some(last)) = (records.first(), records.last()) else {
        return 0;
    };
    let (topic, partition, count) = (&flags.common.topic, first.partition(), records.len());
    for record in records.iter().filter(|_| flags.verbose) {
        let data = json!({
            "topic": topic,
            "partition": partition,
            "offset": record.offset(),
            "key": record.key().map(String::from_utf8_lossy),
            "value": record.value().map(String::from_utf8_lossy),
        });
        emit("record_data", data);
    }
    let summary = json!({
        "topic": topic,
        "partition": partition,
        "count": count,
        "minOffset": first.offset(),
        "maxOffset": last.offset(),
    });
    emit(
        "records_consumed",
        json!({"count": count, "partitions": [summary]}),
    );

    batch.ack_through(last);
    if !flags.enable_autocommit {
        commit(control, topic, partition, last.offset() + 1).await;
    }
    count as u64
}

async fn commit(control: &Control, topic: &str, partition: i32, offset: i64) {
    // A commit leaves out a partition that the member has just lost, and still succeeds.
    let is_committed = || {
        let health = control.health();
        let mut held = health.partitions().iter();
        held.any(|it| it.partition().partition() == partition && it.committed() >= Some(offset))
    };
    let error = match control.commit().await {
        Ok(()) if is_committed() => None,
        Ok(()) => Some("the member no longer holds the partition".to_owned()),
        Err(error) => Some(error.to_string()),
    };
    let mut event = json!({
        "success": error.is_none(),
        "offsets": [{"topic": topic, "partition": partition, "offset": offset}],
    });
    if let Some(error) = error {
        event["error"] = json!(error);
    }
    emit("offsets_committed", event);
}
