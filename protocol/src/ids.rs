//! Identifiers and epochs, each a type of its own so that none is taken for another.

use std::fmt::{self, Write};

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($int:ty) = $default:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $int);

        impl $name {
            /// What the protocol sends when there is none.
            pub const NONE: Self = Self(-1);
        }

        impl Default for $name {
            fn default() -> Self {
                Self($default)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

numbers! {
    /// A broker's `node.id`. The default is 0.
    BrokerId(i32) = 0;
    /// Counts the leaders that a partition has had. The default is `NONE`.
    LeaderEpoch(i32) = -1;
    /// What brokers know an idempotent producer by. The default is `NONE`.
    ProducerId(i64) = -1;
    /// Counts the holders of a producer id, to fence earlier ones. The default is `NONE`.
    ProducerEpoch(i16) = -1;
}

/// Tells a topic from an earlier one of the same name. The default is `NONE`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicId(pub [u8; 16]);

impl TopicId {
    /// What the protocol sends when there is none.
    pub const NONE: Self = Self([0; 16]);
}

/// URL-safe base64 without padding, as Kafka's tools and logs show it.
impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bits = u128::from_be_bytes(self.0);
        for _ in 0..22 {
            f.write_char(char::from(match (bits >> 122) as u8 {
                digit @ 0..26 => b'A' + digit,
                digit @ 26..52 => b'a' + (digit - 26),
                digit @ 52..62 => b'0' + (digit - 52),
                62 => b'-',
                _ => b'_',
            }))?;
            bits <<= 6;
        }
        Ok(())
    }
}

impl fmt::Debug for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TopicId({self})")
    }
}

/// What brokers know one sender of metrics by (KIP-714). The default is `NONE`.
///
/// It is written and shown in the same way as a topic's id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientInstanceId(pub(crate) TopicId);

impl ClientInstanceId {
    /// What the protocol sends when there is none.
    pub const NONE: Self = Self(TopicId::NONE);

    /// The id with these bits.
    pub const fn new(bits: u128) -> Self {
        Self(TopicId(bits.to_be_bytes()))
    }

    /// Its bits.
    pub const fn bits(self) -> u128 {
        u128::from_be_bytes(self.0.0)
    }
}

impl fmt::Display for ClientInstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}
