//! Tests against the embedded cluster, mostly on paused time.
mod acknowledgement;
mod admin;
mod advertised;
mod assignors;
mod classic;
mod commit_metadata;
mod connections;
mod coordinator;
mod deadlines;
mod fencing;
mod hazards;
mod interceptors;
mod key_check;
mod lag;
mod limits;
mod metrics;
mod metrics_push;
mod mirror;
mod outages;
mod pipe;
mod pipe_events;
mod positions;
mod producer;
mod producer_faults;
mod producer_flow;
mod producer_limits;
mod producer_links;
mod properties;
mod reader;
mod reader_events;
mod reader_patterns;
mod rebalance;
mod redrive;
mod round_trips;
mod runner;
mod runner_services;
mod service;
mod share;
mod stop_before;
mod subscribing;
mod table;
mod transactions;
mod typed;
mod witnesses;

use steady_kafka::ConsumerBuilder;

/// Leaves the group protocol to the client, which takes the consumer protocol on 4.4.
fn speak(member: ConsumerBuilder) -> ConsumerBuilder {
    member
}
