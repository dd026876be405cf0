//! SIGINT and SIGTERM.
//!
//! The first signal asks a command to drain its work, and gives it [`GRACE`]. A second one ends
//! that time at once. Shortly after it ends, `main` ends the program whatever the command does.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::exit::{Failure, Result};

/// With [`REPORT_TIME`] and the wait for stderr, this stays under the 25 s that we promise.
const GRACE: Duration = Duration::from_secs(20);

/// How long a command has after its grace to say what became of its work.
const REPORT_TIME: Duration = Duration::from_secs(2);

// These have the same numbers on every Unix, and Windows shells use SIGINT's for Ctrl-C.
const SIGINT: u8 = 2;
pub const SIGPIPE: u8 = 13;
const SIGTERM: u8 = 15;

/// Whether the program has been asked to stop.
#[derive(Clone)]
pub struct Stop {
    /// When the grace ends, once a signal has come.
    deadline: watch::Receiver<Option<Instant>>,
    /// The number of the latest signal, or 0. The signal handler itself sets it.
    signal: Arc<AtomicUsize>,
}

impl Stop {
    /// Takes over the signals. Needs a runtime.
    pub fn on_signal() -> Result<Self> {
        let signal = Arc::default();
        let mut signals = Signals::new(&signal)
            .map_err(|why| Failure::failed(format!("cannot listen for signals: {why}")))?;
        let (sender, deadline) = watch::channel(None);
        tokio::spawn(async move {
            signals.next().await;
            sender.send_replace(Some(Instant::now() + GRACE));
            signals.next().await;
            sender.send_modify(|deadline| *deadline = (*deadline).min(Some(Instant::now())));
        });
        Ok(Self { deadline, signal })
    }

    /// Whether a signal has come, even if the runtime has yet to see it.
    ///
    /// Ctrl-C also ends the program that writes to stdin, so the end of the input may be seen
    /// before [`requested`](Self::requested) is ready. Such an input is not complete.
    pub fn is_requested(&self) -> bool {
        self.signal.load(SeqCst) != 0 || self.deadline.borrow().is_some()
    }

    /// The failure of a job that a signal has kept from its end. `how_far` completes
    /// "stopped by SIGINT ...".
    pub fn cut_short(&self, how_far: impl std::fmt::Display) -> Failure {
        let (signal, name) = match self.signal.load(SeqCst) == usize::from(SIGTERM) {
            true => (SIGTERM, "SIGTERM"),
            false => (SIGINT, "SIGINT"),
        };
        Failure::cut_short(signal, format!("stopped by {name} {how_far}"))
    }

    /// Waits for the first signal.
    pub async fn requested(&self) {
        // The sender outlives the first signal, so an error here also means that one has come.
        let _ = self.deadline.clone().wait_for(Option::is_some).await;
    }

    /// Does `work`, or drops it and gives `None` once a signal has come.
    pub async fn or<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.requested() => None,
            result = work => Some(result),
        }
    }

    /// Does `work`, or drops it and gives `None` if it is still waiting when the grace has ended.
    pub async fn or_expired<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            result = work => Some(result),
            () = self.expired() => None,
        }
    }

    /// How long closing may take from now. Without a signal, as long as one would allow.
    pub fn grace(&self) -> Duration {
        (self.deadline.borrow()).map_or(GRACE, |end| end.saturating_duration_since(Instant::now()))
    }

    /// Waits for the end of the grace.
    pub async fn expired(&self) {
        self.requested().await;
        let mut deadline = self.deadline.clone();
        loop {
            let end = deadline.borrow_and_update().unwrap_or_else(Instant::now);
            tokio::select! {
                biased;
                () = sleep_until(end) => return,
                Ok(()) = deadline.changed() => {}
            }
        }
    }

    /// Waits until the program must end.
    pub async fn overdue(&self) {
        self.expired().await;
        sleep(REPORT_TIME).await;
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new(latest: &Arc<AtomicUsize>) -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let listen = |number: u8| {
            let listener = signal(SignalKind::from_raw(number.into()))?;
            signal_hook::flag::register_usize(number.into(), latest.clone(), number.into())?;
            io::Result::Ok(listener)
        };
        Ok(Self([listen(SIGINT)?, listen(SIGTERM)?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            biased;
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// Ctrl-C and Ctrl-Break, which both count as SIGINT. A program can send only the second to another.
#[cfg(windows)]
struct Signals(
    tokio::signal::windows::CtrlC,
    tokio::signal::windows::CtrlBreak,
);

#[cfg(windows)]
impl Signals {
    fn new(_: &Arc<AtomicUsize>) -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c};
        Ok(Self(ctrl_c()?, ctrl_break()?))
    }

    async fn next(&mut self) {
        tokio::select! {
            biased;
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
