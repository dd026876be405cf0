//! `steady topics`.

use steady_kafka::Client;
use steady_kafka::admin::{Admin, NewPartitions, NewTopic, OffsetAt, Results};

use super::confirm::{Confirm, listed};
use super::listing::{Listing, row};
use super::partitions::Partitions;
use super::{ByTopic, Common, Validate, assignment};
use crate::exit::Result;
use crate::position::{Offsets, Place};
use crate::{stderr, time_search, when};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List every topic
    List(ByTopic),
    /// Show the leader and replicas of each partition
    Describe(Named),
    /// Create topics
    Create {
        /// The number of partitions [default: the brokers']
        #[arg(long, value_name = "N")]
        partitions: Option<u32>,
        /// The replication factor [default: the brokers']
        #[arg(long, value_name = "N")]
        replicas: Option<u16>,
        /// A setting of the topic; repeatable
        #[arg(long = "set", value_name = "NAME=VALUE")]
        settings: Vec<String>,
        /// The brokers of each partition, the preferred leader first: 0:1,1:2 is two partitions
        #[arg(long, value_name = "ID:ID,...", value_parser = Replicas::parse, conflicts_with_all = ["partitions", "replicas"])]
        replica_assignment: Option<Replicas>,
        #[command(flatten)]
        validate: Validate,
        #[command(flatten)]
        named: Named,
    },
    /// Delete topics and their records, for good. It asks first, or needs --execute
    Delete {
        #[command(flatten)]
        confirm: Confirm,
        #[command(flatten)]
        named: Named,
    },
    /// Add partitions. That moves most keys, and cannot be undone
    AddPartitions {
        /// The number of partitions afterwards
        #[arg(long, value_name = "N")]
        total: u32,
        /// The brokers of each new partition, the preferred leader first: 0:1,1:2 is two partitions
        #[arg(long, value_name = "ID:ID,...", value_parser = Replicas::parse)]
        replica_assignment: Option<Replicas>,
        #[command(flatten)]
        validate: Validate,
        #[command(flatten)]
        named: Named,
    },
    /// Show where partitions start and end, or the offset at a position
    Offsets {
        #[command(flatten)]
        partitions: Partitions,
        /// Show the offset at this position, as `consume -o` takes it
        #[arg(long, value_name = "POSITION", value_parser = Place::parse, allow_hyphen_values = true)]
        at: Option<Place>,
        /// Show the first offset at or after this time: RFC 3339, a duration ago, or milliseconds
        #[arg(long, value_name = "WHEN", value_parser = when::parse_stamp, conflicts_with = "at")]
        time: Option<i64>,
        #[command(flatten)]
        common: Common,
    },
    /// Delete old records for good. A dry run until --execute
    DeleteRecords {
        #[command(flatten)]
        partitions: Partitions,
        /// The first record to keep: beginning, end, an offset N, -N from the end, or a time
        #[arg(long, value_name = "POSITION", value_parser = Place::parse, allow_hyphen_values = true)]
        before: Place,
        /// Delete them
        #[arg(long)]
        execute: bool,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// The topics
    #[arg(value_name = "TOPIC", required_unless_present = "topics")]
    names: Vec<String>,

    /// The same as a TOPIC argument; repeatable
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,

    #[command(flatten)]
    common: Common,
}

impl Named {
    fn split(self) -> (Vec<String>, Common) {
        ([self.names, self.topics].concat(), self.common)
    }
}

/// The brokers of each partition, as Kafka's own tools write them.
#[derive(Clone)]
pub struct Replicas(Vec<Vec<i32>>);

impl Replicas {
    fn parse(text: &str) -> std::result::Result<Self, &'static str> {
        let brokers = |list: &str| list.split(':').map(|id| id.trim().parse().ok()).collect();
        let lists = text.split(',').map(brokers).collect::<Option<_>>();
        lists.map(Self).ok_or(
            "give broker ids, with a colon between the replicas of a partition and a comma between partitions",
        )
    }
}

impl Action {
    pub async fn run(self) -> Result {
        match self {
            Self::List(topics) => topics.show(list).await,
            Self::Describe(named) => {
                let (names, common) = named.split();
                common
                    .show(async |admin| describe(admin, names).await)
                    .await
            }
            Self::Create {
                named,
                partitions,
                replicas,
                settings,
                replica_assignment,
                validate,
            } => {
                let (names, common) = named.split();
                let settings = settings
                    .iter()
                    .map(|text| assignment(text))
                    .collect::<Result<Vec<_>>>()?;
                let topics = names.into_iter().map(|name| {
                    let topic = partitions
                        .into_iter()
                        .fold(NewTopic::new(name), NewTopic::partitions);
                    let topic = replicas.into_iter().fold(topic, NewTopic::replicas);
                    let topic = (replica_assignment.iter())
                        .fold(topic, |topic, it| topic.replica_assignment(it.0.clone()));
                    settings
                        .iter()
                        .fold(topic, |topic, &(name, value)| topic.config(name, value))
                });
                let admin = common.admin_to_change().await?;
                let results = match validate.validate_only {
                    true => admin.validate_only().create_topics(topics).await,
                    false => admin.create_topics(topics).await,
                };
                done(results, validate.word("created"))?
                    .print(common.json)
                    .await
            }
            Self::Delete { confirm, named } => {
                let (names, common) = named.split();
                let change = format!("delete {} with all records", listed("topic", &names));
                let admin = common.admin_to_destroy(confirm, &change).await?;
                let rows = done(admin.delete_topics(names).await, "deleted")?;
                rows.print(common.json).await
            }
            Self::AddPartitions {
                named,
                total,
                replica_assignment,
                validate,
            } => {
                let (names, common) = named.split();
                let totals = names.into_iter().map(|name| {
                    let new = NewPartitions::new(name, total);
                    (replica_assignment.iter())
                        .fold(new, |new, it| new.replica_assignment(it.0.clone()))
                });
                let admin = common.admin_to_change().await?;
                let results = match validate.validate_only {
                    true => admin.validate_only().add_partitions(totals).await,
                    false => admin.add_partitions(totals).await,
                };
                done(results, validate.word("grown"))?
                    .print(common.json)
                    .await
            }
            Self::Offsets {
                partitions,
                at,
                time,
                common,
            } => {
                let place = at.or(time.map(Place::Time));
                let client = common.connection.connect().await?;
                let rows = offsets(&client, &partitions, place).await?;
                rows.print(common.json).await
            }
            Self::DeleteRecords {
                partitions,
                before,
                execute,
                common,
            } => {
                let client = common.client_to_change().await?;
                let rows = trim(&client, &partitions, before, execute).await?;
                rows.print(common.json).await
            }
        }
    }
}

fn done(results: Results<String>, word: &str) -> Result<Listing> {
    Ok(Listing::done("topic result", results, word))
}

async fn list(admin: &Admin) -> Result<Listing> {
    let mut rows = Listing::new("topic partitions replicas internal id");
    for (_, topic) in rows.succeeded(admin.list_topics().await?) {
        let replicas = topic.partitions().iter().map(|p| p.replicas().len()).min();
        row!(
            rows,
            topic.name(),
            topic.partitions().len(),
            replicas,
            topic.is_internal(),
            topic.id()
        );
    }
    Ok(rows)
}

async fn describe(admin: &Admin, names: Vec<String>) -> Result<Listing> {
    let topics = admin.describe_topics(names).await;
    Ok(Listing::of(
        "topic partition leader replicas in_sync",
        topics,
        |rows, name, topic| {
            for p in topic.partitions() {
                row!(
                    rows,
                    name,
                    p.partition().partition(),
                    p.leader(),
                    p.replicas(),
                    p.in_sync()
                );
            }
        },
    ))
}

async fn offsets(
    client: &Client,
    partitions: &Partitions,
    place: Option<Place>,
) -> Result<Listing> {
    let admin = &Admin::new(client);
    let partitions = partitions.find(admin).await?;
    let all_at = |place| admin.list_offsets(partitions.iter().map(move |at| (at.clone(), place)));
    if let Some(place) = place {
        let mut rows = Listing::new("topic partition offset");
        let offsets = if let Place::Time(millis) = place {
            let answers = rows.succeeded(all_at(OffsetAt::TimeMillis(millis)).await);
            let mut offsets = Offsets::from_iter(answers);
            time_search::move_to_records(client, &mut offsets, millis).await?;
            offsets
        } else {
            place.find(client, &partitions).await?
        };
        for (at, offset) in offsets {
            row!(rows, at.topic(), at.partition(), offset);
        }
        return Ok(rows);
    }
    let (starts, ends) = tokio::join!(biased; all_at(OffsetAt::Beginning), all_at(OffsetAt::End));
    Ok(Listing::of(
        "topic partition start end",
        starts,
        |rows, at, start| match ends.get(&at) {
            Some(Err(error)) => rows.fail(error.clone()),
            end => row!(
                rows,
                at.topic(),
                at.partition(),
                start,
                end.and_then(|end| end.as_ref().ok())
            ),
        },
    ))
}

async fn trim(
    client: &Client,
    partitions: &Partitions,
    before: Place,
    execute: bool,
) -> Result<Listing> {
    let admin = &Admin::new(client);
    let mut starts = Vec::from_iter(before.find(client, &partitions.find(admin).await?).await?);
    let mut rows = Listing::new("topic partition new_start");
    match execute {
        true => starts = rows.succeeded(admin.delete_records(starts).await),
        false => stderr::say("a dry run: nothing was deleted. Add --execute to delete".into()),
    }
    for (at, start) in starts {
        row!(rows, at.topic(), at.partition(), start);
    }
    Ok(rows)
}
