//! Tests against the embedded cluster, mostly on paused time.
mod acknowledgement;
mod admin;
mod outages;
mod pipe;
mod producer;
mod producer_faults;
mod producer_links;
mod reader;
mod rebalance;
mod runner;
mod transactions;
mod witnesses;
