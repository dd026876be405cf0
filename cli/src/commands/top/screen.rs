//! The thread that owns the terminal. However it ends, the terminal is left as it was found.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ratatui::crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};
use tokio::sync::watch;

use super::browser::Browser;
use super::draw::draw;
use super::snapshot::Snapshot;

/// How long a new snapshot may wait for a key.
const POLL: Duration = Duration::from_millis(50);

/// Runs until the user quits or the snapshots end.
pub fn run(snapshots: watch::Receiver<Arc<Snapshot>>, interval: Duration) -> io::Result<()> {
    // This also restores the terminal before a panic is printed.
    let result = ratatui::try_init().and_then(|terminal| serve(terminal, snapshots, interval));
    result.and(ratatui::try_restore())
}

fn serve(
    mut terminal: ratatui::DefaultTerminal,
    mut snapshots: watch::Receiver<Arc<Snapshot>>,
    interval: Duration,
) -> io::Result<()> {
    let mut browser = Browser::default();
    loop {
        let snapshot = snapshots.borrow_and_update().clone();
        terminal.draw(|frame| draw(frame, &snapshot, &mut browser, interval))?;
        while !event::poll(POLL)? && matches!(snapshots.has_changed(), Ok(false)) {}
        if snapshots.has_changed().is_err() {
            return Ok(());
        }
        // A key acts on what is on the screen. Any other event, such as a new size, only redraws.
        while event::poll(Duration::ZERO)? {
            let Event::Key(key) = event::read()? else {
                continue;
            };
            match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                _ if key.kind == KeyEventKind::Release => {}
                (KeyCode::Char('c'), true) => return Ok(()),
                (KeyCode::Char('l'), true) => terminal.clear()?,
                (_, true) => {}
                (code, false) if browser.press(code, &snapshot).is_break() => return Ok(()),
                _ => {}
            }
        }
    }
}
