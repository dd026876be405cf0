//! The user name and password of PLAIN and SCRAM.

use super::LoginProperties;
use crate::error::Result;
use crate::sasl::Credentials;

pub(super) fn credentials(login: &LoginProperties) -> Result<Credentials> {
    let tokenauth = login.jaas.options.get("tokenauth");
    if tokenauth.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Err(login
            .cause
            .refuse("delegation tokens (tokenauth) are not supported"));
    }
    let username = login.required("sasl.username", "username")?;
    Ok(Credentials::new(
        username,
        login.required("sasl.password", "password")?,
    ))
}
