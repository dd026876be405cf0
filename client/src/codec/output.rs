//! Where a codec writes.

use std::borrow::Cow;
use std::fmt;

use super::Headers;

type Header<'a> = (&'a [u8], Option<Cow<'a, [u8]>>);

/// The bytes of one key or value, and the headers of its record.
#[derive(Clone, Default)]
pub struct Output<'a> {
    buffer: Vec<u8>,
    headers: Vec<Header<'a>>,
}

impl<'a> Output<'a> {
    /// An empty buffer, for a record that has no headers yet.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty buffer, for a record that has these headers.
    pub fn with_headers(headers: impl IntoIterator<Item = (&'a [u8], Option<&'a [u8]>)>) -> Self {
        let headers = headers.into_iter();
        Self {
            buffer: Vec::new(),
            headers: (headers.map(|(name, value)| (name, value.map(Cow::Borrowed)))).collect(),
        }
    }

    /// The buffer to write to.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// What has been written.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer
    }

    /// Takes what has been written, and keeps the headers for the record's other part.
    #[inline]
    pub fn take_bytes(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.buffer)
    }

    /// Adds a header, in the place of any with this name.
    pub fn set_header(&mut self, name: &'a str, value: impl Into<Vec<u8>>) {
        self.remove_header(name);
        (self.headers).push((name.as_bytes(), Some(Cow::Owned(value.into()))));
    }

    /// Removes the headers with this name, such as one that was copied from another record and
    /// names that record's schema.
    #[inline]
    pub fn remove_header(&mut self, name: &str) {
        self.headers.retain(|(key, _)| *key != name.as_bytes());
    }

    /// The headers in order, as [`Record::headers`](crate::Record::headers) takes them.
    #[inline]
    pub fn headers(&self) -> impl DoubleEndedIterator<Item = (&[u8], Option<&[u8]>)> {
        (self.headers.iter()).map(|(name, value)| (*name, value.as_deref()))
    }
}

impl Headers for Output<'_> {
    fn last(&self, name: &str) -> Option<&[u8]> {
        self.headers().rfind(|(key, _)| *key == name.as_bytes())?.1
    }
}

/// Gives sizes, since the contents may be secret.
impl fmt::Debug for Output<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output")
            .field("len", &self.buffer.len())
            .field("headers", &self.headers.len())
            .finish()
    }
}
