//! A record as a test puts it into a log or finds it there.

use bytes::Bytes;

/// A record in the cluster's keeping. Text and bytes convert into a record with that value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TestRecord {
    /// Its place in the partition. Ignored when appending.
    pub offset: i64,
    /// Milliseconds since the Unix epoch. Appending defaults to now; 0.9 stores none.
    pub timestamp: Option<i64>,
    /// The key, which may be null.
    pub key: Option<Bytes>,
    /// The value, which is null in a tombstone.
    pub value: Option<Bytes>,
    /// The headers in order. Releases before 0.11 store none.
    pub headers: Vec<(String, Option<Bytes>)>,
}

impl TestRecord {
    /// A record with this value. [`default`](Self::default) is a tombstone.
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self {
            value: Some(value.into()),
            ..Self::default()
        }
    }

    /// Sets the key.
    #[must_use]
    pub fn with_key(mut self, key: impl Into<Bytes>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch.
    #[must_use]
    pub fn with_timestamp(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }

    /// Adds a header.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<Bytes>) -> Self {
        self.headers.push((name.into(), Some(value.into())));
        self
    }

    /// The value as text, for assertions. Null reads as empty.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default()).into_owned()
    }
}

impl From<&str> for TestRecord {
    fn from(value: &str) -> Self {
        Self::new(value.to_owned())
    }
}

impl From<String> for TestRecord {
    fn from(value: String) -> Self {
        Self::new(value)
    }
}

impl From<Vec<u8>> for TestRecord {
    fn from(value: Vec<u8>) -> Self {
        Self::new(value)
    }
}

impl From<Bytes> for TestRecord {
    fn from(value: Bytes) -> Self {
        Self::new(value)
    }
}
