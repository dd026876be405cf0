//! `steady groups reset`. The plan is printed before anything changes, and is its own undo file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use steady_kafka::admin::{Admin, GroupInfo};
use steady_kafka::{Client, TopicPartition, code};

use super::Common;
use super::listing::{Listing, row};
use super::partitions;
use super::undo::{self, Offsets};
use crate::exit::{Failure, Result};
use crate::position::{self, Place};
use crate::stderr;

const MAX_FILE_BYTES: u64 = 64 << 20;

const EXAMPLES: &str = "\
Examples:
  steady groups reset billing -t orders --to beginning --execute -b localhost:9092 > saved
  steady groups reset billing -t orders -p 3 --to +1 --execute -b localhost:9092
  steady groups reset billing --to 2026-03-01T14:30:00Z -b localhost:9092
  steady groups reset billing --undo saved --execute -b localhost:9092";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The group
    group: String,

    /// A topic; repeatable [default: wherever the group has an offset]
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,

    /// Only these partitions of the topics
    #[arg(
        short,
        long = "partition",
        value_name = "N[,...]",
        value_delimiter = ',',
        requires = "topics"
    )]
    partitions: Vec<i32>,

    /// Where to go on: beginning, end, an offset N, -N from the end, a time, or +N further on
    ///
    /// A time is RFC 3339, a duration ago such as 2h, or s@MILLIS.
    #[arg(long, value_name = "POSITION", value_parser = Target::parse, allow_hyphen_values = true, required_unless_present = "undo")]
    to: Option<Target>,

    /// Go back to the old offsets in a file that holds an earlier reset's output
    #[arg(long, value_name = "FILE", conflicts_with_all = ["to", "topics"])]
    undo: Option<PathBuf>,

    /// Make the change
    #[arg(long)]
    execute: bool,

    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy)]
enum Target {
    At(Place),
    Forward(i64),
}

impl Target {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim().strip_prefix('+').and_then(position::count) {
            Some(count) => Ok(Self::Forward(count)),
            None => Place::parse(text).map(Self::At),
        }
    }
}

impl Args {
    pub async fn run(self) -> Result {
        let saved = self
            .undo
            .as_deref()
            .map(|path| read(path, &self.group))
            .transpose()?;
        let client = self.common.client_to_change().await?;
        let (admin, group) = (Admin::new(&client), &self.group);
        match self.describe(&admin).await? {
            Some(info) if info.is_live() => {
                let message = format!(
                    "group {group:?} has members, which would overwrite new offsets. Stop them first"
                );
                return Err(Failure::failed(message));
            }
            Some(_) => {}
            None => stderr::say(format!(
                "warning: the coordinator knows no group {group:?}; a reset makes it"
            )),
        }
        let old = admin.group_offsets(group).await?;
        let mut new = saved.unwrap_or_default();
        if let Some(target) = self.to {
            let partitions = match self.topics.is_empty() {
                true => old.keys().cloned().collect(),
                false => partitions::find(&admin, &self.topics, &self.partitions).await?,
            };
            let offsets = match target {
                Target::At(place) => place.find(&client, &partitions).await?,
                Target::Forward(count) => forward(&client, &partitions, &old, count).await?,
            };
            new.extend(offsets.into_iter().map(|(at, offset)| (at, Some(offset))));
        }
        if new.is_empty() {
            return Err(Failure::failed(format!(
                "group {group:?} has no offsets. Name its topics with -t"
            )));
        }

        let mut plan = Listing::new("topic partition old new group");
        for (at, offset) in &new {
            row!(plan, at.topic(), at.partition(), old.get(at), offset, group);
        }
        plan.print(self.common.json).await?;
        if !self.execute {
            stderr::say("a dry run: nothing was changed. Add --execute to reset".into());
            return Ok(());
        }
        let set = new
            .iter()
            .filter_map(|(at, offset)| Some((at.clone(), (*offset)?)));
        let unset = new
            .iter()
            .filter(|(at, offset)| offset.is_none() && old.contains_key(at));
        let mut outcome = Listing::new("");
        outcome.succeeded(admin.alter_group_offsets(group, set).await);
        outcome.succeeded(
            admin
                .delete_group_offsets(group, unset.map(|(at, _)| at.clone()))
                .await,
        );
        outcome.verdict()
    }

    async fn describe(&self, admin: &Admin) -> Result<Option<GroupInfo>> {
        match admin.describe_groups([&self.group]).await.all() {
            Err(error) if error.code() == Some(code::GROUP_ID_NOT_FOUND) => Ok(None),
            found => Ok(found?.into_values().next()),
        }
    }
}

/// The offsets that are `count` after the `old` ones, or the end of a partition that has fewer left.
async fn forward(
    client: &Client,
    partitions: &[TopicPartition],
    old: &position::Offsets,
    count: i64,
) -> Result<position::Offsets> {
    let mut offsets = Place::End.offsets(client, partitions).await?;
    for (at, end) in &mut offsets {
        let Some(&old) = old.get(at) else {
            return Err(Failure::failed(format!(
                "the group has no offset in {at} to move forward from. Name other partitions with \
                 -t and -p, or give --to a position. Nothing was changed"
            )));
        };
        if count > *end - old {
            stderr::say(format!(
                "warning: {at} ends at offset {end}, so it moves less than {count}"
            ));
        }
        // An offset past the end is not moved back, and so is refused below.
        *end = old.saturating_add(count).min(old.max(*end));
    }
    position::require_held(client, &offsets).await?;
    Ok(offsets)
}

fn read(path: &Path, group: &str) -> Result<Offsets> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let offsets = match read {
        Ok(size) if size as u64 > MAX_FILE_BYTES => Err("it is over 64 MiB".into()),
        Ok(_) => parse(&encoding_rs::UTF_8.decode(&bytes).0, group),
        Err(why) => Err(why.to_string()),
    };
    offsets.map_err(|why| Failure::usage(format!("cannot undo from {path:?}: {why}")))
}

fn parse(text: &str, group: &str) -> Result<Offsets, String> {
    undo::parse(text, group, &super::listing::cell(&group.into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use steady_kafka::TopicPartition;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_plan_gives_back_its_old_offsets_and_only_for_its_group(
            group in "[a-z][a-z \t\né]{0,9}",
            old in prop::collection::vec(("[A-Za-z0-9._-]{1,9}", 0..99, prop::option::of(0..i64::MAX)), 1..5),
        ) {
            let mut plan = Listing::new("topic partition old new group");
            for (topic, partition, offset) in &old {
                row!(plan, topic, partition, offset, 7, group);
            }
            let old: Offsets = old.into_iter().map(|(t, p, o)| (TopicPartition::new(t, p), o)).collect();
            let table = |ending| plan.as_table().replace('\n', ending);
            for text in [plan.as_json(), table("\n"), table("\r\n"), table("\r")] {
                prop_assert_eq!(&parse(&text, &group).unwrap(), &old);
                prop_assert!(parse(&text, "ANOTHER").is_err());
            }
        }
    }
}
