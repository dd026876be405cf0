//! What the `sticky` assignor keeps in a subscription's user data (KIP-54, KIP-341).

use bytes::{Bytes, BytesMut};

use super::consumer_protocol::TopicPartitions;
use crate::field::{Field, Room};
use crate::schema::schema;
use crate::wire::Version;
use crate::{DecodeError, EncodeError};

schema! {
    /// A member's last assignment. No version number precedes it.
    struct StickyUserData {
        previous_assignment: Vec<TopicPartitions> [0..],
        generation: i32 [1..] = -1,
    }
}

impl StickyUserData {
    /// The layout with a generation.
    ///
    /// # Errors
    /// If a name is too long.
    pub fn to_bytes(&self) -> Result<Bytes, EncodeError> {
        let mut out = BytesMut::new();
        self.put(&mut out, Version::classic(1))?;
        Ok(out.freeze())
    }

    /// Reads either layout.
    ///
    /// # Errors
    /// If the bytes fit neither.
    pub fn from_bytes(bytes: &Bytes) -> Result<Self, DecodeError> {
        Self::from_bytes_in(bytes, &mut Room::default())
    }

    /// As [`from_bytes`](Self::from_bytes), for one of several that share `room`.
    ///
    /// # Errors
    /// If the bytes fit neither layout, or the lists do not fit.
    pub fn from_bytes_in(bytes: &Bytes, room: &mut Room) -> Result<Self, DecodeError> {
        let mut read = |version| room.read(bytes.clone(), Version::classic(version));
        read(1).or_else(|_| read(0))
    }
}
