//! The consumer, its groups and the reader of steady-kafka.
