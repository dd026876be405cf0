//! The four outages and their kin, at true scale on paused time.

mod flow;
mod logs;
mod old_broker;
mod slow_handler;
mod slow_link;
mod stall;

use super::speak;
