//! `steady copy`: a pipe that changes nothing in the records.

use steady_kafka::{Consumer, Ended, Pipe, Start};

use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::signal::Stop;
use crate::stderr::Progress;

const EXAMPLES: &str = "Example:
  steady copy -b localhost:9092 -G archiver -t orders --to archive --transactional-id archiver-1";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The group that keeps the place. A new one starts at the beginning
    #[arg(short = 'G', long)]
    group: String,

    /// The topic to read
    #[arg(short = 't', long, value_name = "FROM")]
    topic: String,

    /// The topic to write
    #[arg(long, value_name = "TOPIC")]
    to: String,

    /// This process's own id, the same at each restart
    #[arg(long, value_name = "ID")]
    transactional_id: String,

    /// Exit once the group has reached the end of every partition
    #[arg(short = 'e', long)]
    exit_at_end: bool,

    /// Run on brokers before Kafka 2.5, where a second member of the group can double records
    #[arg(long)]
    allow_unfenced_offsets: bool,

    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self, stop: &Stop) -> Result {
        if self.topic == self.to {
            return Err(Failure::usage(
                "-t and --to name the same topic, so each copy would be copied again",
            ));
        }
        let Some(pipe) = stop.or(self.open()).await else {
            return Ok(());
        };
        let mut pipe = pipe?;
        let control = pipe.control();
        let shut_down = async {
            stop.requested().await;
            control.shutdown(stop.grace());
            stop.expired().await;
        };
        let copied = tokio::select! {
            biased;
            copied = self.copy(&mut pipe) => copied,
            () = shut_down => Ok(()),
        };
        let closed = pipe.close(stop.grace()).await;
        Ok(copied.and(closed)?)
    }

    async fn open(&self) -> Result<Pipe> {
        let mut client = self.connection.builder()?;
        if self.allow_unfenced_offsets {
            client = client.property("allow.unfenced.offsets", "true")?;
        }
        let client = client.connect().await?;
        let mut input =
            Consumer::builder(&client, &*self.group, Start::Earliest).topic(&*self.topic);
        if self.exit_at_end {
            input = input.stop_at_end();
        }
        let pipe = Pipe::new(input, &self.transactional_id).await;
        pipe.map_err(|error| {
            let (setting, flag) = (
                "set allow.unfenced.offsets=true",
                "give --allow-unfenced-offsets",
            );
            Failure::from(error).replacing(setting, flag)
        })
    }

    async fn copy(&self, pipe: &mut Pipe) -> steady_kafka::Result<()> {
        let (progress, mut copied) = (Progress::start("copied", false), 0);
        while let Some(mut transaction) = pipe.begin().await? {
            let mut count = 0;
            while let Some(message) = transaction.next().await? {
                let record = message
                    .to_record(&self.to)
                    .timestamp_millis(message.timestamp_millis().filter(|millis| *millis >= 0));
                transaction.enqueue(record).await?;
                count += 1;
            }
            if transaction.commit().await? == Ended::Committed {
                copied += count;
                progress.set(copied);
            }
        }
        tracing::info!("copied {copied} records");
        Ok(())
    }
}
