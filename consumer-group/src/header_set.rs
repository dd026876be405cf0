//! The headers that the client appends to a copy of a record, such as a dead letter.
//!
//! A copy of a copy has several sets of them, and the last set is the one that counts.

use crate::Message;

pub(crate) type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// The headers of a record that have a prefix, from the last header that begins a set on.
///
/// Others may stand among or after them, such as an interceptor's, and are no part of the set.
#[derive(Clone, Copy)]
pub(crate) struct HeaderSet<'a> {
    message: &'a Message,
    prefix: &'static str,
    start: usize,
}

impl<'a> HeaderSet<'a> {
    /// The last of the sets that begin with a header named `first`.
    pub(crate) fn last(message: &'a Message, prefix: &'static str, first: &str) -> Option<Self> {
        let headers = message.headers().enumerate();
        let (start, _) = (headers.filter(|(_, (name, _))| *name == first.as_bytes())).last()?;
        Some(Self {
            message,
            prefix,
            start,
        })
    }

    /// The values of the set's headers of this name.
    pub(crate) fn values(self, name: &str) -> impl Iterator<Item = Option<&'a [u8]>> {
        let headers = self.message.headers().skip(self.start);
        headers.filter_map(move |(it, value)| (it == name.as_bytes()).then_some(value))
    }

    /// The record's headers without this set.
    pub(crate) fn other_headers(self) -> impl Iterator<Item = Header<'a>> + Clone {
        (self.message.headers().enumerate())
            .filter(move |(index, (name, _))| {
                *index < self.start || !name.starts_with(self.prefix.as_bytes())
            })
            .map(|(_, header)| header)
    }
}
