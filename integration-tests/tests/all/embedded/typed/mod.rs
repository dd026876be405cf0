//! Typed records, with a codec whose service can go down as a schema registry does.

mod handling;
mod sending;
mod table;

use std::sync::Arc;
use std::time::Duration;

use steady_kafka::codec::{self, Codec, Field, Headers, Output, Utf8};
use steady_kafka::{Error, ErrorKind, Result};
use tokio::sync::watch;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const FRAMING: &str = "__value_schema_id";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Service {
    #[default]
    Up,
    Refusing,
    Silent,
    Denying,
}

/// Text that is never `bad`, with a header as its framing.
#[derive(Clone, Default)]
struct Framed(Arc<watch::Sender<Service>>);

impl Framed {
    fn set(&self, service: Service) {
        self.0.send_replace(service);
    }
}

impl Codec for Framed {
    type Borrowed = str;
    type Owned = String;

    async fn check(&self, _: Field<'_>) -> Result<()> {
        let mut service = self.0.subscribe();
        let service = *service.wait_for(|it| *it != Service::Silent).await.unwrap();
        match service {
            Service::Refusing => Err(codec::unavailable("the registry refuses")),
            Service::Denying => Err(Error::new(ErrorKind::Denied, "the registry denies")),
            _ => Ok(()),
        }
    }

    async fn encode(&self, text: &str, field: Field<'_>, output: &mut Output<'_>) -> Result<()> {
        output.buffer().extend(text.as_bytes());
        output.set_header(FRAMING, field.part().to_string());
        self.check(field).await?;
        if text == "bad" {
            return Err(codec::invalid("that is bad"));
        }
        Ok(())
    }

    async fn decode(
        &self,
        bytes: &[u8],
        field: Field<'_>,
        headers: &dyn Headers,
    ) -> Result<String> {
        self.check(field).await?;
        (headers.last(FRAMING)).ok_or_else(|| codec::invalid("it has no framing"))?;
        Utf8.decode(bytes, field, headers).await
    }
}
