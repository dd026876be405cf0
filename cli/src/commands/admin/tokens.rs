//! `steady tokens`.
//!
//! A token is named by its id, and its HMAC is looked up, so the secret is never on a command line.

use std::time::Duration;

use steady_kafka::admin::{Admin, DelegationToken, NewToken};

use super::Common;
use super::confirm::Confirm;
use super::listing::{Listing, row};
use crate::duration;
use crate::exit::{Failure, Result};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the tokens that you own, may renew or may see
    #[command(alias = "describe")]
    List(Output),
    /// Create a token
    Create {
        /// Whose rights it gives, if not your own
        #[arg(long, value_name = "User:NAME")]
        owner: Option<String>,
        /// Who else may renew and expire it; repeat for more
        #[arg(long = "renewer", value_name = "User:NAME")]
        renewers: Vec<String>,
        /// How long renewals can keep it alive, if less than the broker allows
        #[arg(long, value_name = "DURATION", value_parser = lifetime)]
        max_lifetime: Option<Duration>,
        #[command(flatten)]
        output: Output,
    },
    /// Put off a token's expiry
    Renew {
        /// The new expiry, counted from now, if not the broker's default
        #[arg(long, value_name = "DURATION", value_parser = lifetime)]
        period: Option<Duration>,
        #[command(flatten)]
        token: Token,
    },
    /// Delete a token. It asks first, or needs --execute
    Expire {
        #[command(flatten)]
        confirm: Confirm,
        #[command(flatten)]
        token: Token,
    },
}

/// The protocol counts whole milliseconds.
fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let time = Some(duration::parse(text)?).filter(|time| time.as_millis() > 0);
    time.ok_or("give at least 1ms")
}

#[derive(clap::Args)]
pub struct Output {
    /// Print the HMAC too, which is the token's password
    #[arg(long)]
    show_hmac: bool,

    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Token {
    /// The token's id
    id: String,

    #[command(flatten)]
    common: Common,
}

impl Output {
    async fn print(&self, tokens: &[DelegationToken]) -> Result {
        let mut rows = Listing::new("id owner requester renewers issued expires max_expiry hmac");
        for token in tokens {
            row!(
                rows,
                token.id(),
                token.owner(),
                token.requester(),
                token.renewers(),
                token.issue_millis(),
                token.expiry_millis(),
                token.max_expiry_millis(),
                self.show_hmac.then(|| token.hmac().expose()),
            );
        }
        rows.print(self.common.json).await
    }
}

impl Token {
    async fn find(&self, admin: &Admin) -> Result<DelegationToken> {
        let mut tokens = admin.describe_delegation_tokens().await?.into_iter();
        // The argument is not repeated, since Kafka's own tool takes the HMAC in this place.
        let missing = "you can see no token with that id. Give an id from `steady tokens list`";
        (tokens.find(|token| token.id() == self.id)).ok_or_else(|| Failure::failed(missing))
    }
}

impl Action {
    pub async fn run(self) -> Result {
        match self {
            Self::List(output) => {
                let admin = output.common.admin().await?;
                output
                    .print(&admin.describe_delegation_tokens().await?)
                    .await
            }
            Self::Create {
                owner,
                renewers,
                max_lifetime,
                output,
            } => {
                let mut new = renewers.iter().fold(NewToken::new(), NewToken::renewer);
                if let Some(owner) = owner {
                    new = new.owner(owner);
                }
                if let Some(lifetime) = max_lifetime {
                    new = new.max_lifetime(lifetime);
                }
                let admin = output.common.admin().await?;
                output
                    .print(&[admin.create_delegation_token(new).await?])
                    .await
            }
            Self::Renew { period, token } => {
                let renew = async |admin: &Admin| {
                    let found = token.find(admin).await?;
                    let expiry = admin.renew_delegation_token(found.hmac(), period).await?;
                    let mut rows = Listing::new("id expires");
                    row!(rows, found.id(), expiry);
                    Ok(rows)
                };
                token.common.show(renew).await
            }
            Self::Expire { confirm, token } => {
                let admin = token
                    .common
                    .admin_to_destroy(confirm, "delete that token")
                    .await?;
                let found = token.find(&admin).await?;
                admin.expire_delegation_token(found.hmac()).await?;
                let mut rows = Listing::new("id result");
                row!(rows, found.id(), "expired");
                rows.print(token.common.json).await
            }
        }
    }
}
