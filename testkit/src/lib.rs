//! An embedded Kafka cluster for testing programs that use steady-kafka.
