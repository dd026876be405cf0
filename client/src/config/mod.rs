//! Settings, and their defaults.

mod settings;

pub use settings::{
    ClientSettings, Compression, ConsumerSettings, Isolation, ProducerSettings, Settings,
};
