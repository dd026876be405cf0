#![cfg_attr(fuzzing, no_main)]

steady_kafka_fuzz::entry_point!(schemas);
