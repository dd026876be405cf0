//! PLAIN (RFC 4616): one message, with the password in it.

use super::{BoxFuture, Credentials, LoginContext, SaslExchange, SaslMechanism};
use crate::error::Result;

pub(super) struct Plain(pub(super) Credentials);

struct Exchange(Option<Vec<u8>>);

impl SaslMechanism for Plain {
    fn name(&self) -> &str {
        "PLAIN"
    }

    fn start<'a>(&'a self, _: LoginContext<'a>) -> BoxFuture<'a, Result<Box<dyn SaslExchange>>> {
        Box::pin(async {
            let (username, password) = self.0.current().await?;
            let message = ["", &username, password.expose()].join("\0");
            Ok(Box::new(Exchange(Some(message.into()))) as _)
        })
    }
}

impl SaslExchange for Exchange {
    fn step(&mut self, _from_broker: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.0.take())
    }
}
