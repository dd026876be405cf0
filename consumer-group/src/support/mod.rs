//! Small parts from which the state machines of this crate are built.

mod alarm;
#[cfg(test)]
pub(crate) mod fixture;
mod panic;
mod pending;

pub(crate) use alarm::Alarm;
pub(crate) use panic::panic_text;
pub(crate) use pending::Pending;
