//! `steady groups`.

use steady_kafka::admin::Admin;

use super::confirm::{Confirm, listed};
use super::listing::{Listing, row};
use super::partitions::{Partitions, done};
use super::{Common, describe_group, reset};
use crate::exit::Result;

#[derive(clap::Subcommand)]
pub enum Action {
    /// List every group
    List(Common),
    /// Show a group's offset, lag, owner, state and rates in each partition
    Describe(describe_group::Args),
    /// Show a group's state and members
    Members(One),
    /// Move a group's offsets. A dry run until --execute
    Reset(reset::Args),
    /// Forget a group's offsets in a topic. It asks first, or needs --execute
    DeleteOffsets {
        #[command(flatten)]
        confirm: Confirm,
        #[command(flatten)]
        partitions: Partitions,
        #[command(flatten)]
        one: One,
    },
    /// Delete groups that have no members, with their offsets. It asks first, or needs --execute
    Delete {
        #[command(flatten)]
        confirm: Confirm,
        /// The groups
        #[arg(value_name = "GROUP", required = true)]
        groups: Vec<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Remove members, so that their partitions move on at once
    RemoveMembers {
        #[command(flatten)]
        one: One,
        /// Member ids or instance ids
        #[arg(value_name = "MEMBER", required = true)]
        members: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct One {
    /// The group
    group: String,

    #[command(flatten)]
    common: Common,
}

impl Action {
    pub async fn run(self) -> Result {
        match self {
            Self::List(common) => common.show(list).await,
            Self::Describe(args) => args.run().await,
            Self::Members(One { group, common }) => {
                common
                    .show(async |admin| members(admin, &group).await)
                    .await
            }
            Self::Reset(args) => args.run().await,
            Self::DeleteOffsets {
                confirm,
                partitions,
                one: One { group, common },
            } => {
                let change = format!("delete the offsets of group {group:?} in {partitions}");
                let admin = common.admin_to_destroy(confirm, &change).await?;
                let partitions = partitions.find(&admin).await?;
                let results = admin.delete_group_offsets(&group, partitions).await;
                done(results, "deleted").print(common.json).await
            }
            Self::Delete {
                confirm,
                groups,
                common,
            } => {
                let change = format!("delete {} with all offsets", listed("group", &groups));
                let admin = common.admin_to_destroy(confirm, &change).await?;
                let results = admin.delete_groups(groups).await;
                let rows = Listing::done("group result", results, "deleted");
                rows.print(common.json).await
            }
            Self::RemoveMembers {
                one: One { group, common },
                members,
            } => {
                let results = common
                    .admin_to_change()
                    .await?
                    .remove_members(&group, members)
                    .await;
                let rows = Listing::done("member result", results, "removed");
                rows.print(common.json).await
            }
        }
    }
}

async fn list(admin: &Admin) -> Result<Listing> {
    let (mut rows, mut all) = (Listing::new("group kind state coordinator"), Vec::new());
    for (broker, groups) in rows.succeeded(admin.list_groups().await?) {
        all.extend(groups.into_iter().map(|group| (group, broker)));
    }
    all.sort_by(|(a, _), (b, _)| a.id().cmp(b.id()));
    for (group, broker) in all {
        row!(
            rows,
            group.id(),
            group.kind().to_string(),
            group.state(),
            broker
        );
    }
    Ok(rows)
}

async fn members(admin: &Admin, group: &str) -> Result<Listing> {
    let columns = "kind state assignor member instance client_id host partitions";
    Ok(Listing::of(
        columns,
        admin.describe_groups([group]).await,
        |rows, _, group| {
            let (kind, state, assignor) =
                (group.kind().to_string(), group.state(), group.assignor());
            for member in group.members() {
                let partitions = member
                    .partitions()
                    .iter()
                    .map(|at| format!("{}:{}", at.topic(), at.partition()));
                let partitions: Vec<_> = partitions.collect();
                row!(
                    rows,
                    kind,
                    state,
                    assignor,
                    member.id(),
                    member.instance_id(),
                    member.client_id(),
                    member.host(),
                    partitions
                );
            }
            if group.members().is_empty() {
                row!(rows, kind, state, assignor, (), (), (), (), ());
            }
        },
    ))
}
