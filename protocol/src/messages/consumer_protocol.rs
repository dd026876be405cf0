//! What the members of a classic consumer group tell each other through the coordinator.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::error::Problem;
use crate::field::{Field, Room};
use crate::schema::schema;
use crate::wire::Version;
use crate::{DecodeError, EncodeError, VersionRange};

/// The versions of both formats that can be written.
pub const VERSIONS: VersionRange = VersionRange::new(0, 3);

schema! {
    /// What a member wants. It travels in JoinGroup.
    struct Subscription {
        topics: Vec<String> [0..],
        /// Belongs to the assignor.
        user_data: Option<Bytes> [0..],
        owned_partitions: Vec<TopicPartitions> [1.., ignorable],
        generation_id: i32 [2.., ignorable] = -1,
        rack_id: Option<String> [3.., ignorable],
    }

    /// What a member gets. It travels in SyncGroup.
    struct Assignment {
        assigned_partitions: Vec<TopicPartitions> [0..],
        /// Belongs to the assignor.
        user_data: Option<Bytes> [0..],
    }

    /// Some partitions of one topic.
    struct TopicPartitions {
        topic: String [0..],
        partitions: Vec<i32> [0..],
    }
}

impl Subscription {
    /// The version, then the subscription in that version's layout.
    ///
    /// # Errors
    /// If the version is not among [`VERSIONS`], or a name is too long.
    pub fn to_bytes(&self, version: i16) -> Result<Bytes, EncodeError> {
        to_bytes(self, version)
    }

    /// Reads any version, and ignores what a newer one has added.
    ///
    /// # Errors
    /// If the bytes are malformed.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        Self::from_bytes_in(bytes, &mut Room::default())
    }

    /// As [`from_bytes`](Self::from_bytes), for one of several that share `room`.
    ///
    /// # Errors
    /// If the bytes are malformed, or the lists do not fit.
    pub fn from_bytes_in(bytes: &[u8], room: &mut Room) -> Result<Self, DecodeError> {
        from_bytes(bytes, room)
    }
}

impl Assignment {
    /// The version, then the assignment in that version's layout.
    ///
    /// # Errors
    /// If the version is not among [`VERSIONS`], or a name is too long.
    pub fn to_bytes(&self, version: i16) -> Result<Bytes, EncodeError> {
        to_bytes(self, version)
    }

    /// Reads any version, and ignores what a newer one has added. No bytes mean no partitions:
    /// that is what a member gets when the leader leaves it out.
    ///
    /// # Errors
    /// If the bytes are malformed.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        from_bytes(bytes, &mut Room::default())
    }
}

fn to_bytes(message: &dyn Field, version: i16) -> Result<Bytes, EncodeError> {
    VERSIONS.require(version)?;
    let mut out = BytesMut::new();
    out.put_i16(version);
    message.put(&mut out, Version::classic(version))?;
    Ok(out.freeze())
}

fn from_bytes<M: Field + Default>(mut bytes: &[u8], room: &mut Room) -> Result<M, DecodeError> {
    let version = bytes.try_get_i16()?;
    if version < VERSIONS.min {
        return Err(Problem::Version(version).into());
    }
    let version = Version::classic(version.min(VERSIONS.max));
    room.read(Bytes::copy_from_slice(bytes), version)
}
