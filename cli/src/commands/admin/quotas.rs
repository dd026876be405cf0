//! `steady quotas`.

use steady_kafka::admin::QuotaEntity;

use super::listing::{Listing, row};
use super::{Common, Validate, assignment};
use crate::exit::{Failure, Result};

/// How Kafka's own tools write the entity that stands for everyone else.
const DEFAULT: &str = "<default>";

#[derive(clap::Subcommand)]
pub enum Action {
    /// List every limit
    List(Common),
    /// Change some limits, and leave the others as they are
    Alter {
        #[command(flatten)]
        entity: Entity,
        /// A limit, such as producer_byte_rate=1048576; repeatable
        #[arg(long, value_name = "NAME=NUMBER", required_unless_present = "unset")]
        set: Vec<String>,
        /// A limit to remove; repeatable
        #[arg(long, value_name = "NAME")]
        unset: Vec<String>,
        #[command(flatten)]
        validate: Validate,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Entity {
    /// A user. Without a name, all who have no quota of their own
    #[arg(long, value_name = "NAME")]
    user: Option<Option<String>>,
    /// A client id, or likewise the default
    #[arg(long, value_name = "ID")]
    client_id: Option<Option<String>>,
    /// An IP address, or likewise the default
    #[arg(long, value_name = "ADDRESS")]
    ip: Option<Option<String>>,
}

impl Entity {
    fn build(&self) -> QuotaEntity {
        let entity = self
            .user
            .iter()
            .fold(QuotaEntity::new(), |e, name| e.user(name.as_deref()));
        let entity = self
            .client_id
            .iter()
            .fold(entity, |e, id| e.client_id(id.as_deref()));
        self.ip
            .iter()
            .fold(entity, |e, address| e.ip(address.as_deref()))
    }
}

impl Action {
    pub async fn run(self) -> Result {
        match self {
            Self::List(common) => {
                let mut rows = Listing::new("user client_id ip quota value");
                for (entity, limits) in common.admin().await?.list_quotas().await? {
                    let part = |wanted| {
                        entity
                            .parts()
                            .find(|(kind, _)| *kind == wanted)
                            .map(|(_, name)| name.unwrap_or(DEFAULT))
                    };
                    for (name, value) in limits {
                        row!(
                            rows,
                            part("user"),
                            part("client-id"),
                            part("ip"),
                            name,
                            value
                        );
                    }
                }
                rows.print(common.json).await
            }
            Self::Alter {
                entity,
                set,
                unset,
                validate,
                common,
            } => {
                let mut changes: Vec<_> = unset
                    .iter()
                    .map(|name| (entity.build(), &**name, None))
                    .collect();
                for text in &set {
                    let (name, value) = assignment(text)?;
                    let value = value.parse().ok().filter(|value: &f64| value.is_finite());
                    let value =
                        value.ok_or_else(|| Failure::usage(format!("{name:?} takes a number")))?;
                    changes.push((entity.build(), name, Some(value)));
                }
                let admin = common.admin_to_change().await?;
                let results = match validate.validate_only {
                    true => admin.validate_only().alter_quotas(changes).await,
                    false => admin.alter_quotas(changes).await,
                };
                let rows = Listing::done("entity result", results, validate.word("changed"));
                rows.print(common.json).await
            }
        }
    }
}
