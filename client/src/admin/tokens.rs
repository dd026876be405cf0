//! Delegation tokens (KIP-48): passwords that expire, with which others log in as their owner.

use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::create_delegation_token::Principal;
use steady_kafka_protocol::messages::describe_delegation_token::Token;
use steady_kafka_protocol::messages::{
    CreateDelegationTokenRequest, DescribeDelegationTokenRequest, ExpireDelegationTokenRequest,
    RenewDelegationTokenRequest,
};
use zeroize::Zeroizing;

use super::Admin;
use super::call::{self, BrokerCall, invalid_argument};
use super::facts::facts;
use super::operation::Operation;
use super::route::Route;
use crate::error::{Annotate, Error, Result};
use crate::sasl::Credentials;
use crate::secret::Secret;

const CREATE: Operation = Operation::once("create a delegation token", "CreateTokens on its owner");
const DESCRIBE: Operation = Operation::reads(
    "describe delegation tokens",
    "DescribeTokens on their owner",
);
const RENEW: Operation = Operation::sets("renew the delegation token", "renew it");
const EXPIRE: Operation = Operation::once("expire the delegation token", "renew it");

/// What a request gives for a time to mean the broker's own, or for an expiry to mean at once.
const UNSET: i64 = -1;

/// The secret of a delegation token. It has no `Display`, and its `Debug` shows nothing of it.
///
/// It parses from base 64, as Kafka's tools print it.
#[derive(Clone, Debug)]
pub struct TokenHmac(Secret);

impl TokenHmac {
    /// The secret in base 64, which is the password of a login with the token.
    pub fn expose(&self) -> &str {
        self.0.expose()
    }

    fn of(bytes: &[u8]) -> Self {
        Self(Secret::new(BASE64.encode(bytes)))
    }

    fn bytes(&self) -> Result<Bytes> {
        // The decoder's own error would show a character of the secret.
        let bytes = BASE64.decode(self.expose()).ok().filter(|b| !b.is_empty());
        let bytes = bytes.ok_or_else(|| invalid_argument("the token's HMAC is not base 64"))?;
        Ok(Bytes::from_owner(Zeroizing::new(bytes)))
    }
}

impl FromStr for TokenHmac {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let hmac = Self(Secret::new(text.trim()));
        hmac.bytes().map(|_| hmac)
    }
}

facts! {
    /// A delegation token. Times are in milliseconds since the epoch.
    struct DelegationToken {
        /// Its id, which is the user name of a login with it.
        id: String => &str,
        /// Its secret.
        hmac: TokenHmac => &TokenHmac,
        /// The principal whose rights it gives, such as `User:orders`.
        owner: String => &str,
        /// The principal that created it. Brokers before 3.3 do not say, and there it is the owner.
        requester: String => &str,
        /// The other principals that may renew or expire it.
        renewers: Vec<String> => &[String],
        /// When it was created.
        issue_millis: i64,
        /// When it expires, unless it is renewed.
        expiry_millis: i64,
        /// The time beyond which it cannot be renewed.
        max_expiry_millis: i64,
    }
}

impl DelegationToken {
    /// The credentials for a SCRAM login with this token.
    pub fn credentials(&self) -> Credentials {
        Credentials::new(&self.id, self.hmac.expose()).delegation_token()
    }

    fn from_reply(token: Token) -> Self {
        let owner = format!("{}:{}", token.principal_type, token.principal_name);
        let requester = match &*token.token_requester_principal_name {
            "" => owner.clone(),
            name => format!("{}:{name}", token.token_requester_principal_type),
        };
        let written = |it: &Principal| format!("{}:{}", it.principal_type, it.principal_name);
        Self {
            id: token.token_id,
            hmac: TokenHmac::of(&token.hmac),
            owner,
            requester,
            renewers: token.renewers.iter().map(written).collect(),
            issue_millis: token.issue_timestamp,
            expiry_millis: token.expiry_timestamp,
            max_expiry_millis: token.max_timestamp,
        }
    }
}

/// A delegation token to create. Principals are written as `User:NAME`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NewToken {
    owner: Option<String>,
    renewers: Vec<String>,
    max_lifetime: Option<Duration>,
}

impl NewToken {
    /// A token of the caller's own, with the broker's lifetimes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the token another principal's rights. Needs Kafka 3.3.
    pub fn owner(mut self, principal: impl Into<String>) -> Self {
        self.owner = Some(principal.into());
        self
    }

    /// Lets one more principal renew and expire the token, and so see its HMAC.
    pub fn renewer(mut self, principal: impl Into<String>) -> Self {
        self.renewers.push(principal.into());
        self
    }

    /// How long the token can be kept alive by renewals. The broker's
    /// `delegation.token.max.lifetime.ms` is the default and the limit.
    pub fn max_lifetime(mut self, lifetime: Duration) -> Self {
        self.max_lifetime = Some(lifetime);
        self
    }

    fn request(&self) -> Result<CreateDelegationTokenRequest> {
        let mut request = CreateDelegationTokenRequest {
            renewers: (self.renewers.iter().map(|it| principal(it))).collect::<Result<_>>()?,
            max_lifetime_ms: self.max_lifetime.map_or(UNSET, millis),
            ..Default::default()
        };
        if let Some(owner) = self.owner.as_deref().map(principal).transpose()? {
            request.owner_principal_type = Some(owner.principal_type);
            request.owner_principal_name = Some(owner.principal_name);
        }
        Ok(request)
    }
}

/// These calls need Kafka 1.1, the `scram` feature, and a client that has logged in with SASL or a
/// certificate, and not with a token.
impl Admin {
    /// Creates a delegation token. It takes a moment until every broker accepts it.
    ///
    /// # Errors
    ///
    /// See [`Admin`].
    pub async fn create_delegation_token(&self, token: NewToken) -> Result<DelegationToken> {
        let request = &token.request().map_err(|error| CREATE.failed(&(), error))?;
        let ask = |call: BrokerCall| async move {
            let reply = call.send(request).await?;
            check(reply.error_code)?;
            Ok(DelegationToken::from_reply(Token {
                principal_type: reply.principal_type,
                principal_name: reply.principal_name,
                token_requester_principal_type: reply.token_requester_principal_type,
                token_requester_principal_name: reply.token_requester_principal_name,
                issue_timestamp: reply.issue_timestamp_ms,
                expiry_timestamp: reply.expiry_timestamp_ms,
                max_timestamp: reply.max_timestamp_ms,
                token_id: reply.token_id,
                hmac: reply.hmac,
                renewers: request.renewers.clone(),
            }))
        };
        self.run_one(CREATE, Route::Controller, ask).await
    }

    /// The delegation tokens that the caller owns, may renew or has the right to see, oldest first.
    ///
    /// # Errors
    ///
    /// See [`Admin`].
    pub async fn describe_delegation_tokens(&self) -> Result<Vec<DelegationToken>> {
        let ask = |call: BrokerCall| async move {
            let request = DescribeDelegationTokenRequest { owners: None };
            let reply = call.send(&request).await?;
            check(reply.error_code)?;
            let tokens = reply.tokens.into_iter().map(DelegationToken::from_reply);
            let mut tokens: Vec<_> = tokens.collect();
            tokens.sort_by(|a, b| (a.issue_millis, &a.id).cmp(&(b.issue_millis, &b.id)));
            Ok(tokens)
        };
        self.run_one(DESCRIBE, Route::Any, ask).await
    }

    /// Has a token expire `period` from now, or by default after the broker's
    /// `delegation.token.expiry.time.ms`. The broker may allow less, so this returns the new
    /// expiry, in milliseconds since the epoch.
    ///
    /// # Errors
    ///
    /// See [`Admin`].
    pub async fn renew_delegation_token(
        &self,
        hmac: &TokenHmac,
        period: Option<Duration>,
    ) -> Result<i64> {
        let request = &RenewDelegationTokenRequest {
            hmac: hmac.bytes()?,
            renew_period_ms: period.map_or(UNSET, millis),
        };
        let ask = |call: BrokerCall| async move {
            let reply = call.send(request).await?;
            check(reply.error_code).map(|()| reply.expiry_timestamp_ms)
        };
        self.run_one(RENEW, Route::Controller, ask).await
    }

    /// Deletes a token. Connections that have logged in with it stay open, unless the broker sets
    /// `connections.max.reauth.ms`. To end a token later, renew it for a short period.
    ///
    /// # Errors
    ///
    /// See [`Admin`].
    pub async fn expire_delegation_token(&self, hmac: &TokenHmac) -> Result<()> {
        let request = &ExpireDelegationTokenRequest {
            hmac: hmac.bytes()?,
            expiry_time_period_ms: UNSET,
        };
        let ask = |call: BrokerCall| async move { check(call.send(request).await?.error_code) };
        self.run_one(EXPIRE, Route::Controller, ask).await
    }
}

/// A broker would take an owner without a name for the caller.
fn principal(text: &str) -> Result<Principal> {
    let parts = text.split_once(':');
    let parts = parts.filter(|(kind, name)| !kind.is_empty() && !name.is_empty());
    let mistake = || invalid_argument(format!("{text:?} is no principal. Write User:NAME"));
    let (kind, name) = parts.ok_or_else(mistake)?;
    Ok(Principal {
        principal_type: kind.into(),
        principal_name: name.into(),
    })
}

/// Never zero, which a broker takes for its default, and never so much that adding the time overflows.
fn millis(time: Duration) -> i64 {
    time.as_millis().clamp(1, i64::MAX as u128 / 2) as i64
}

fn check(code: ErrorCode) -> Result<()> {
    call::check(code).map_err(|error| match code {
        ErrorCode::DELEGATION_TOKEN_AUTH_DISABLED => {
            error.advice("Set delegation.token.secret.key on every broker and controller")
        }
        ErrorCode::DELEGATION_TOKEN_REQUEST_NOT_ALLOWED => {
            error.advice("Log in with SASL or a client certificate, and not with a token")
        }
        _ => error,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hmac_is_read_from_base_64_and_is_never_shown() {
        let hmac: TokenHmac = "aHVudGVyMg==\r\n".parse().unwrap();
        assert_eq!(hmac.bytes().unwrap(), &b"hunter2"[..]);
        assert_eq!(format!("{hmac:?}"), "TokenHmac(<hidden>)");
        for text in ["", "hunter2!"] {
            let error = text.parse::<TokenHmac>().unwrap_err();
            assert_eq!(error.to_string(), "the token's HMAC is not base 64");
        }
    }

    #[test]
    fn no_lifetime_turns_into_the_brokers_default() {
        for lifetime in [Duration::ZERO, Duration::MAX] {
            let request = NewToken::new().max_lifetime(lifetime).request().unwrap();
            assert!((1..=i64::MAX / 2).contains(&request.max_lifetime_ms));
        }
    }

    #[test]
    fn an_owner_without_a_type_or_a_name_is_refused() {
        for owner in ["", "orders", "User:", ":orders"] {
            assert!(NewToken::new().owner(owner).request().is_err(), "{owner}");
        }
    }
}
