//! The CPU time of encoding and decoding one order, with every cache warm.
//!
//! Each contender goes from the same struct to new bytes, and from bytes to a new struct.

mod avro;
mod json;
mod meter;
mod protobuf;

use std::pin::pin;
use std::task::{self, Poll, Waker};

use anyhow::{Context, Result};
use schema_registry_converter::async_impl::schema_registry::SrSettings;
use schema_registry_converter::schema_registry_common::SubjectNameStrategy;
use serde::{Deserialize, Serialize};
use steady_kafka_client::codec::{Codec, Field, Output};
use steady_kafka_registry::Registry;

#[derive(Clone, PartialEq, Serialize, Deserialize, prost::Message)]
struct Order {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    customer: String,
    #[prost(string, tag = "3")]
    item: String,
    #[prost(int32, tag = "4")]
    count: i32,
    #[prost(double, tag = "5")]
    price: f64,
    #[prost(bool, tag = "6")]
    paid: bool,
    #[prost(string, optional, tag = "7")]
    note: Option<String>,
    #[prost(string, repeated, tag = "8")]
    tags: Vec<String>,
}

struct Setup {
    registry: Registry,
    rival: SrSettings,
    order: Order,
}

fn subject(topic: &str) -> SubjectNameStrategy {
    SubjectNameStrategy::TopicNameStrategy(topic.into(), false)
}

async fn encode<C: Codec>(codec: &C, topic: &str, value: &C::Borrowed) -> Result<Vec<u8>> {
    let mut output = Output::new();
    codec
        .encode(value, Field::value(topic), &mut output)
        .await?;
    Ok(output.take_bytes())
}

async fn decode<C: Codec>(codec: &C, topic: &str, bytes: &[u8]) -> Result<C::Owned> {
    Ok(codec.decode(bytes, Field::value(topic), &()).await?)
}

/// The result of a call whose cache is warm. It is polled in place, as `.await` would do it.
#[inline(always)]
fn warm<T, E: std::fmt::Debug>(call: impl Future<Output = Result<T, E>>) -> T {
    match pin!(call).poll(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result.unwrap(),
        Poll::Pending => panic!("the cache is not warm"),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let url = (std::env::args().nth(1)).context("give the URL of a schema registry")?;
    let setup = Setup {
        registry: Registry::builder().url(&url).build()?,
        rival: SrSettings::new_builder(url).no_proxy().build()?,
        order: Order {
            id: 8_589_934_592,
            customer: "customer-004217".into(),
            item: "Darjeeling first flush, 250 g".into(),
            count: 3,
            price: 12.95,
            paid: true,
            note: Some("Leave it at the door".into()),
            tags: vec!["web".into(), "gift".into(), "express".into()],
        },
    };
    println!(
        "| ns of CPU a record | Bare | steady-kafka | schema_registry_converter | Against bare |"
    );
    println!("|---|--:|--:|--:|--:|");
    avro::run(&setup).await?;
    json::run(&setup).await?;
    protobuf::run(&setup).await
}
