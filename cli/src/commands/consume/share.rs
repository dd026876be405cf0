//! `consume --share`: a member of a share group.

use std::time::Duration;

use steady_kafka::{Client, Message, ShareConsumer, ShareDelivery};

use super::Args;
use super::decode::Decoder;
use super::goal::Goal;
use super::print::{Source, Style, print};
use crate::exit::{Failure, Result};
use crate::signal::Stop;

/// Enough to send the last verdicts, even once the grace has ended.
const SHORTEST_CLOSE: Duration = Duration::from_secs(1);

impl Source for ShareConsumer {
    type Item = ShareDelivery;
    type Receipt = ShareDelivery;

    async fn next(&mut self) -> steady_kafka::Result<Option<ShareDelivery>> {
        self.recv().await
    }

    fn message(delivery: &ShareDelivery) -> &Message {
        delivery
    }

    fn receipt(delivery: ShareDelivery) -> ShareDelivery {
        delivery
    }

    fn acknowledge(delivery: ShareDelivery) {
        delivery.accept();
    }
}

pub async fn run(
    args: &Args,
    client: &Client,
    group: &str,
    style: &Style,
    decoder: Decoder,
    goal: Goal,
    stop: &Stop,
) -> Result {
    let Some(consumer) = stop.or(join(args, client, group, goal.limit())).await else {
        return goal.stopped_after(0, stop);
    };
    let mut consumer = consumer?;
    let handled = match &args.exec.exec {
        None => print(&mut consumer, style, &decoder, goal, stop).await,
        #[cfg(unix)]
        Some(text) => {
            let script = super::script::Script::new(text, &args.exec, decoder, client);
            super::share_exec::run(&consumer, script, &args.exec, goal, stop).await
        }
        #[cfg(not(unix))]
        Some(_) => Err(Failure::usage("--exec needs a Unix shell")),
    };
    let closed = consumer.close(stop.grace().max(SHORTEST_CLOSE)).await;
    Failure::gravest(
        handled,
        closed.map_err(|why| Failure::failed(why.to_string())),
    )
}

async fn join(args: &Args, client: &Client, group: &str, limit: u64) -> Result<ShareConsumer> {
    let mut builder = ShareConsumer::builder(client, group).start(args.start());
    if args.keep_group_config {
        builder = builder.keep_group_config();
    }
    // A record that is acquired and left over loses one of its deliveries. This way no more are
    // left over than the next such run takes.
    if limit < 500 {
        builder = builder.max_acquired(limit.max(1) as usize);
    }
    let builder = args
        .topics
        .iter()
        .fold(builder, |builder, topic| builder.topic(topic));
    Ok(builder.join().await?)
}
