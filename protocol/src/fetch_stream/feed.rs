//! Runs the parser over a frame in pieces, for tests and fuzzing.

use bytes::BytesMut;

use super::{FetchEvent, FetchStream};
use crate::DecodeError;

const NEXT_FRAME: &[u8] = b"the next frame";

/// The events of `frame`, when it and what follows it arrive in pieces of `sizes`, over and over.
///
/// # Panics
/// If the parser asks for bytes that it has, or that the frame has not, or takes any too many.
pub fn feed(frame: &[u8], version: i16, sizes: &[usize]) -> Result<Vec<FetchEvent>, DecodeError> {
    let wire = [frame, NEXT_FRAME].concat();
    let mut unread = wire.as_slice();
    let mut stream = FetchStream::new(version, frame.len());
    let (mut buffer, mut events) = (BytesMut::new(), Vec::new());
    for &size in sizes.iter().cycle() {
        while let Some(event) = stream.next(&mut buffer)? {
            events.push(event);
        }
        if stream.is_done() {
            break;
        }
        assert!(buffer.len() < stream.needed() && stream.needed() <= stream.remaining());
        let (piece, rest) = unread.split_at(size.min(unread.len()));
        buffer.extend_from_slice(piece);
        unread = rest;
    }
    assert_eq!([&*buffer, unread].concat(), NEXT_FRAME);
    Ok(events)
}
