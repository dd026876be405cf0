//! Settings, their defaults, and the one loader for files, text and the environment.

mod builder;
mod field;
mod jaas;
mod load;
mod login;
mod property;
mod security;
mod settings;
mod syntax;
mod table;

#[cfg(test)]
mod tests;

pub(crate) use load::Held;
pub use property::Property;
pub use settings::{
    Assignor, ClientSettings, Compression, ConsumerSettings, GroupProtocol, Isolation,
    Partitioning, ProducerSettings, Settings,
};
