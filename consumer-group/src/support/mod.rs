//! Small parts from which the state machines of this crate are built.

mod alarm;
mod ongoing_error;
mod pending;

pub(crate) use alarm::Alarm;
pub(crate) use ongoing_error::OngoingError;
pub(crate) use pending::Pending;
