//! Text that must never be printed.

use std::fmt;
use std::sync::Arc;

use zeroize::Zeroizing;

/// A password, token or key. It has no `Display`, and its `Debug` shows nothing of it.
#[derive(Clone, Default)]
pub struct Secret(Arc<Zeroizing<String>>);

impl Secret {
    /// Hides `text`, and wipes it when the last clone is dropped.
    pub fn new(text: impl Into<String>) -> Self {
        Self(Arc::new(Zeroizing::new(text.into())))
    }

    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}
