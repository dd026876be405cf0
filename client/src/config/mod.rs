//! Settings, and their defaults.

mod settings;

pub use settings::{
    Assignor, ClientSettings, Compression, ConsumerSettings, GroupProtocol, Isolation,
    ProducerSettings, Settings,
};
