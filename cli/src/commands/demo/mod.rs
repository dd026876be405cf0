//! `steady demo`: the library at work while things go wrong. Every claim that it prints is checked.

mod outages;
mod story;
mod tour;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use steady_kafka::Client;
use steady_kafka::admin::{Admin, NewTopic};
use steady_kafka::code;
use tokio::sync::mpsc;
use tracing::subscriber::NoSubscriber;

use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::signal::Stop;
use crate::stdout;
use story::Story;

const EXAMPLES: &str = "\
With no flags it needs nothing: it runs the real client against the embedded cluster, on a
simulated clock, so minutes of trouble take a moment.

With -b or -F it sends records through a new group on real brokers. It creates a topic for
that, unless -t names one, and deletes what it has made. STEADY_KAFKA_CLUSTER can stand in for
either flag: set it to HOST:PORT[,...] or to a file whose name ends in .properties.

Examples:
  steady demo
  steady demo -b localhost:9092 -t scratch";

const CLUSTER_VARIABLE: &str = "STEADY_KAFKA_CLUSTER";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A topic that exists, for the demo to write to and read in full
    #[arg(short, long)]
    topic: Option<String>,

    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(mut self, stop: &Stop) -> Result {
        let cluster = std::env::var_os(CLUSTER_VARIABLE).unwrap_or_default();
        self.connection.default_to(cluster.to_string_lossy().into());
        let (sender, mut lines) = mpsc::unbounded_channel();
        let story = Story::new(sender);
        let telling = async move {
            if self.connection.is_given() || self.topic.is_some() {
                return on_real_brokers(
                    &self.connection.connect().await?,
                    self.topic,
                    &story,
                    stop,
                )
                .await;
            }
            let simulation = tokio::task::spawn_blocking(move || simulate(&story));
            let ended = stop.or(simulation).await.unwrap_or(Ok(Ok(())));
            ended.map_err(|why| Failure::failed(why.to_string()))?
        };
        let printing = async {
            while let Some(Some(line)) = stop.or(lines.recv()).await {
                stdout::print(line).await?;
            }
            Ok(())
        };
        let (told, printed) = tokio::join!(telling, printing);
        Failure::gravest(told, printed)?;
        match stop.is_requested() {
            true => Err(stop.cut_short("before the end of the demo")),
            false => Ok(()),
        }
    }
}

/// Runs on a thread and a clock of its own. The demo's output replaces the library's log.
fn simulate(story: &Story) -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    let runtime = runtime.map_err(|why| Failure::failed(format!("cannot start: {why}")))?;
    let scenes = async {
        story.heading("The real client, against an embedded cluster. Times are simulated.");
        tour::with_faults(story).await?;
        outages::slow_link(story).await?;
        outages::dead_coordinator(story).await?;
        outages::old_broker(story).await?;
        outages::slow_handler(story).await?;
        story.heading("Nothing was lost, and nothing hung in silence.");
        Ok(())
    };
    tracing::subscriber::with_default(NoSubscriber::new(), || runtime.block_on(scenes))
}

async fn on_real_brokers(
    client: &Client,
    topic: Option<String>,
    story: &Story,
    stop: &Stop,
) -> Result {
    let name = format!(
        "steady-demo-{}",
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_micros()
    );
    story.heading("Through a consumer group, on real brokers");
    let admin = Admin::new(client);
    let tour = async |topic| {
        let toured = stop.or(tour::run(client, topic, &name, story, |_| None));
        let toured = toured.await.unwrap_or(Ok(()));
        if !delete_group(&admin, &name).await {
            // Not part of the story, which a signal ends.
            tracing::warn!("group {name} is left for the brokers to expire");
        }
        toured
    };
    if let Some(topic) = &topic {
        return tour(topic).await;
    }
    let created = admin
        .create_topics([NewTopic::new(&name).partitions(3)])
        .await
        .all();
    created
        .map_err(|why| Failure::failed(format!("{why}. Or name a topic for the demo with -t")))?;
    let toured = tour(&name).await;
    let deleted = admin.delete_topics([&name]).await.all();
    Failure::gravest(toured, deleted.map(drop).map_err(Failure::from))
}

/// Whether the group is gone. The member of a tour that was cut short leaves in the background, and
/// may not even have finished joining, so it is given up to five seconds.
async fn delete_group(admin: &Admin, group: &str) -> bool {
    for _ in 0..20 {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let deleted = admin.delete_groups([group]).await.all();
        match deleted.map_err(|error| error.code()) {
            Ok(_) | Err(Some(code::GROUP_ID_NOT_FOUND)) => return true,
            Err(Some(code::NON_EMPTY_GROUP)) => {}
            Err(_) => break,
        }
    }
    false
}
