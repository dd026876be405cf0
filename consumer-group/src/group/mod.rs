//! A consumer's membership of its group, and everything that follows from it.
//!
//! Each part owns its data and does no I/O. [`Group`] gives them their turns.
//!
//! | Part | Decides |
//! |---|---|
//! | [`subscription`] | Which topics to read |
//! | [`membership`], [`assignor`] | What to say to the coordinator, under either protocol |
//! | [`poll_timer`], [`intent`] | Whether to stay in the group, step aside or close |
//! | [`reconciler`], [`revocation`] | When partitions are released and taken up |
//! | [`positions`] | Where a new partition starts |
//! | [`commit`] | What to commit, and when |
//! | [`stop_at_end`] | Whether the whole group has read its topics |
//! | [`health`] | Which problems to report |
//!
//! [`requests`] and [`lookups`] carry their requests to the coordinator and to the leaders.

pub(crate) mod assignor;
mod commit;
mod driver;
mod error;
mod health;
mod intent;
mod lookups;
mod membership;
mod poll_timer;
mod positions;
mod reconciler;
mod requests;
mod revocation;
mod stop_at_end;
mod subscription;
#[cfg(test)]
mod tests;

pub(crate) use self::driver::{Group, GroupOptions};
pub(crate) use self::subscription::Subscription;
