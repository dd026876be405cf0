//! The memory that a connection reads into.
//!
//! Batches are handed on as slices of a segment, without a copy. A full segment is put aside and
//! used again once the last of its slices has been dropped. No budget counts the spare ones,
//! so they are kept only while the connection goes through them quickly.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::Instant;

/// Enough for a connection that carries no records.
const SMALL: usize = 8 << 10;
/// A held record keeps its whole segment alive, so this bounds what one can waste.
const LARGE: usize = 512 << 10;
/// Reads stop this far past a large batch, so that little has to move to the next segment.
const LOOKAHEAD: usize = 2 << 10;
const LEAST_READ: usize = 64 << 10;
const SPARE_BYTES: usize = 8 << 20;
/// Shorter than a consumer waits before it drops queued batches, so that dropping them frees memory.
const SPARE_TIME: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub(super) struct Segments {
    /// Bytes that have arrived and are not yet parsed, at the front of the current segment.
    pub(super) buffer: BytesMut,
    size: usize,
    spare: VecDeque<(BytesMut, usize)>,
    /// Until when the spare segments are kept, if no other is filled.
    spare_until: Option<Instant>,
}

impl Segments {
    /// Makes room for an item of `needed` bytes in one piece, in a reply that has `remaining`
    /// bytes to go. Returns how many bytes to read at most.
    pub(super) fn prepare(&mut self, needed: usize, remaining: usize) -> usize {
        let needed = needed.max(self.buffer.len() + 1);
        if self.buffer.capacity() < needed {
            let usual = if remaining > SMALL { LARGE } else { SMALL };
            self.replace((needed + LOOKAHEAD).max(usual));
            self.spare_until = Some(Instant::now() + SPARE_TIME);
        }
        let room = self.buffer.capacity() - self.buffer.len();
        let missing = needed - self.buffer.len();
        room.min(match needed {
            ..LEAST_READ => LEAST_READ,
            _ => missing + LOOKAHEAD,
        })
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.spare_until
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        if self.spare_until.take_if(|until| *until <= now).is_some() {
            self.spare.clear();
        }
    }

    fn replace(&mut self, wanted: usize) {
        let suits = |size: usize| (wanted..=wanted * 2).contains(&size);
        let free = (self.spare.iter_mut())
            .rposition(|(segment, size)| suits(*size) && segment.try_reclaim(*size));
        let (mut next, size) = free
            .and_then(|at| self.spare.remove(at))
            .unwrap_or_else(|| {
                let size = wanted.next_multiple_of(wanted.next_power_of_two() / 4);
                (BytesMut::with_capacity(size), size)
            });
        next.extend_from_slice(&self.buffer);
        self.buffer.clear();
        let full = std::mem::replace(&mut self.buffer, next);
        self.spare
            .push_back((full, std::mem::replace(&mut self.size, size)));
        let mut kept: usize = self.spare.iter().map(|(_, size)| size).sum();
        while (kept > SPARE_BYTES || self.spare.len() > SPARE_BYTES / LARGE)
            && let Some((_, size)) = self.spare.pop_front()
        {
            kept -= size;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use bytes::{BufMut, Bytes};

    use super::*;

    fn read(segments: &mut Segments, size: usize, fill: u8) -> Bytes {
        while segments.buffer.len() < size {
            let limit = segments.prepare(size, usize::MAX);
            segments
                .buffer
                .put_bytes(fill, limit.min(size - segments.buffer.len()));
        }
        segments.buffer.split_to(size).freeze()
    }

    #[test]
    fn segments_are_used_again_once_their_slices_are_gone() {
        let mut segments = Segments::default();
        let mut keep_addresses_taken = Vec::new();
        let starts: BTreeSet<_> = (0..100)
            .map(|_| {
                keep_addresses_taken.push(Vec::<u8>::with_capacity(LARGE));
                read(&mut segments, 400_000, 0).as_ptr()
            })
            .collect();
        assert_eq!(starts.len(), 2);
    }

    #[test]
    fn a_held_slice_alone_keeps_its_segment_once_the_connection_has_slowed() {
        let mut segments = Segments::default();
        let held = read(&mut segments, 400_000, 0);
        read(&mut segments, 400_000, 0);
        let until = segments.next_timeout().unwrap();
        segments.handle_timeout(until - SPARE_TIME / 2);
        assert!(!held.is_unique());
        segments.handle_timeout(until);
        assert!(held.is_unique() && segments.next_timeout().is_none());
    }

    #[test]
    fn a_held_slice_is_never_overwritten() {
        let mut segments = Segments::default();
        let held: Vec<_> = (0..100)
            .map(|n| read(&mut segments, 1 + n * 9001, n as u8))
            .collect();
        for (n, slice) in held.iter().enumerate() {
            assert!(slice.iter().all(|&byte| byte == n as u8));
        }
    }
}
