//! `steady acls`.

use steady_kafka::admin::{Acl, AclOperation, AclResource};

use super::Common;
use super::confirm::{Confirm, listed};
use super::listing::{Listing, row};
use crate::exit::{Failure, Result};

const COLUMNS: &str = "permission principal host operation resource name prefixed";

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the rules
    List {
        /// Only those that name this principal
        #[arg(long, value_name = "User:NAME")]
        principal: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Add rules
    Add(Rules),
    /// Delete exactly the rules that `add` would add with the same flags. It asks first, or needs --execute
    Delete {
        #[command(flatten)]
        confirm: Confirm,
        #[command(flatten)]
        rules: Rules,
    },
}

#[derive(clap::Args)]
pub struct Rules {
    /// Whom they are about
    #[arg(long, value_name = "User:NAME")]
    principal: String,
    /// read, write, describe, all and so on
    #[arg(
        long = "operation",
        value_name = "OPERATION[,...]",
        value_delimiter = ',',
        required = true
    )]
    operations: Vec<AclOperation>,
    /// The same as --resource topic --name TOPIC
    #[arg(short, long, conflicts_with_all = ["resource", "name"])]
    topic: Option<String>,
    /// topic, group, cluster, transactional-id and so on
    #[arg(long, value_name = "KIND", required_unless_present = "topic")]
    resource: Option<AclResource>,
    /// The resource's name, or * for all. The cluster needs none
    #[arg(long)]
    name: Option<String>,
    /// Every name that begins so
    #[arg(long)]
    prefixed: bool,
    /// Only from this IP address
    #[arg(long, default_value = "*")]
    host: String,
    /// Deny in place of allowing
    #[arg(long)]
    deny: bool,
    #[command(flatten)]
    common: Common,
}

impl Rules {
    fn all(&self) -> Result<Vec<Acl>> {
        let resource = self.resource.unwrap_or(AclResource::Topic);
        let name = match (self.name.as_ref().or(self.topic.as_ref()), resource) {
            (Some(name), _) => name.as_str(),
            (None, AclResource::Cluster) => "kafka-cluster",
            (None, kind) => {
                return Err(Failure::usage(format!(
                    "give the {kind}'s name with --name"
                )));
            }
        };
        let rule = |&operation| {
            let make = if self.deny { Acl::deny } else { Acl::allow };
            let rule = make(&self.principal, operation, resource, name).only_from(&self.host);
            if self.prefixed { rule.prefixed() } else { rule }
        };
        Ok(self.operations.iter().map(rule).collect())
    }
}

impl Action {
    pub async fn run(self) -> Result {
        match self {
            Self::List { principal, common } => {
                let mut rows = Listing::new(COLUMNS);
                for rule in common.admin().await?.list_acls().await? {
                    if principal
                        .as_ref()
                        .is_none_or(|wanted| wanted == rule.principal())
                    {
                        add(&mut rows, &rule);
                    }
                }
                rows.print(common.json).await
            }
            Self::Add(rules) => {
                let all = rules.all()?;
                let results = rules.common.admin_to_change().await?.create_acls(all).await;
                Listing::of(COLUMNS, results, |rows, rule, ()| add(rows, &rule))
                    .print(rules.common.json)
                    .await
            }
            Self::Delete { confirm, rules } => {
                let all = rules.all()?;
                let texts = Vec::from_iter(all.iter().map(Acl::to_string));
                let change = format!("delete the {}", listed("rule", &texts));
                let admin = rules.common.admin_to_destroy(confirm, &change).await?;
                let results = admin.delete_acls(all).await;
                let rows = Listing::of(COLUMNS, results, |rows, rule, existed| match existed {
                    true => add(rows, &rule),
                    false => {
                        let message =
                            format!("there is no such rule: {rule}. See `steady acls list`");
                        rows.fail(steady_kafka::Error::new(
                            steady_kafka::ErrorKind::Broker,
                            message,
                        ));
                    }
                });
                rows.print(rules.common.json).await
            }
        }
    }
}

fn add(rows: &mut Listing, rule: &Acl) {
    let permission = if rule.allows() { "allow" } else { "deny" };
    let (operation, resource) = (rule.operation().to_string(), rule.resource().to_string());
    row!(
        rows,
        permission,
        rule.principal(),
        rule.host(),
        operation,
        resource,
        rule.name(),
        rule.is_prefixed()
    );
}
