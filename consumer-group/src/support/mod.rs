//! Small parts from which the state machines of this crate are built.

mod alarm;
#[cfg(test)]
pub(crate) mod fixture;
mod pending;

pub(crate) use alarm::Alarm;
pub(crate) use pending::Pending;
