//! The span of one call of a runner's handler.

use opentelemetry::context::FutureExt;
use opentelemetry::trace::{Link, SpanKind, TraceContextExt};
use opentelemetry::{Context, KeyValue};

use super::{OFFSET, OpenTelemetry, PARTITION, TOMBSTONE, TOPIC, mark_failed, span, span_of};
use crate::{BoxFuture, HandlerCall, HandlerError, HandlerInterceptor, Message};

impl HandlerInterceptor for OpenTelemetry {
    fn around<'a>(
        &'a self,
        call: HandlerCall<'a>,
        handler: BoxFuture<'a, Result<(), HandlerError>>,
    ) -> BoxFuture<'a, Result<(), HandlerError>> {
        Box::pin(async move {
            let mut span = ProcessSpan {
                context: self.start_processing(call),
                has_returned: false,
            };
            let result = handler.with_context(span.context.clone()).await;
            span.has_returned = true;
            if let Err(error) = &result {
                let error_type = match error {
                    _ if error.is_permanent() => "permanent",
                    _ if error.is_unavailable() => "unavailable",
                    _ => "failed",
                };
                mark_failed(&span.context, error_type.into(), error.to_string());
            }
            result
        })
    }
}

impl OpenTelemetry {
    /// One record's span continues its trace. A span has one parent, so that of a batch only has links.
    fn start_processing(&self, call: HandlerCall<'_>) -> Context {
        let messages = call.messages();
        let mut attributes = vec![KeyValue::new(
            "steady_kafka.attempt",
            i64::from(call.attempt()),
        )];
        let group = call.group().map(str::to_owned);
        attributes.extend(group.map(|it| KeyValue::new("messaging.consumer.group.name", it)));
        let (parent, links) = if let [message] = messages {
            attributes.extend(place_of(message));
            attributes.extend(
                message
                    .value()
                    .is_none()
                    .then(|| KeyValue::new(TOMBSTONE, true)),
            );
            let sent = self.extract(message);
            let links = span_of(&sent).map(Link::with_context).into_iter().collect();
            (sent, links)
        } else {
            attributes.push(KeyValue::new(
                "messaging.batch.message_count",
                messages.len() as i64,
            ));
            let partition = common(messages, |it| (it.topic(), it.partition()));
            attributes.extend(partition.map(|(_, it)| KeyValue::new(PARTITION, it.to_string())));
            let links = messages.iter().filter_map(|message| {
                let mut place = Vec::from(place_of(message));
                place.push(KeyValue::new(TOPIC, message.topic().to_owned()));
                Some(Link::new(span_of(&self.extract(message))?, place, 0))
            });
            (Context::new(), links.collect())
        };
        let topic = common(messages, Message::topic);
        let span = span(("process", SpanKind::Consumer), topic, attributes);
        self.start(span.with_links(links), &parent)
    }
}

fn place_of(message: &Message) -> [KeyValue; 2] {
    [
        KeyValue::new(PARTITION, message.partition().to_string()),
        KeyValue::new(OFFSET, message.offset()),
    ]
}

/// What `of` gives, if that is the same for every record.
fn common<'a, T: PartialEq>(messages: &'a [Message], of: impl Fn(&'a Message) -> T) -> Option<T> {
    let mut all = messages.iter().map(of);
    let first = all.next()?;
    all.all(|other| other == first).then_some(first)
}

/// Ends the span with the call, even if the handler has kept its context or is cut off.
struct ProcessSpan {
    context: Context,
    has_returned: bool,
}

impl Drop for ProcessSpan {
    fn drop(&mut self) {
        if !self.has_returned {
            let message = "the handler was cut off before it had returned";
            mark_failed(&self.context, "cancelled".into(), message.into());
        }
        self.context.span().end();
    }
}
