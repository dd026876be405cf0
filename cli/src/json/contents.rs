//! A record's key, value and headers in one buffer, which is used again for the next record.

/// A part of the buffer. It is small because a line may have a million headers.
pub type Span = (u32, u32);

#[derive(Debug, Default)]
pub struct Contents {
    bytes: Vec<u8>,
    pub key: Option<Span>,
    pub value: Option<Span>,
    pub headers: Vec<(Span, Option<Span>)>,
}

impl Contents {
    pub fn clear(&mut self) {
        (self.key, self.value) = (None, None);
        self.bytes.clear();
        self.headers.clear();
    }

    /// Has `write` append to the buffer, and returns where that went.
    pub fn add_with(
        &mut self,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), String>,
    ) -> Result<Span, String> {
        let start = self.bytes.len() as u32;
        write(&mut self.bytes)?;
        let end = u32::try_from(self.bytes.len()).map_err(|_| "it holds over 4 GiB")?;
        Ok((start, end))
    }

    pub fn add(&mut self, bytes: &[u8]) -> Result<Span, String> {
        self.add_with(|buffer| {
            buffer.extend_from_slice(bytes);
            Ok(())
        })
    }

    #[inline]
    pub fn get(&self, (start, end): Span) -> &[u8] {
        &self.bytes[start as usize..end as usize]
    }

    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.key.map(|span| self.get(span))
    }

    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.value.map(|span| self.get(span))
    }

    #[inline]
    pub fn headers(&self) -> impl ExactSizeIterator<Item = (&[u8], Option<&[u8]>)> {
        (self.headers.iter()).map(|&(name, value)| (self.get(name), value.map(|it| self.get(it))))
    }
}
