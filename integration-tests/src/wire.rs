//! The oldest and simplest form of a few requests, written apart from the codec under test.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Kafka's API keys, for choosing and recognising requests at a relay.
#[allow(missing_docs)]
pub mod key {
    pub const PRODUCE: i16 = 0;
    pub const FETCH: i16 = 1;
    pub const LIST_OFFSETS: i16 = 2;
    pub const METADATA: i16 = 3;
    pub const OFFSET_COMMIT: i16 = 8;
    pub const OFFSET_FETCH: i16 = 9;
    pub const FIND_COORDINATOR: i16 = 10;
    pub const JOIN_GROUP: i16 = 11;
    pub const HEARTBEAT: i16 = 12;
    pub const LEAVE_GROUP: i16 = 13;
    pub const SYNC_GROUP: i16 = 14;
    pub const DESCRIBE_GROUPS: i16 = 15;
    pub const API_VERSIONS: i16 = 18;
    pub const CREATE_TOPICS: i16 = 19;
    pub const DELETE_TOPICS: i16 = 20;
    pub const DELETE_RECORDS: i16 = 21;
    pub const INIT_PRODUCER_ID: i16 = 22;
    pub const DESCRIBE_CONFIGS: i16 = 32;
    pub const CREATE_PARTITIONS: i16 = 37;
    pub const ELECT_LEADERS: i16 = 43;
    pub const INCREMENTAL_ALTER_CONFIGS: i16 = 44;
    pub const ALTER_CLIENT_QUOTAS: i16 = 49;
    pub const SHARE_GROUP_HEARTBEAT: i16 = 76;
    pub const SHARE_FETCH: i16 = 78;
    pub const SHARE_ACKNOWLEDGE: i16 = 79;
}

/// A request that is being written.
pub(crate) struct Call(Vec<u8>);

impl Call {
    pub(crate) fn new(key: i16, version: i16) -> Self {
        Self(Vec::new())
            .i32(0)
            .i16(key)
            .i16(version)
            .i32(1)
            .string("harness")
    }

    pub(crate) fn i8(mut self, value: i8) -> Self {
        self.0.put_i8(value);
        self
    }

    pub(crate) fn i16(mut self, value: i16) -> Self {
        self.0.put_i16(value);
        self
    }

    pub(crate) fn i32(mut self, value: i32) -> Self {
        self.0.put_i32(value);
        self
    }

    pub(crate) fn i64(mut self, value: i64) -> Self {
        self.0.put_i64(value);
        self
    }

    pub(crate) fn f64(mut self, value: f64) -> Self {
        self.0.put_f64(value);
        self
    }

    pub(crate) fn nullable_string(self, text: Option<&str>) -> Self {
        match text {
            Some(text) => self.string(text),
            None => self.i16(-1),
        }
    }

    pub(crate) fn string(self, text: &str) -> Self {
        let mut call = self.i16(text.len().try_into().unwrap());
        call.0.put_slice(text.as_bytes());
        call
    }

    pub(crate) fn array<T>(self, items: &[T], write: impl Fn(Self, &T) -> Self) -> Self {
        items
            .iter()
            .fold(self.i32(items.len().try_into().unwrap()), write)
    }

    /// Opens a list of one topic with one partition.
    pub(crate) fn partition(self, topic: &str, partition: i32) -> Self {
        self.i32(1).string(topic).i32(1).i32(partition)
    }

    /// Sends the request on a connection of its own. `None` if the broker does not answer.
    pub(crate) async fn send(mut self, port: u16) -> Option<Reply> {
        let size = u32::try_from(self.0.len() - 4).unwrap();
        self.0[..4].copy_from_slice(&size.to_be_bytes());
        let exchange = async {
            let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            stream.write_all(&self.0).await?;
            let mut frame = vec![0; stream.read_u32().await? as usize];
            stream.read_exact(&mut frame).await?;
            io::Result::Ok(Reply(Bytes::from(frame).split_off(4)))
        };
        tokio::time::timeout(Duration::from_secs(15), exchange)
            .await
            .ok()?
            .ok()
    }
}

/// A response that is being read.
pub(crate) struct Reply(Bytes);

impl Reply {
    pub(crate) fn i8(&mut self) -> i8 {
        self.0.get_i8()
    }

    pub(crate) fn i16(&mut self) -> i16 {
        self.0.get_i16()
    }

    pub(crate) fn i32(&mut self) -> i32 {
        self.0.get_i32()
    }

    pub(crate) fn i64(&mut self) -> i64 {
        self.0.get_i64()
    }

    /// Null reads as empty.
    pub(crate) fn string(&mut self) -> String {
        let size = usize::try_from(self.i16()).unwrap_or(0);
        String::from_utf8(self.0.split_to(size).to_vec()).unwrap()
    }

    pub(crate) fn array<T>(&mut self, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.i32()).map(|_| read(self)).collect()
    }

    /// Enters a list of one named item.
    pub(crate) fn only(&mut self) -> &mut Self {
        assert_eq!(self.i32(), 1);
        self.string();
        self
    }

    /// Enters a list of one topic with one partition.
    pub(crate) fn partition(&mut self) -> &mut Self {
        assert_eq!(self.only().i32(), 1);
        self.i32();
        self
    }
}
