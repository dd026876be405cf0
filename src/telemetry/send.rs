//! The span of a record, from the call that sends it to its result.

use opentelemetry::trace::{Link, SpanKind, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};

use super::headers::{HeaderWriter, Headers};
use super::{OFFSET, OpenTelemetry, PARTITION, TOMBSTONE, mark_failed, span, span_of};
use crate::{Interceptor, Outcome, OwnedRecord, Result, SendContext, SendState, Stored};

impl Interceptor for OpenTelemetry {
    fn on_send(&self, record: &mut OwnedRecord, producer: &SendContext<'_>) -> Option<SendState> {
        let client_id = producer.client_id().to_owned();
        let mut attributes = vec![KeyValue::new("messaging.client.id", client_id)];
        attributes.extend(
            record
                .value()
                .is_none()
                .then(|| KeyValue::new(TOMBSTONE, true)),
        );
        let span = span(
            ("send", SpanKind::Producer),
            Some(record.topic()),
            attributes,
        );

        // A record that is passed on stays in its own trace. If the caller is in that trace too, as
        // the record's handler is, then the caller's span is the nearer parent.
        let current = Context::current();
        let headers = Headers::of(record.headers());
        let carried = self.propagator.extract_with_context(&current, &headers);
        let context = match (span_of(&current), span_of(&carried)) {
            (Some(caller), Some(own)) if caller.trace_id() == own.trace_id() => {
                // The record's baggage goes along all the same.
                carried.with_span(self.tracer.build_with_context(span, &current))
            }
            (caller, _) => {
                let links = caller.map(Link::with_context).into_iter().collect();
                self.start(span.with_links(links), &carried)
            }
        };
        for name in self.propagator.fields() {
            record.remove_header(name);
        }
        (self.propagator).inject_context(&context, &mut HeaderWriter(record));
        Some(Box::new(context))
    }

    fn on_result(&self, _: &str, result: &Result<Stored>, state: Option<SendState>) {
        let Some(context) = state.and_then(|state| state.downcast::<Context>().ok()) else {
            return;
        };
        let span = context.span();
        let (partition, offset) = match result {
            Ok(stored) => (Some(stored.partition()), stored.offset()),
            Err(error) => {
                let kind = || format!("{:?}", error.kind());
                let error_type = error.code_name().map_or_else(kind, str::to_owned);
                mark_failed(&context, error_type, error.to_string());
                let outcome = match error.outcome() {
                    Outcome::NotStored => "not_stored",
                    Outcome::Unknown => "unknown",
                };
                span.set_attribute(KeyValue::new("steady_kafka.outcome", outcome));
                (error.partition(), None)
            }
        };
        span.set_attributes(partition.map(|it| KeyValue::new(PARTITION, it.to_string())));
        span.set_attributes(offset.map(|it| KeyValue::new(OFFSET, it)));
        span.end();
    }
}
