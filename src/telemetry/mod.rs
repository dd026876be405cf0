//! Spans for OpenTelemetry, and their context in records' headers.
//!
//! Names follow release 1.42 of the semantic conventions for messaging. No span holds a key, a value
//! or a header, since those may be secret.

mod headers;
mod process;
mod send;

use std::fmt;
use std::sync::Arc;

use opentelemetry::global::{self, BoxedTracer};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{
    SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, Tracer, TracerProvider,
};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use self::headers::Headers;
use crate::Message;

const SCHEMA_URL: &str = "https://opentelemetry.io/schemas/1.42.0";
/// The most bytes of an error's text that go into a span.
const MESSAGE_MAX: usize = 1024;
const PARTITION: &str = "messaging.destination.partition.id";
const OFFSET: &str = "messaging.kafka.offset";
const TOPIC: &str = "messaging.destination.name";
const TOMBSTONE: &str = "messaging.kafka.message.tombstone";

/// Traces records with OpenTelemetry, and carries the W3C trace context in their headers.
///
/// As an [`Interceptor`](crate::Interceptor) it makes a `send` span for each record, and as a
/// [`HandlerInterceptor`](crate::HandlerInterceptor) a `process` span for each call of a runner's handler.
///
/// ```no_run
/// # use steady_kafka::{Client, Consumer, OpenTelemetry, Producer, Runner};
/// # async fn run(kafka: Client, consumer: Consumer) -> steady_kafka::Result<()> {
/// let producer = Producer::builder(&kafka).intercept(OpenTelemetry::default()).build()?;
/// let runner = Runner::new(consumer).intercept(OpenTelemetry::default());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct OpenTelemetry {
    tracer: Arc<BoxedTracer>,
    propagator: Arc<dyn TextMapPropagator + Send + Sync>,
}

/// Uses the global tracer provider, which must have been installed by now.
impl Default for OpenTelemetry {
    fn default() -> Self {
        Self::new(&global::tracer_provider())
    }
}

impl OpenTelemetry {
    /// Makes its spans with a tracer from `provider`.
    pub fn new<P>(provider: &P) -> Self
    where
        P: TracerProvider,
        P::Tracer: Send + Sync + 'static,
        <P::Tracer as Tracer>::Span: Send + Sync + 'static,
    {
        let scope = InstrumentationScope::builder(env!("CARGO_PKG_NAME"))
            .with_version(env!("CARGO_PKG_VERSION"))
            .with_schema_url(SCHEMA_URL);
        let tracer = provider.tracer_with_scope(scope.build());
        Self {
            tracer: Arc::new(BoxedTracer::new(Box::new(tracer))),
            // The global propagator does nothing until a program sets it.
            propagator: Arc::new(TraceContextPropagator::new()),
        }
    }

    /// Reads and writes headers with `propagator`, for baggage or another format. The default is W3C's
    /// `traceparent` and `tracestate`, whatever the global propagator is.
    #[must_use]
    pub fn propagator(
        mut self,
        propagator: impl TextMapPropagator + Send + Sync + 'static,
    ) -> Self {
        self.propagator = Arc::new(propagator);
        self
    }

    /// The context in which a record was sent, as a parent or a link for a span of your own. It has
    /// no span if the record has no valid trace context.
    pub fn extract(&self, message: &Message) -> Context {
        self.extract_headers(message.headers())
    }

    /// The same from any headers, such as those of a [`MessageRef`](crate::MessageRef).
    pub fn extract_headers<'a>(
        &self,
        headers: impl IntoIterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    ) -> Context {
        (self.propagator).extract_with_context(&Context::new(), &Headers::of(headers))
    }

    /// Starts a span under `parent`, and returns the context in which it is current.
    fn start(&self, span: SpanBuilder, parent: &Context) -> Context {
        parent.with_span(self.tracer.build_with_context(span, parent))
    }
}

/// A span for an `operation` on one `topic` or on several, with these attributes besides the common ones.
fn span(
    (operation, kind): (&'static str, SpanKind),
    topic: Option<&str>,
    mut attributes: Vec<KeyValue>,
) -> SpanBuilder {
    attributes.extend([
        KeyValue::new("messaging.system", "kafka"),
        KeyValue::new("messaging.operation.name", operation),
        KeyValue::new("messaging.operation.type", operation),
    ]);
    attributes.extend(topic.map(|topic| KeyValue::new(TOPIC, topic.to_owned())));
    let name = topic.map_or(operation.to_owned(), |topic| format!("{operation} {topic}"));
    (SpanBuilder::from_name(name).with_kind(kind)).with_attributes(attributes)
}

fn span_of(context: &Context) -> Option<SpanContext> {
    Some(context.span().span_context().clone()).filter(SpanContext::is_valid)
}

fn mark_failed(context: &Context, error_type: String, mut message: String) {
    message.truncate(message.floor_char_boundary(MESSAGE_MAX));
    let span = context.span();
    span.set_attribute(KeyValue::new("error.type", error_type));
    span.set_status(Status::error(message));
}

impl fmt::Debug for OpenTelemetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenTelemetry")
            .field("propagator", &self.propagator)
            .finish_non_exhaustive()
    }
}
