//! `steady copy`: copies that differ from their records in nothing but the topic.

mod copier;
mod standing;
mod target;

use std::cell::Cell;

use steady_kafka::{
    Client, ClientBuilder, Consumer, Error, Mirror, Pipe, Remedy, RetentionCheck, Role, Start,
};

use self::copier::{Copier, Route};
use self::target::Target;
use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::gap::Gap;
use crate::largest::Largest;
use crate::partitions::Placement;
use crate::signal::Stop;
use crate::split_keys::{Copied, CopySource};
use crate::stderr::Progress;

const EXAMPLES: &str = "Examples:
  steady copy -b localhost:9092 -G archiver -t orders --to archive --transactional-id archiver-1
  steady copy -b old:9092 -G move -t orders --to-brokers new:9092 --to orders --transactional-id move";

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

    /// What to do if the source has deleted records before they were copied
    #[arg(long, value_name = "WHAT", default_value = "stop", ignore_case = true)]
    on_gap: Gap,

    /// Copy records that the target's retention or compaction may delete sooner than the source's
    #[arg(long)]
    allow_expiry: bool,

    /// Write to brokers before Kafka 2.5, where a second copy with another id can double records
    #[arg(long)]
    allow_unfenced_offsets: bool,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    target: Target,
}

impl Args {
    pub async fn run(self, stop: &Stop) -> Result {
        let Some((mut copier, mut route)) = stop.or(Box::pin(self.open())).await.transpose()?
        else {
            return self.stopped_after(0, stop);
        };
        let (control, copied) = (copier.control(), Cell::new(0));
        let progress = Progress::start("copied", false);
        // Within one cluster the place is a group's offsets, whose lag any tool shows.
        let shows_lag = self.target.is_given();
        let show_lag = standing::show(&control, &copied, &progress, !self.exit_at_end);
        let shut_down = async {
            stop.requested().await;
            control.shutdown(stop.grace());
            stop.expired().await;
        };
        let result = tokio::select! {
            biased;
            result = copy(&mut copier, &mut route, &copied, &progress) => result,
            never = show_lag, if shows_lag => match never {},
            () = shut_down => Ok(()),
        };
        drop(progress);
        let finished = match stop.is_requested() {
            true => self.stopped_after(copied.get(), stop),
            false => Ok(()),
        };
        let closed = copier.close(stop.grace()).await;
        let result = result.and(closed).map_err(|it| self.failure(it, &route));
        Failure::gravest(result, finished)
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

    /// A copy has no `-o`, and only one within a cluster has a group that can be reset.
    fn failure(&self, error: Error, route: &Route<'_>) -> Failure {
        match error.remedy() {
            Some(Remedy::SkipGap) if self.target.is_given() => {
                Failure::advised(error, "To go on without them, give --on-gap earliest")
            }
            Some(Remedy::SeekPast(_)) => Failure::advised(
                error,
                "Nothing was skipped. To give up that batch, move the group past it with \
                 `steady groups reset`",
            ),
            _ => route.largest.explain(error, |(partition, offset)| {
                format!("{} partition {partition} offset {offset}", self.topic)
            }),
        }
    }

    async fn open(&self) -> Result<(Copier, Route<'_>)> {
        let (copier, source, target) = match self.target.is_given() {
            true => self.open_mirror().await?,
            false => self.open_pipe().await?,
        };
        let source = CopySource {
            client: source,
            topic: self.topic.clone(),
            copied: match &copier {
                Copier::Pipe(_) => Copied::Group(self.group.clone()),
                Copier::Mirror(mirror) => Copied::Offsets(mirror.offsets()),
            },
        };
        let placement = || Placement::new(&target, &self.to, self.keep_partitions, Some(source));
        let route = Route {
            topic: &self.to,
            placement: (!self.by_key).then(placement),
            largest: Largest::new(),
        };
        Ok((copier, route))
    }

    async fn open_pipe(&self) -> Result<(Copier, Client, Client)> {
        if self.topic == self.to {
            return Err(Failure::usage(
                "-t and --to name the same topic, so each copy would be copied again. For another \
                 cluster, give --to-brokers",
            ));
        }
        let client = self
            .for_writing(self.connection.builder()?)?
            .connect()
            .await?;
        let (source, target) = ((&client, &*self.topic), (&client, &*self.to));
        let retention = match self.allow_expiry {
            true => RetentionCheck::allowing_expiry(source, target).await?,
            false => RetentionCheck::new(source, target).await?,
        };
        // The source stays where it is, so a timestamp that is replaced is not lost.
        let retention = retention.allow_restamping(true);
        let mut input = Consumer::builder(&client, &*self.group, Start::Earliest)
            .topic(&*self.topic)
            .on_gap(self.on_gap.into());
        if self.exit_at_end {
            input = input.stop_at_end();
        }
        let pipe = Pipe::new(input, &self.transactional_id).await?;
        Ok((
            Copier::Pipe((pipe, retention).into()),
            client.clone(),
            client,
        ))
    }

    async fn open_mirror(&self) -> Result<(Copier, Client, Client)> {
        let source = self.connection.builder()?.check_for(Role::Consumer);
        let target = self.target.builder(&self.connection);
        let target = self.for_writing(target.map_err(|it| it.context("the target"))?)?;
        let connect = async |builder: ClientBuilder, side| {
            let client = builder.connect().await;
            client.map_err(|error| Failure::from(error).context(side))
        };
        let (source, target) = tokio::try_join!(
            biased;
            connect(source, "the source"),
            connect(target.check_for(Role::Producer), "the target"),
        )?;
        let mirror = Mirror::builder((&source, &self.topic), (&target, &self.to), &self.group)
            .stop_at_end(self.exit_at_end)
            .allow_expiry(self.allow_expiry)
            .on_gap(self.on_gap.into());
        let mirror = self.target.configure(mirror);
        let mirror = mirror.open(&self.transactional_id).await?;
        Ok((Copier::Mirror(mirror.into()), source, target))
    }

    fn for_writing(&self, builder: ClientBuilder) -> Result<ClientBuilder> {
        Ok(match self.allow_unfenced_offsets {
            true => builder.property("allow.unfenced.offsets", "true")?,
            false => builder,
        })
    }
}

async fn copy(
    copier: &mut Copier,
    route: &mut Route<'_>,
    copied: &Cell<u64>,
    progress: &Progress,
) -> Result<(), Error> {
    while let Some(count) = copier.step(route).await? {
        copied.set(copied.get() + count);
        progress.set(copied.get());
    }
    tracing::info!("copied {} records", copied.get());
    Ok(())
}
