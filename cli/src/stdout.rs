//! Data on its way out. The writing happens on another thread, so a full pipe stops no heartbeat.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::exit::{Failure, Result};

const SMALL_FLUSH: usize = 16 << 10;
const LARGE_FLUSH: usize = 512 << 10;
const PROMPT: Duration = Duration::from_millis(250);

/// Buffered standard output.
pub struct Stdout {
    /// What the next [`flush`](Self::flush) writes.
    pub buffer: Vec<u8>,
    /// The bytes written since a flush last took longer than [`PROMPT`].
    taken_promptly: usize,
}

/// What became of a flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Flushed {
    /// The system has every byte.
    All,
    /// The reader has gone, which ends a command quietly.
    PipeClosed,
}

impl Stdout {
    pub fn new() -> Self {
        Self {
            buffer: Vec::new(),
            taken_promptly: 0,
        }
    }

    pub fn is_terminal() -> bool {
        io::stdout().is_terminal()
    }

    /// Whether it is time to flush although more is ready.
    ///
    /// Each flush costs two switches of thread, so a fast reader gets large ones. It must first take
    /// far more than a pipe holds, so that a slow reader gets small ones and still shows progress.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.buffer.len() >= (self.taken_promptly / 16).clamp(SMALL_FLUSH, LARGE_FLUSH)
    }

    /// Writes the buffer. If this is cancelled, any part of it may have been written.
    pub async fn flush(&mut self) -> Result<Flushed> {
        if self.buffer.is_empty() {
            return Ok(Flushed::All);
        }
        let (buffer, started) = (std::mem::take(&mut self.buffer), Instant::now());
        let writing = tokio::task::spawn_blocking(move || {
            let mut stdout = io::stdout().lock();
            stdout.write_all(&buffer)?;
            stdout.flush().map(|()| buffer)
        });
        match writing.await.unwrap_or_else(|why| Err(why.into())) {
            Ok(buffer) => self.buffer = buffer,
            Err(why) if why.kind() == io::ErrorKind::BrokenPipe => return Ok(Flushed::PipeClosed),
            Err(why) => return Err(Failure::failed(format!("cannot write to stdout: {why}"))),
        }
        self.taken_promptly = match started.elapsed() < PROMPT {
            true => self.taken_promptly.saturating_add(self.buffer.len()),
            false => 0,
        };
        self.buffer.clear();
        Ok(Flushed::All)
    }
}

/// Prints a command's whole result.
pub async fn print(text: impl Into<Vec<u8>>) -> Result {
    let mut stdout = Stdout::new();
    stdout.buffer = text.into();
    stdout.flush().await.map(drop)
}
