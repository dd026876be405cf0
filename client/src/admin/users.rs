//! SCRAM users. A password is salted here, so it never reaches a broker.

use std::fmt;

use steady_kafka_protocol::messages::alter_user_scram_credentials::{Deletion, Upsertion};
use steady_kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};

use super::call::{Answers, BrokerCall, check_with, invalid_argument, names};
use super::facts::facts;
use super::operation::Operation;
use super::route::Route;
use super::{Admin, Results};
use crate::error::Result;

const LIST: Operation = Operation::reads("list users", "Describe on the cluster");
const SET: Operation = Operation::sets("set the password of user", "Alter on the cluster");
const DELETE: Operation = Operation::once("delete the password of user", "Alter on the cluster");

/// Kafka accepts 4,096 to 16,384 hash iterations, and more make every login slower.
const ITERATIONS: u32 = 8192;

/// A SCRAM mechanism. A user has a separate password for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Scram {
    /// `SCRAM-SHA-256`.
    Sha256,
    /// `SCRAM-SHA-512`.
    Sha512,
}

impl Scram {
    fn code(self) -> i8 {
        match self {
            Self::Sha256 => 1,
            Self::Sha512 => 2,
        }
    }

    #[cfg(feature = "scram")]
    fn salt(self, password: &str) -> Result<(Vec<u8>, Vec<u8>)> {
        let mut salt = vec![0; 32];
        getrandom::fill(&mut salt)
            .map_err(|why| invalid_argument(format!("there is no randomness for a salt: {why}")))?;
        let (password, mut salted) = (password.as_bytes(), vec![0; 64]);
        match self {
            Self::Sha256 => {
                salted.truncate(32);
                pbkdf2::pbkdf2_hmac::<sha2::Sha256>(password, &salt, ITERATIONS, &mut salted);
            }
            Self::Sha512 => {
                pbkdf2::pbkdf2_hmac::<sha2::Sha512>(password, &salt, ITERATIONS, &mut salted)
            }
        }
        Ok((salt, salted))
    }

    #[cfg(not(feature = "scram"))]
    fn salt(self, _: &str) -> Result<(Vec<u8>, Vec<u8>)> {
        Err(crate::error::left_out("a SCRAM password", "scram"))
    }

    fn upsertion(self, user: &str, password: &str) -> Result<Upsertion> {
        if password.is_empty() {
            return Err(invalid_argument("the password is empty"));
        }
        let (salt, salted) = self.salt(password)?;
        Ok(Upsertion {
            name: user.into(),
            mechanism: self.code(),
            iterations: ITERATIONS as i32,
            salt: salt.into(),
            salted_password: bytes::Bytes::from_owner(zeroize::Zeroizing::new(salted)),
        })
    }
}

impl fmt::Display for Scram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        })
    }
}

facts! {
    /// A user's credential for one mechanism.
    struct UserInfo {
        /// The user's name.
        name: String => &str,
        /// The mechanism.
        mechanism: Scram,
        /// How often the password was hashed.
        iterations: i32,
    }
}

impl Admin {
    /// Every SCRAM password there is, by user. Needs Kafka 2.7.
    ///
    /// # Errors
    ///
    /// See [`Admin`].
    pub async fn list_users(&self) -> Result<Vec<UserInfo>> {
        self.run_one(LIST, Route::Any, list).await
    }

    /// Sets the password of each user, new or not. Hashing one holds the thread for some
    /// milliseconds. Needs Kafka 2.7, and the `scram` feature.
    pub async fn set_passwords(
        &self,
        mechanism: Scram,
        passwords: impl IntoIterator<Item = (impl Into<String>, impl AsRef<str>)>,
    ) -> Results<String> {
        let (mut sound, mut refused) = (Vec::new(), Vec::new());
        for (user, password) in passwords {
            let user: String = user.into();
            match mechanism.upsertion(&user, password.as_ref()) {
                Ok(upsertion) => sound.push((user, upsertion)),
                Err(error) => refused.push((SET.failed(&user, error), user)),
            }
        }
        let ask = |call, users: Vec<(String, Upsertion)>| {
            let upsertions = users.into_iter().map(|(_, upsertion)| upsertion).collect();
            alter(
                call,
                AlterUserScramCredentialsRequest {
                    upsertions,
                    ..Default::default()
                },
            )
        };
        let mut results = self.run(SET, sound, |_| Route::Controller, ask).await;
        for (error, user) in refused {
            results.0.entry(user).or_insert(Err(error));
        }
        results
    }

    /// Removes the password that each user has for a mechanism. Connections that have logged in
    /// stay open. Needs Kafka 2.7.
    pub async fn delete_passwords(
        &self,
        mechanism: Scram,
        users: impl IntoIterator<Item: Into<String>>,
    ) -> Results<String> {
        let ask = |call, users: Vec<(String, ())>| {
            let deletion = |(name, ())| Deletion {
                name,
                mechanism: mechanism.code(),
            };
            let deletions = users.into_iter().map(deletion).collect();
            alter(
                call,
                AlterUserScramCredentialsRequest {
                    deletions,
                    ..Default::default()
                },
            )
        };
        self.run(DELETE, names(users), |_| Route::Controller, ask)
            .await
    }
}

async fn list(call: BrokerCall) -> Result<Vec<UserInfo>> {
    let reply = call
        .send(&DescribeUserScramCredentialsRequest { users: None })
        .await?;
    check_with(reply.error_code, reply.error_message)?;
    let mut users = Vec::new();
    for user in reply.results {
        check_with(user.error_code, user.error_message)?;
        users.extend(user.credential_infos.iter().filter_map(|credential| {
            let mut known = [Scram::Sha256, Scram::Sha512].into_iter();
            Some(UserInfo {
                name: user.user.clone(),
                mechanism: known.find(|known| known.code() == credential.mechanism)?,
                iterations: credential.iterations,
            })
        }));
    }
    users.sort_by(|a, b| (&a.name, a.mechanism).cmp(&(&b.name, b.mechanism)));
    Ok(users)
}

async fn alter(call: BrokerCall, request: AlterUserScramCredentialsRequest) -> Answers<String> {
    let reply = call.send(&request).await?.results.into_iter();
    Ok(reply
        .map(|r| (r.user, check_with(r.error_code, r.error_message)))
        .collect())
}
