//! The Kafka wire protocol for steady-kafka, without I/O.
