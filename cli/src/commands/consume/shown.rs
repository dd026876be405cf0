//! A record with the key and value that the user is to see.

use steady_kafka::MessageRef;
use steady_kafka::codec::Part;

/// A record as it is printed, or given to a command.
pub struct Shown<'a> {
    pub message: MessageRef<'a>,
    /// The decoded key, if it was decoded.
    pub key: Option<String>,
    /// The decoded value, if it was decoded.
    pub value: Option<String>,
}

impl<'a> Shown<'a> {
    #[inline]
    pub fn as_stored(message: MessageRef<'a>) -> Self {
        Self {
            message,
            key: None,
            value: None,
        }
    }

    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        (self.key.as_deref().map(str::as_bytes)).or_else(|| self.message.key())
    }

    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        (self.value.as_deref().map(str::as_bytes)).or_else(|| self.message.value())
    }

    /// The parts that are JSON here, and not the bytes of the record.
    pub fn decoded(&self) -> &'static [Part] {
        match (&self.key, &self.value) {
            (None, None) => &[],
            (Some(_), None) => &[Part::Key],
            (None, Some(_)) => &[Part::Value],
            (Some(_), Some(_)) => &[Part::Key, Part::Value],
        }
    }
}
