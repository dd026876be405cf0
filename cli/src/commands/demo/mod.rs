//! `steady demo`: the library at work while things go wrong. Every claim that it prints is checked.

mod outages;
mod story;
mod tour;

use std::time::{SystemTime, UNIX_EPOCH};

use steady_kafka::Client;
use steady_kafka::admin::{Admin, NewTopic};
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

With -b it sends records through a new group on real brokers. It creates a topic for that and
deletes it again, unless -t names one.";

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
    pub async fn run(self, stop: &Stop) -> Result {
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
        Failure::gravest(told, printed)
    }
}

/// On a thread and a clock of its own. The story stands in for the library's log.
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
    let tour = async |topic| {
        let toured = stop.or(tour::run(client, topic, &name, story, |_| None));
        toured.await.unwrap_or(Ok(()))
    };
    if let Some(topic) = &topic {
        return tour(topic).await;
    }
    let admin = Admin::new(client);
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
