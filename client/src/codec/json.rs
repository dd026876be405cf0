//! JSON without a schema.

use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Codec, Field, Headers, Output, invalid};
use crate::error::{Annotate, Error, Result};

/// A serde type as plain JSON, with no schema registry. Needs the feature `json`.
///
/// Nesting deeper than 127 levels does not decode.
///
/// ```no_run
/// # use steady_kafka_client::{Producer, Result, codec};
/// # async fn example(producer: Producer) -> Result<()> {
/// let routes = producer.typed("routes", codec::Utf8, codec::Json::<Vec<u32>>::new()).await?;
/// routes.send("north", &vec![4, 8, 15]).await?;
/// # Ok(()) }
/// ```
pub struct Json<T>(PhantomData<fn() -> T>);

impl<T> Json<T> {
    /// The codec for `T`.
    pub const fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Codec for Json<T> {
    type Borrowed = T;
    type Owned = T;

    async fn encode(&self, value: &T, _: Field<'_>, output: &mut Output<'_>) -> Result<()> {
        serde_json::to_writer(output.buffer(), value).map_err(mismatch::<T>)
    }

    async fn decode(&self, bytes: &[u8], _: Field<'_>, _: &dyn Headers) -> Result<T> {
        serde_json::from_slice(bytes).map_err(mismatch::<T>)
    }
}

fn mismatch<T>(error: serde_json::Error) -> Error {
    let name = std::any::type_name::<T>();
    invalid(format_args!("as JSON for {name}: {error}")).with_source(error)
}

impl<T> Default for Json<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for Json<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Json<T> {}

impl<T> fmt::Debug for Json<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Json<{}>", std::any::type_name::<T>())
    }
}
