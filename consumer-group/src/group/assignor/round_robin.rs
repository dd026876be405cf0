//! Deals all partitions out in turn, passing over members that do not subscribe to the topic.

use super::layout::{Layout, Owners};

pub(super) fn assign(layout: &Layout<'_>) -> Owners {
    let mut owners = Vec::with_capacity(layout.slots);
    for topic in &layout.topics {
        let last = owners.last().copied().flatten();
        let next = topic.subscribers.partition_point(|&m| Some(m) <= last);
        let turns = topic.subscribers.iter().cycle().skip(next);
        owners.extend(turns.take(topic.slots.len()).copied().map(Some));
    }
    owners
}
