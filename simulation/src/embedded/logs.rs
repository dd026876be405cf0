//! Writes the client's log and requests into a history, where it stands beside what it explains.

use std::fmt::{self, Write};

use steady_kafka_testkit::LoggedRequest;
use tracing::field::Field;
use tracing::subscriber::DefaultGuard;
use tracing::{Metadata, Subscriber, span};

use crate::history::{Actor, Entry, Event, History};

/// Takes this thread's log lines until the guard is dropped.
pub(super) fn capture(history: History) -> DefaultGuard {
    tracing::subscriber::set_default(Scribe(history))
}

pub(super) fn of_request(request: LoggedRequest) -> Entry {
    let (client_id, broker, connection) =
        (request.client_id(), request.broker(), request.connection());
    let (at, api, version, size) = (
        request.at(),
        request.api(),
        request.version(),
        request.size(),
    );
    let line =
        format!("{client_id} -> broker {broker} #{connection}: {api} v{version}, {size} bytes");
    Entry {
        at,
        actor: Actor::NEMESIS,
        event: Event::Log(line),
    }
}

struct Scribe(History);

impl Subscriber for Scribe {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        !metadata.is_span()
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            // Writing to a string cannot fail.
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        self.0.record(Actor::NEMESIS, Event::Log(line));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
