//! The warning of a reader or consumer that stops at the end, if that is not the end of the log.
//!
//! Committed reads go no further than the last stable offset, where the first open transaction
//! begins. That also hides the later records of every other producer.

use steady_kafka_client::TopicPartition;

/// Warns if `end`, where reading will stop, is below the partition's high watermark.
pub(crate) fn warn_if_hiding(partition: &TopicPartition, end: i64, high_watermark: i64) {
    if end < high_watermark {
        tracing::warn!(
            target: "steady_kafka::consumer",
            event = "open_transaction",
            topic = partition.topic(),
            partition = partition.partition(),
            end,
            high_watermark,
            "an open transaction hides offsets {end} to {} of {partition}, so reading stops before \
             them. Read again once the transaction has ended",
            high_watermark - 1,
        );
    }
}
