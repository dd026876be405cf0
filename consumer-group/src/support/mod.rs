//! Small parts from which the state machines of this crate are built.

mod alarm;
#[cfg(test)]
pub(crate) mod fixture;
mod paged_map;
mod panic;
mod pending;
mod sparse;

pub(crate) use alarm::Alarm;
pub(crate) use paged_map::{PAGE_LEN, PagedKey, PagedMap};
pub(crate) use panic::panic_text;
pub(crate) use pending::Pending;
pub(crate) use sparse::{Empty, Sparse};
