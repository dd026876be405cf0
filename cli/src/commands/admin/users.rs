//! `steady users`.

use steady_kafka::admin::{Results, Scram};

use super::confirm::Confirm;
use super::listing::{Listing, row};
use super::{Common, secret};
use crate::exit::{Failure, Result};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List who has a password, and for which mechanism
    List(Common),
    /// Give a user the password on stdin
    Set(User),
    /// Delete a user's password. It asks first, or needs --execute
    Delete {
        #[command(flatten)]
        confirm: Confirm,
        #[command(flatten)]
        args: User,
    },
}

#[derive(clap::Args)]
pub struct User {
    /// The user's name
    user: String,

    /// Taken so that a password typed here is not repeated in an error
    #[arg(hide = true)]
    stray: Vec<String>,

    /// SCRAM-SHA-256 or SCRAM-SHA-512
    #[arg(long, default_value = "SCRAM-SHA-512", value_parser = mechanism)]
    mechanism: Scram,

    #[command(flatten)]
    common: Common,
}

fn mechanism(text: &str) -> Result<Scram, &'static str> {
    let mut known = [Scram::Sha256, Scram::Sha512].into_iter();
    let found = known.find(|known| known.to_string().eq_ignore_ascii_case(text));
    found.ok_or("give SCRAM-SHA-256 or SCRAM-SHA-512")
}

impl User {
    async fn done(&self, results: Results<String>, word: &str) -> Result {
        let rows = Listing::of("user mechanism result", results, |rows, user, ()| {
            row!(rows, user, self.mechanism.to_string(), word);
        });
        rows.print(self.common.json).await
    }
}

impl Action {
    pub async fn run(self) -> Result {
        match self {
            Self::Set(args) | Self::Delete { args, .. } if !args.stray.is_empty() => {
                Err(Failure::usage(
                    "give one user. A password goes on stdin, never on the command line",
                ))
            }
            Self::List(common) => {
                let mut rows = Listing::new("user mechanism iterations");
                for user in common.admin().await?.list_users().await? {
                    row!(
                        rows,
                        user.name(),
                        user.mechanism().to_string(),
                        user.iterations()
                    );
                }
                rows.print(common.json).await
            }
            Self::Set(args) => {
                let passwords = [(&args.user, secret::read().await?)];
                let results = args
                    .common
                    .admin_to_change()
                    .await?
                    .set_passwords(args.mechanism, passwords)
                    .await;
                args.done(results, "set").await
            }
            Self::Delete { confirm, args } => {
                let change = format!("delete the password of user {:?}", args.user);
                let admin = args.common.admin_to_destroy(confirm, &change).await?;
                let results = admin.delete_passwords(args.mechanism, [&args.user]).await;
                args.done(results, "deleted").await
            }
        }
    }
}
