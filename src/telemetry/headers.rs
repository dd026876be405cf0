//! A record's headers as a propagator reads and writes them.

use opentelemetry::propagation::{Extractor, Injector};

use crate::OwnedRecord;

/// The headers whose names and values are text.
pub(super) struct Headers<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Headers<'a> {
    pub(super) fn of(headers: impl IntoIterator<Item = (&'a [u8], Option<&'a [u8]>)>) -> Self {
        let text = |bytes| str::from_utf8(bytes).ok();
        let headers = headers.into_iter();
        Self(Vec::from_iter(headers.filter_map(|(name, value)| {
            Some((text(name)?, text(value?)?))
        })))
    }
}

impl Extractor for Headers<'_> {
    /// The last one counts, since other clients append theirs to a record that they pass on.
    fn get(&self, key: &str) -> Option<&str> {
        let last = self.0.iter().rfind(|(name, _)| *name == key);
        last.map(|(_, value)| *value)
    }

    fn keys(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| *name).collect()
    }
}

pub(super) struct HeaderWriter<'a>(pub(super) &'a mut OwnedRecord);

impl Injector for HeaderWriter<'_> {
    fn set(&mut self, key: &str, value: String) {
        // The SDK gives `tracestate` even when it is empty, which W3C asks senders to avoid.
        if !value.is_empty() {
            self.0.set_optional_header(key, value);
        }
    }
}
