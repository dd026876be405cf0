//! Connections to brokers.
//!
//! A [`Pool`] dials, `handshake` learns what the broker speaks, and a [`Connection`] is the handle
//! to a `driver` task that owns the socket and moves bytes for the `pipeline` state machine.

mod address;
mod connection;
mod deadline;
mod driver;
mod handshake;
mod link;
mod pipeline;
mod pool;
mod reply;
mod segments;
mod tcp;
mod versions;

pub use address::{Address, Broker};
pub use connection::Connection;
pub(crate) use handshake::Dialer;
pub use link::Link;
pub use pool::{Lane, Pool};
pub use reply::{FetchReply, RequestError};
pub(crate) use tcp::TcpConnector;
pub use versions::Versions;
