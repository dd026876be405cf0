//! `steady bench consume`.

use std::sync::Arc;

use steady_kafka::{Client, Consumer, Order, Position, Reader, Runner, Start};

use super::{Counts, Tally};
use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::signal::Stop;

const EXAMPLES: &str = "\
It waits until N records have come, then prints one JSON line with records, bytes and seconds.

Example:
  steady bench consume -b localhost:9092 -t bench --records 1000000 -G bench-1";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The topic to read
    #[arg(short, long)]
    topic: String,

    /// How many records to read
    #[arg(long, value_name = "N")]
    pub(super) records: u64,

    /// Join this group, acknowledge each record, and commit before exiting
    #[arg(short = 'G', long)]
    group: Option<String>,

    /// Read through the runner, in order of key, with a handler that only counts
    #[arg(long, requires = "group")]
    runner: bool,

    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub(super) async fn run(self, stop: &Stop) -> Result<Tally> {
        let mut tally = Tally::start("read");
        let Some(client) = stop.or(self.connection.connect()).await.transpose()? else {
            return Ok(tally);
        };
        let Some(group) = &self.group else {
            stop.or(self.read(&client, &mut tally)).await.transpose()?;
            return Ok(tally);
        };
        let joining = Consumer::builder(&client, group.as_str(), Start::Earliest)
            .topic(self.topic.as_str())
            .join();
        match stop.or(joining).await.transpose()? {
            Some(consumer) if self.runner => self.handle(consumer, &mut tally, stop).await?,
            Some(mut consumer) => {
                let taken = stop.or(self.take(&mut consumer, &mut tally)).await;
                let closed = consumer.close(stop.grace()).await;
                Failure::gravest(taken.unwrap_or(Ok(())), closed.map_err(Failure::from))?;
            }
            None => {}
        }
        Ok(tally)
    }

    async fn handle(&self, consumer: Consumer, tally: &mut Tally, stop: &Stop) -> Result {
        let (control, counts) = (consumer.control(), Arc::new([Counts::default()]));
        let runner = Runner::new(consumer).order(Order::Key);
        let counted = counts.clone();
        let running = runner.stop_after(self.records).run(move |message| {
            counted[0].count(message.value());
            async { Ok(()) }
        });
        let shut_down = async {
            stop.requested().await;
            control.shutdown(stop.grace());
            std::future::pending().await
        };
        tokio::select! {
            biased;
            result = tally.follow(&*counts, running) => Ok(result?),
            never = shut_down => never,
        }
    }

    async fn read(&self, client: &Client, tally: &mut Tally) -> Result {
        let builder = Reader::builder(client)
            .topic(self.topic.as_str())
            .from(Position::Beginning);
        let mut reader = builder.open().await?;
        while tally.records < self.records
            && let Some(messages) = reader.next_batch().await?
        {
            let wanted = usize::try_from(self.records - tally.records).unwrap_or(usize::MAX);
            for message in (&messages).into_iter().take(wanted) {
                tally.count(message.value());
            }
        }
        Ok(())
    }

    async fn take(&self, consumer: &mut Consumer, tally: &mut Tally) -> Result {
        while tally.records < self.records
            && let Some(delivery) = consumer.recv().await?
        {
            tally.count(delivery.value());
            delivery.ack();
        }
        Ok(())
    }
}
