//! Tests of the `steady` binary, as a shell would run it.

#![cfg(unix)]
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod admin;
mod bench;
mod consume;
mod copy_elsewhere;
mod demo;
mod exec;
mod exec_services;
mod habits;
mod kcat;
mod keys;
mod logins;
mod mock;
mod msk;
mod partitions;
mod patterns;
mod produce;
mod real;
mod redrive;
mod run;
mod runbook;
mod schemas;
mod schemas_real;
mod share;
mod signals;
mod spans;
mod split_keys;
mod stored;
mod tmux;
mod top;
mod transactions;
mod usage;
