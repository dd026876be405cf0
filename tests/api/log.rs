//! One subscriber for the whole process, which notes each span as it closes.

use std::io;
use std::sync::{Mutex, Once};

use tracing_subscriber::fmt::format::FmtSpan;

static TEXT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Writer;

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        TEXT.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Every test that runs the client calls this first. `tracing` remembers for all threads whether a
/// span is wanted, so a test that ran without a subscriber could hide spans from another.
pub fn start() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .with_span_events(FmtSpan::CLOSE)
            .with_writer(|| Writer)
            .init();
    });
}

/// How many lines have all of `parts`.
pub fn count(parts: &[&str]) -> usize {
    let text = String::from_utf8(TEXT.lock().unwrap().clone()).unwrap();
    let has_all = |line: &&str| parts.iter().all(|part| line.contains(part));
    text.lines().filter(has_all).count()
}
