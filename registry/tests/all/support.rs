//! What the tests share. Those of the common machinery use Protobuf, as one format among three.

use std::io;
use std::sync::{Arc, Mutex};

use steady_kafka_client::codec::{Codec, Field, Headers, Output};
use steady_kafka_client::{BoxFuture, Connector, Result, Transport};
use steady_kafka_integration_tests::{Encoded, PATIENCE};
use steady_kafka_registry::{Registry, RegistryBuilder, Schema};
use steady_kafka_testkit::TestRegistry;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::compat::TokioAsyncReadCompatExt;

/// A client of a real registry, which may be slow on a busy machine.
pub fn patient(url: &str) -> RegistryBuilder {
    Registry::builder().url(url).request_timeout(PATIENCE)
}

/// The message `shop.Order`, with these fields.
pub fn order(fields: &str) -> Schema {
    Schema::protobuf(format!(
        "syntax = \"proto3\";\npackage shop;\nmessage Order {{ {fields} }}\n"
    ))
}

/// A record of a file's first message, whose first field is 7.
pub fn record(id: u32) -> Encoded {
    [&[0][..], &id.to_be_bytes(), &[0, 8, 7]].concat().into()
}

pub async fn encode<C: Codec>(codec: &C, topic: &str, value: &C::Borrowed) -> Result<Encoded> {
    encode_field(codec, Field::value(topic), value).await
}

pub async fn encode_field<C: Codec>(
    codec: &C,
    field: Field<'_>,
    value: &C::Borrowed,
) -> Result<Encoded> {
    let mut output = Output::new();
    codec.encode(value, field, &mut output).await?;
    let owned = |(name, value): (&[u8], Option<&[u8]>)| {
        (
            String::from_utf8(name.into()).unwrap(),
            value.unwrap().into(),
        )
    };
    Ok(Encoded {
        headers: output.headers().map(owned).collect(),
        bytes: output.take_bytes(),
    })
}

pub async fn decode<C: Codec>(codec: &C, topic: &str, record: &Encoded) -> Result<C::Owned> {
    (codec.decode(&record.bytes, Field::value(topic), &HeadersOf(record))).await
}

pub struct HeadersOf<'a>(pub &'a Encoded);

impl Headers for HeadersOf<'_> {
    fn last(&self, name: &str) -> Option<&[u8]> {
        Some(&self.0.headers.iter().rfind(|(key, _)| key == name)?.1)
    }
}

/// Embedded registries at the hosts `0.test`, `1.test` and so on.
pub struct Replicas(pub Vec<TestRegistry>);

impl Connector for Replicas {
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Transport>>> {
        self.0[host
            .strip_suffix(".test")
            .unwrap()
            .parse::<usize>()
            .unwrap()]
        .connect(host, port)
    }
}

/// A server in memory that says what no registry would.
#[derive(Clone)]
pub struct Scripted {
    reply: Arc<dyn Fn(&str) -> String + Send + Sync>,
    heard: Arc<Mutex<Vec<String>>>,
}

impl Scripted {
    /// `reply` is given the path and query, and gives the whole reply.
    pub fn new(reply: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        Self {
            reply: Arc::new(reply),
            heard: Arc::default(),
        }
    }

    /// For each request, the host that was dialled and then the head of the request.
    pub fn heard(&self) -> Vec<String> {
        self.heard.lock().unwrap().clone()
    }
}

pub fn ok(body: impl ToString) -> String {
    let body = body.to_string();
    format!(
        "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

impl Connector for Scripted {
    fn connect<'a>(
        &'a self,
        host: &'a str,
        _: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Transport>>> {
        let (theirs, mut ours) = tokio::io::duplex(1 << 16);
        let (server, host) = (self.clone(), host.to_owned());
        tokio::spawn(async move {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(ours.read_u8().await?.into());
            }
            server.heard.lock().unwrap().push(format!("{host} {head}"));
            let reply = (server.reply)(head.split(' ').nth(1).unwrap());
            ours.write_all(reply.as_bytes()).await
        });
        Box::pin(async { Ok(Box::new(theirs.compat()) as _) })
    }
}
