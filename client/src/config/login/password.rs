//! The user name and password of PLAIN and SCRAM, which may be a delegation token.

use super::LoginProperties;
use crate::error::Result;
use crate::sasl::Credentials;

const TOKEN_AUTH: &str = "sasl.tokenauth";

pub(super) fn credentials(login: &LoginProperties) -> Result<Credentials> {
    let username = login.required("sasl.username", "username")?;
    let credentials = Credentials::new(username, login.required("sasl.password", "password")?);
    let is_token = match login.properties.filled(TOKEN_AUTH) {
        Some(_) => login.properties.is_true(TOKEN_AUTH)?,
        None => {
            (login.jaas.options.get("tokenauth")).is_some_and(|it| it.eq_ignore_ascii_case("true"))
        }
    };
    Ok(match is_token {
        true => credentials.delegation_token(),
        false => credentials,
    })
}
