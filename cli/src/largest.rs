//! Which record of a transaction is too large.
//!
//! A broker refuses a record after later ones have been queued, and the error that then aborts the
//! transaction names only the target. So the largest record so far is remembered.

use steady_kafka::{Error, ErrorKind};

use crate::exit::Failure;

/// The largest record's size, and a `T` that says where it came from.
pub struct Largest<T>(Option<(usize, T)>);

impl<T> Largest<T> {
    pub fn new() -> Self {
        Self(None)
    }

    #[inline]
    pub fn note(&mut self, size: usize, origin: T) {
        if self.0.as_ref().is_none_or(|(most, _)| size > *most) {
            self.0 = Some((size, origin));
        }
    }

    /// The failure for `error`, which names the largest record if the error is about a size.
    pub fn explain(&self, error: Error, name: impl FnOnce(&T) -> String) -> Failure {
        let largest = (self.0.as_ref()).filter(|_| error.kind() == ErrorKind::TooLarge);
        let failure = Failure::from(error);
        match largest {
            Some((size, origin)) => failure.adding(format_args!(
                "The largest record of the transaction is {}, with {size} bytes",
                name(origin)
            )),
            None => failure,
        }
    }
}

/// The bytes of a record's key, value and headers.
#[inline]
pub fn size<'a>(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
) -> usize {
    let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    let headers = headers.map(|(name, value)| name.len() + len(value));
    len(key) + len(value) + headers.sum::<usize>()
}
