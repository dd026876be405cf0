//! Settings, their defaults, and the one loader for files, text and the environment.

mod compression;
mod consumer;
mod field;
mod jaas;
mod load;
mod login;
mod mistakes;
mod placeholder;
mod property;
mod provider;
mod quotes;
mod registry;
mod security;
mod settings;
mod syntax;
mod table;

#[cfg(test)]
mod tests;

pub use consumer::ConsumerProperties;
pub(crate) use load::{Loader, Unresolved};
pub use mistakes::{Mistakes, Role};
pub use property::Property;
pub use registry::{RegistryLogin, RegistrySettings};
pub(crate) use security::SecurityProperties;
pub use settings::{
    Acks, ClientSettings, Compression, Isolation, Partitioning, ProducerSettings, Settings,
};
