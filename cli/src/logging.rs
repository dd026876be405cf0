//! Shows `tracing` events on stderr: warnings as sentences, and with `-v` more, with their fields.

use std::fmt::{self, Write};
use std::time::Instant;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::stderr;

/// Starts logging. `verbosity` is the number of `-v` flags.
pub fn install(verbosity: u8) {
    let level = match verbosity {
        0 => Level::WARN,
        1 => Level::INFO,
        2 => Level::DEBUG,
        _ => Level::TRACE,
    };
    // Fails only if called twice, and then the first logger serves.
    let _ = tracing::subscriber::set_global_default(Logger {
        level,
        began: Instant::now(),
    });
}

struct Logger {
    level: Level,
    began: Instant,
}

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= self.level
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level.into())
    }

    fn event(&self, event: &Event<'_>) {
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(fields, " {name}={value:?}"),
            };
        });
        let level = match *event.metadata().level() {
            Level::WARN => "warning".into(),
            other => other.as_str().to_lowercase(),
        };
        let seconds = self.began.elapsed().as_secs_f64();
        stderr::say(match self.level {
            Level::WARN => format!("{level}: {message}"),
            _ => format!("{seconds:.3} {level}: {message}{fields}"),
        });
    }

    // No span is ever enabled.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
