//! The public view of a measured link.

use std::time::Duration;

/// What has been measured of the link to one broker.
///
/// Rates come from real traffic. On a link that was never filled they are lower bounds.
#[derive(Clone, Debug)]
pub struct LinkHealth {
    pub(crate) broker: i32,
    pub(crate) download_rate: Option<u64>,
    pub(crate) upload_rate: Option<u64>,
    pub(crate) round_trip: Option<Duration>,
}

impl LinkHealth {
    /// The broker's id.
    pub fn broker(&self) -> i32 {
        self.broker
    }

    /// Bytes a second from the broker.
    pub fn download_rate(&self) -> Option<u64> {
        self.download_rate
    }

    /// Bytes a second to the broker.
    pub fn upload_rate(&self) -> Option<u64> {
        self.upload_rate
    }

    /// The time that a small request takes.
    pub fn round_trip(&self) -> Option<Duration> {
        self.round_trip
    }
}
