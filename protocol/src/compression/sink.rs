//! Where inflated bytes go.
//!
//! The buffer never grows more than one byte past the limit. Buffers come back for reuse when
//! their readers are done, still initialised, so that in a steady flow nothing is zeroed or copied.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;

use crate::error::BatchError;

/// How many buffers are watched for reuse, and the largest that is worth keeping.
const KEPT_BUFFERS: usize = 4;
const KEPT_SIZE: usize = 2 << 20;

/// The highest limit, since positions in a batch are 32 bits wide.
const MAX_LIMIT: usize = i32::MAX as usize;

#[derive(Default)]
pub(super) struct Sink {
    /// Output up to `len`, and stale bytes after it.
    buffer: Vec<u8>,
    len: usize,
    limit: usize,
    lent: VecDeque<Bytes>,
}

impl Sink {
    pub fn begin(&mut self, limit: usize) {
        self.len = 0;
        self.limit = limit.min(MAX_LIMIT);
        if self.buffer.is_empty()
            && let Some(free) = self.lent.iter().position(Bytes::is_unique)
        {
            self.buffer = self.lent.remove(free).map(Vec::from).unwrap_or_default();
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn too_large(&self) -> BatchError {
        BatchError::TooLarge { limit: self.limit }
    }

    /// Refuses `more` bytes ahead of time, for codecs that announce their size.
    pub fn admit(&self, more: usize) -> Result<(), BatchError> {
        if self.len.saturating_add(more) > self.limit {
            return Err(self.too_large());
        }
        Ok(())
    }

    /// The output so far, and room after it: at least `wanted` bytes, within the limit.
    pub fn room(&mut self, wanted: usize) -> (&[u8], &mut [u8]) {
        // The extra byte lets a stream show that it goes on.
        let most = self.limit + 1;
        let needed = self.len.saturating_add(wanted).min(most);
        if self.buffer.len() < needed {
            let size = needed.max(self.buffer.len() / 2 * 3).min(most);
            self.buffer.reserve_exact(size - self.buffer.len());
            self.buffer.resize(size, 0);
        }
        let end = self.buffer.len().min(most);
        let (output, room) = self.buffer.split_at_mut(end).0.split_at_mut(self.len);
        (output, room)
    }

    /// Counts `written` bytes at the front of the room as output.
    pub fn advance(&mut self, written: usize) -> Result<(), BatchError> {
        self.admit(written)?;
        self.len += written;
        Ok(())
    }

    pub fn extend(&mut self, bytes: &[u8]) -> Result<(), BatchError> {
        self.admit(bytes.len())?;
        let (_, room) = self.room(bytes.len());
        room.split_at_mut(bytes.len()).0.copy_from_slice(bytes);
        self.advance(bytes.len())
    }

    /// The output, and the size of the buffer that it keeps alive.
    pub fn take(&mut self) -> (Bytes, usize) {
        let size = self.buffer.len();
        if self.len <= size / 2 {
            // A copy is cheaper than the memory that a small batch would pin.
            return (
                Bytes::copy_from_slice(self.buffer.split_at(self.len).0),
                self.len,
            );
        }
        let whole = Bytes::from(mem::take(&mut self.buffer));
        let output = whole.slice(..self.len);
        if size <= KEPT_SIZE {
            if self.lent.len() == KEPT_BUFFERS {
                self.lent.pop_front();
            }
            self.lent.push_back(whole);
        }
        (output, size)
    }

    /// Gives back what one outsized batch took.
    pub fn trim(&mut self) {
        if self.buffer.len() > KEPT_SIZE {
            self.buffer = Vec::new();
        }
    }
}
