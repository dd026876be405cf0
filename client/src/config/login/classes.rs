//! The Java classes that a file may name for its login. None is loaded, so only those are taken
//! whose work is built in.

use super::{LoginProperties, aws};
use crate::error::Result;

const PROPERTIES: [&str; 3] = [
    "sasl.login.callback.handler.class",
    "sasl.client.callback.handler.class",
    "sasl.oauthbearer.jwt.retriever.class",
];
const STRIMZI_HANDLER: &str = "io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler";
const GOOGLE_HANDLER: &str = "com.google.cloud.hosted.kafka.auth.GcpLoginCallbackHandler";

pub(super) fn check(login: &LoginProperties) -> Result<()> {
    for name in PROPERTIES {
        let (Some(given), Some(class)) = (login.properties.filled(name), login.text(name)) else {
            continue;
        };
        let instead = match class {
            _ if class.starts_with("org.apache.kafka.") || aws::HANDLERS.contains(&class) => {
                continue;
            }
            STRIMZI_HANDLER => continue,
            GOOGLE_HANDLER => {
                "Remove it, run Google's local auth server, and set \
                 sasl.oauthbearer.token.endpoint.url=http://localhost:14293 with any client id \
                 and secret"
            }
            _ => "Give the login in properties, or in a program as a credentials provider",
        };
        return Err(given.refuse(format_args!("Java classes cannot be loaded. {instead}")));
    }
    Ok(())
}

pub(super) fn is_named(login: &LoginProperties, class: &str) -> bool {
    PROPERTIES
        .iter()
        .any(|name| login.text(name) == Some(class))
}
