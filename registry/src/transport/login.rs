//! The value of the `Authorization` header.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use steady_kafka_client::internal::{RegistryLogin, Secret, TokenSource};
use steady_kafka_client::{Error, ErrorKind, Result};

pub(crate) enum Login {
    /// The whole value, which does not change.
    Fixed(Secret),
    Renewed(TokenSource),
}

impl Login {
    pub fn new(settings: RegistryLogin) -> Result<Self> {
        Ok(match settings {
            RegistryLogin::Basic(user_info) => Self::basic(&user_info),
            RegistryLogin::Token(token) => Self::Fixed(bearer(&token)?),
            RegistryLogin::OAuth(oidc) => Self::Renewed(TokenSource::oidc(*oidc)?),
        })
    }

    /// `user_info` is `user:password`.
    pub fn basic(user_info: &Secret) -> Self {
        Self::Fixed(Secret::new(format!(
            "Basic {}",
            BASE64.encode(user_info.expose())
        )))
    }

    pub async fn authorization(&self) -> Result<Secret> {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::Renewed(tokens) => bearer(&tokens.get().await?),
        }
    }

    /// Makes the next request use a new token.
    pub fn refused(&self) {
        if let Self::Renewed(tokens) = self {
            tokens.forget();
        }
    }
}

fn bearer(token: &Secret) -> Result<Secret> {
    let token = token.expose().trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let message = "the schema registry's token is empty or holds a space or a control \
                       character. Give the token alone, without \"Bearer\"";
        return Err(Error::new(ErrorKind::Config, message));
    }
    Ok(Secret::new(format!("Bearer {token}")))
}
