//! Connections, metadata and the producer of steady-kafka.
