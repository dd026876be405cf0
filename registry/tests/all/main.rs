//! The registry's client and codecs: on the embedded registry, on real ones, and against
//! Confluent's serializers. One program, so that all tests share one real registry.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod api;
mod avro;
mod choosing;
mod json_schema;
mod logins;
mod outages;
mod protobuf;
mod replies;
mod support;
mod unknown_ids;
