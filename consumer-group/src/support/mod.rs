//! Small parts from which the state machines of this crate are built.

mod alarm;
mod pending;

pub(crate) use alarm::Alarm;
pub(crate) use pending::Pending;
pub(crate) use steady_kafka_client::internal::OngoingError;
