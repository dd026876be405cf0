//! An async Kafka client with safe defaults, for brokers from 0.9 to 4.4.
