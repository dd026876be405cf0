//! Writes OpenTelemetry's `MetricsData` in Protobuf, as far as KIP-714 needs it: gauges and
//! monotonic sums of doubles, with attributes that are text.
//!
//! The field numbers are from `metrics/v1`, `resource/v1` and `common/v1` of the OTLP protocol.

use bytes::BufMut;

pub(super) type Attributes = Vec<(&'static str, String)>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Metric {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) points: Vec<(Attributes, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Gauge,
    /// It counts from `start`, in milliseconds since the Unix epoch.
    Sum {
        start: i64,
        is_delta: bool,
    },
}

/// A `MetricsData` with one resource and one scope. `time` is in milliseconds since the Unix epoch.
pub(super) fn encode(resource: &Attributes, metrics: &[Metric], time: i64) -> Vec<u8> {
    let mut data = Message::default();
    if !metrics.is_empty() {
        data.nested(1, |resource_metrics| {
            resource_metrics.nested(1, |it| it.attributes(1, resource));
            resource_metrics.nested(2, |scope_metrics| {
                for metric in metrics {
                    scope_metrics.nested(2, |it| write_metric(it, metric, time));
                }
            });
        });
    }
    data.0
}

fn write_metric(out: &mut Message, metric: &Metric, time: i64) {
    let nanos = |millis: i64| u64::try_from(millis).unwrap_or(0).saturating_mul(1_000_000);
    let write_points = |out: &mut Message| {
        for (attributes, value) in &metric.points {
            out.nested(1, |point| {
                if let Kind::Sum { start, .. } = metric.kind {
                    point.fixed64(2, nanos(start));
                }
                point.fixed64(3, nanos(time));
                point.fixed64(4, value.to_bits());
                point.attributes(7, attributes);
            });
        }
    };
    out.bytes(1, metric.name.as_bytes());
    match metric.kind {
        Kind::Gauge => out.nested(5, write_points),
        Kind::Sum { is_delta, .. } => out.nested(7, |sum| {
            write_points(sum);
            let (temporality, is_monotonic) = (if is_delta { 1 } else { 2 }, 1);
            sum.varint(2, temporality);
            sum.varint(3, is_monotonic);
        }),
    }
}

/// A Protobuf message that is being written. No field's number is above 15, so a tag is one byte.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(&mut self, field: u8, value: usize) {
        self.0.push(field << 3);
        self.put_varint(value);
    }

    fn fixed64(&mut self, field: u8, value: u64) {
        self.0.push(field << 3 | 1);
        self.0.put_u64_le(value);
    }

    fn bytes(&mut self, field: u8, bytes: &[u8]) {
        self.0.push(field << 3 | 2);
        self.put_varint(bytes.len());
        self.0.put_slice(bytes);
    }

    fn nested(&mut self, field: u8, write: impl FnOnce(&mut Self)) {
        let mut inner = Self::default();
        write(&mut inner);
        self.bytes(field, &inner.0);
    }

    /// A `KeyValue` for each.
    fn attributes(&mut self, field: u8, attributes: &Attributes) {
        for (key, text) in attributes {
            self.nested(field, |pair| {
                pair.bytes(1, key.as_bytes());
                pair.nested(2, |any_value| any_value.bytes(1, text.as_bytes()));
            });
        }
    }

    fn put_varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}
