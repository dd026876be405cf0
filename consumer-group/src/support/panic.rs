//! Panics in the application's code.

use std::any::Any;

/// The message that a caught panic carries.
pub(crate) fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message")
}
