//! `steady copy`: a pipe that changes nothing in the records.

use steady_kafka::{Client, Consumer, Ended, Pipe, Start};

use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::partitions::Placement;
use crate::signal::Stop;
use crate::split_keys::CopySource;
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

    /// Place records by key, as `produce` does, and not in the partition that they came from
    #[arg(long)]
    by_key: bool,

    /// Keep each record's partition, even if the target has another size or places keys otherwise
    #[arg(long, conflicts_with = "by_key")]
    keep_partitions: bool,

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
        let Some((client, mut pipe)) = stop.or(self.open()).await.transpose()? else {
            return self.stopped_after(0, stop);
        };
        let (control, mut copied) = (pipe.control(), 0);
        let shut_down = async {
            stop.requested().await;
            control.shutdown(stop.grace());
            stop.expired().await;
        };
        let result = tokio::select! {
            biased;
            result = self.copy(&client, &mut pipe, &mut copied) => result,
            () = shut_down => Ok(()),
        };
        let finished = match stop.is_requested() {
            true => self.stopped_after(copied, stop),
            false => Ok(()),
        };
        let closed = pipe.close(stop.grace()).await;
        Failure::gravest(result.and(closed).map_err(Failure::from), finished)
    }

    /// How a signal ends the command: normally, unless it was to exit at the end.
    fn stopped_after(&self, copied: u64, stop: &Stop) -> Result {
        match self.exit_at_end {
            true => Err(stop.cut_short(format_args!(
                "before the end, after {copied} records. Run the same command to copy the rest"
            ))),
            false => Ok(()),
        }
    }

    async fn open(&self) -> Result<(Client, Pipe)> {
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
        let pipe = Pipe::new(input, &self.transactional_id).await?;
        Ok((client, pipe))
    }

    async fn copy(
        &self,
        client: &Client,
        pipe: &mut Pipe,
        copied: &mut u64,
    ) -> steady_kafka::Result<()> {
        let progress = Progress::start("copied", false);
        let source = CopySource {
            group: self.group.clone(),
            topic: self.topic.clone(),
        };
        let mut placement = Placement::new(client, &self.to, self.keep_partitions, Some(source));
        while let Some(mut transaction) = pipe.begin().await? {
            let mut count = 0;
            while let Some(message) = transaction.next().await? {
                let mut record = message
                    .to_record(&self.to)
                    .original_timestamp_millis(message.timestamp_millis());
                if !self.by_key {
                    let origin = placement.origin_of(&message).await?;
                    record = placement.place(record, message.key(), origin).await?;
                }
                transaction.enqueue(record).await?;
                count += 1;
            }
            if transaction.commit().await? == Ended::Committed {
                *copied += count;
                progress.set(*copied);
            }
        }
        tracing::info!("copied {copied} records");
        Ok(())
    }
}
