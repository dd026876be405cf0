//! Everything that is not data: messages, and on a terminal a count of the work so far.
//!
//! A thread does the writing, so a full pipe blocks no caller. Its queue is bounded: what does not
//! fit is dropped and counted. Control characters are always escaped, so a message is one line.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use crate::terminal;

const MAX_QUEUED: u64 = 10_000;
const REDRAW: Duration = Duration::from_millis(500);
const CLEAR_LINE: &str = "\r\x1b[K";

static IS_QUIET: AtomicBool = AtomicBool::new(false);
static QUEUED: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);
static RECORDS: AtomicU64 = AtomicU64::new(0);
static LAG: AtomicU64 = AtomicU64::new(0);
static QUEUE: LazyLock<Sender<Item>> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || write(&receiver));
    sender
});

enum Item {
    Line(String),
    Progress(Option<&'static str>),
    /// A marker, which the thread drops once it has written everything before it.
    Mark(Sender<()>),
}

fn send(item: Item) {
    // The thread never ends, and there is nowhere to report it if it did.
    let _ = QUEUE.send(item);
}

/// Turns the counter and [`note`] off, as `-q` asks.
pub fn set_quiet(is_quiet: bool) {
    IS_QUIET.store(is_quiet, Relaxed);
}

/// As [`say`], for a line that is no warning and that `-q` leaves out.
pub fn note(line: String) {
    if !IS_QUIET.load(Relaxed) {
        say(line);
    }
}

/// Writes one line, unless too many are waiting.
pub fn say(line: String) {
    if QUEUED.load(Relaxed) < MAX_QUEUED {
        last_words(line);
    } else {
        DROPPED.fetch_add(1, Relaxed);
    }
}

/// Writes one line, however many are waiting.
pub fn last_words(line: String) {
    QUEUED.fetch_add(1, Relaxed);
    send(Item::Line(line));
}

/// Blocks until everything is written, or for two seconds if nobody is reading.
pub fn finish() {
    let (mark, written) = mpsc::channel();
    send(Item::Mark(mark));
    let _ = written.recv_timeout(Duration::from_secs(2));
}

/// A count of records that is shown, while this lives, if stderr is a terminal that nothing else
/// is known to write to.
pub struct Progress(());

impl Progress {
    /// `verb` completes "12 records ...". Nothing shows if the terminal is `busy` with data.
    pub fn start(verb: &'static str, busy: bool) -> Self {
        RECORDS.store(0, Relaxed);
        let is_wanted = !IS_QUIET.load(Relaxed) && !busy;
        if is_wanted && io::stderr().is_terminal() && !feeds_a_program() && can_clear_a_line() {
            send(Item::Progress(Some(verb)));
        }
        Self(())
    }

    /// Costs one plain store, so it can be called for every record.
    pub fn set(&self, records: u64) {
        RECORDS.store(records, Relaxed);
    }

    /// Shows a lag above zero beside the count.
    pub fn set_lag(&self, lag: Option<u64>) {
        LAG.store(lag.unwrap_or(0), Relaxed);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        send(Item::Progress(None));
    }
}

#[cfg(not(windows))]
fn can_clear_a_line() -> bool {
    std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// A console takes escape sequences only once it has been asked to, which this does.
#[cfg(windows)]
fn can_clear_a_line() -> bool {
    ratatui::crossterm::ansi_support::supports_ansi()
}

/// Whether stdout goes to another program, which may well print to the same terminal. Some shells
/// build their pipelines from sockets.
#[cfg(unix)]
fn feeds_a_program() -> bool {
    use std::os::fd::AsFd;
    use std::os::unix::fs::FileTypeExt;
    let stdout = io::stdout().as_fd().try_clone_to_owned();
    let status = stdout.and_then(|it| std::fs::File::from(it).metadata());
    status.is_ok_and(|it| it.file_type().is_fifo() || it.file_type().is_socket())
}

#[cfg(not(unix))]
fn feeds_a_program() -> bool {
    !io::stdout().is_terminal()
}

fn write(queue: &Receiver<Item>) {
    let (mut verb, mut drawn) = (None, false);
    loop {
        let item = match verb {
            Some(_) => queue.recv_timeout(REDRAW),
            None => queue.recv().map_err(Into::into),
        };
        let mut text = Vec::from(if std::mem::take(&mut drawn) {
            CLEAR_LINE
        } else {
            ""
        });
        if let dropped @ 1.. = DROPPED.swap(0, Relaxed) {
            let note = format!("warning: {dropped} messages came too fast and were dropped\n");
            text.extend(note.bytes());
        }
        let mut _mark = None;
        match item {
            Ok(Item::Line(line)) => {
                QUEUED.fetch_sub(1, Relaxed);
                terminal::escape(line.as_bytes(), &mut text);
                text.push(b'\n');
            }
            Ok(Item::Progress(new)) => verb = new,
            Ok(Item::Mark(mark)) => _mark = Some(mark),
            Err(RecvTimeoutError::Timeout) => {
                let (records, verb) = (RECORDS.load(Relaxed), verb.unwrap_or_default());
                text.extend(format!("{records} records {verb}").bytes());
                if let lag @ 1.. = LAG.load(Relaxed) {
                    text.extend(format!(", lag {lag}").bytes());
                }
                text.push(b'\r');
                drawn = true;
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let _ = io::stderr().write_all(&text);
    }
}
