//! Tests of steady-kafka against real brokers and other clients.
