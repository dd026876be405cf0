//! Connections to brokers.
//!
//! A [`Pool`] asks the `dialer` for a socket, `handshake` learns what the broker speaks and logs in,
//! and a [`Connection`] is the handle to a `driver` task that owns the socket. That task moves bytes
//! for the `pipeline` state machine, and `reauth` holds requests back while a login is renewed.
//! `throttle` records what brokers say about quotas.

mod connection;
mod deadline;
mod dialer;
mod driver;
mod handshake;
mod link;
mod login;
mod opening;
mod pipeline;
mod pool;
mod reauth;
mod refusals;
mod reply;
mod segments;
mod status;
mod throttle;
mod versions;

pub use crate::address::{Address, Broker};
pub use connection::{Connection, FetchReply};
pub(crate) use dialer::{DialError, Dialer};
pub use link::Link;
pub(crate) use link::Uplink;
pub use pool::{Lane, Pool};
pub use reply::RequestError;
pub use throttle::Throttle;
pub use versions::Versions;
