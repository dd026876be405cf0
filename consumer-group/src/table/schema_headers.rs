//! The only headers that a table keeps: those in which Confluent's framing names a record's schemas.
//! Without them such a key or value could not be decoded later.

use std::sync::Arc;

use steady_kafka_client::codec::Headers;

use crate::message::MessageRef;

const NAMES: [&str; 2] = ["__key_schema_id", "__value_schema_id"];
/// What is counted for them beyond their bytes: three allocations and a reference count.
const OVERHEAD: usize = 96;

/// The value for each of [`NAMES`].
type Values = [Option<Box<[u8]>>; 2];

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct SchemaHeaders(Option<Arc<Values>>);

impl SchemaHeaders {
    pub(super) fn of(record: MessageRef<'_>) -> Self {
        let values = NAMES.map(|name| record.header(name).map(Box::from));
        Self(values.iter().any(Option::is_some).then(|| Arc::new(values)))
    }

    /// The memory that they count for.
    pub(super) fn size(&self) -> usize {
        let bytes = |values: &Values| values.iter().flatten().map(|it| it.len()).sum::<usize>();
        self.0
            .as_deref()
            .map_or(0, |values| OVERHEAD + bytes(values))
    }
}

impl Headers for SchemaHeaders {
    fn last(&self, name: &str) -> Option<&[u8]> {
        let index = NAMES.iter().position(|known| *known == name)?;
        self.0.as_ref()?[index].as_deref()
    }
}
