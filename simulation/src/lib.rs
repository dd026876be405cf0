//! Evidence that steady-kafka loses nothing, in three parts that can be used apart.
//!
//! - The [`workload`] runs producers, members, services, share groups, transactions and pipes on any
//!   cluster, crashes them, and writes down a [`history`] of what each was told.
//! - The [`checker`] judges that history against the logs and commits that the cluster ended with.
//! - [`embedded`] runs both from a seed, on paused time, under faults of the embedded cluster.

pub mod checker;
pub mod embedded;
pub mod history;
pub mod payload;
pub mod plants;
pub mod service;
pub mod share;
pub mod tally;
pub mod workload;
