//! Says that an outage is being waited out. The library logs only its cause, once, as it starts.

use std::time::Duration;

use steady_kafka::Error;
use tokio::time::Instant;

const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

/// Warns when a wait starts, every minute while it lasts, and when it is over.
#[derive(Default)]
pub struct Wait(Option<Waiting>);

struct Waiting {
    since: Instant,
    said: Instant,
}

impl Wait {
    /// Notes that `what` cannot be used yet.
    pub fn go_on(&mut self, what: &str, cause: &Error) {
        let now = Instant::now();
        match &mut self.0 {
            None => {
                tracing::warn!("waiting for {what}, however long that takes: {cause}");
                self.0 = Some(Waiting {
                    since: now,
                    said: now,
                });
            }
            Some(Waiting { since, said }) if now >= *said + REMINDER_INTERVAL => {
                tracing::warn!(
                    "still waiting after {} s: {cause}",
                    since.elapsed().as_secs()
                );
                *said = now;
            }
            Some(_) => {}
        }
    }

    pub fn end(&mut self) {
        if let Some(Waiting { since, .. }) = self.0.take() {
            tracing::warn!("the wait is over after {} s", since.elapsed().as_secs());
        }
    }
}
