//! What is wrong with a datum, and where in it.

use std::fmt::{self, Display};

pub(super) type Checked<T = ()> = Result<T, Fault>;

/// Boxed, so that a result which holds one is returned in registers.
#[derive(Clone, Debug)]
pub(super) struct Fault(Box<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    reason: String,
    /// From the inside out.
    path: Vec<String>,
}

/// The most steps of a path that a message shows.
const SHOWN_STEPS: usize = 8;

impl Fault {
    #[cold]
    pub(super) fn new(reason: impl Display) -> Self {
        let (reason, path) = (reason.to_string(), Vec::new());
        Self(Box::new(Inner { reason, path }))
    }

    /// Places the fault within this field, key or index.
    #[cold]
    pub(super) fn within(mut self, step: impl Display) -> Self {
        self.0.path.push(step.to_string());
        self
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { reason, path } = &*self.0;
        f.write_str(reason)?;
        if !path.is_empty() {
            f.write_str(", at ")?;
        }
        for step in path.iter().rev().take(SHOWN_STEPS) {
            write!(f, "/{step}")?;
        }
        f.write_str(if path.len() > SHOWN_STEPS { "/..." } else { "" })
    }
}

/// Returns a [`Fault`] with this message.
macro_rules! fail {
    ($($message:tt)*) => {
        return Err($crate::avro::fault::Fault::new(format_args!($($message)*)))
    };
}
pub(super) use fail;
