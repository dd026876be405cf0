//! Data on its way out. The writing happens on another thread, so a full pipe stops no heartbeat.

use std::io::{self, IsTerminal};

use tokio::io::AsyncWriteExt;

use crate::exit::{Failure, Result};

/// Buffered standard output.
pub struct Stdout {
    /// What the next [`flush`](Self::flush) writes.
    pub buffer: Vec<u8>,
    inner: tokio::io::Stdout,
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
            inner: tokio::io::stdout(),
        }
    }

    pub fn is_terminal() -> bool {
        io::stdout().is_terminal()
    }

    /// Whether it is time to flush although more is ready. Well under a pipe's capacity, so that
    /// a slow reader still shows progress.
    pub fn is_full(&self) -> bool {
        self.buffer.len() >= 16 << 10
    }

    /// Writes the buffer. If this is cancelled, any part of it may have been written.
    pub async fn flush(&mut self) -> Result<Flushed> {
        if self.buffer.is_empty() {
            return Ok(Flushed::All);
        }
        let written = async {
            self.inner.write_all(&self.buffer).await?;
            self.inner.flush().await
        };
        let result = written.await;
        self.buffer.clear();
        match result {
            Ok(()) => Ok(Flushed::All),
            Err(why) if why.kind() == io::ErrorKind::BrokenPipe => Ok(Flushed::PipeClosed),
            Err(why) => Err(Failure::failed(format!("cannot write to stdout: {why}"))),
        }
    }
}

/// Prints a command's whole result.
pub async fn print(text: impl Into<Vec<u8>>) -> Result {
    let mut stdout = Stdout::new();
    stdout.buffer = text.into();
    stdout.flush().await.map(drop)
}
