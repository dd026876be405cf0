//! Which fetched batches to drop when a partition cannot move for lack of memory.

use super::{FetchBuffer, NextStep};

/// Frees `bytes`, from the longest queues first. A partition that can deliver keeps its fair share.
/// One that itself waits for memory loses its batches last, since that gains nobody much.
pub(crate) fn reclaim(buffer: &mut FetchBuffer, bytes: usize) {
    let used = |buffer: &FetchBuffer| buffer.window.usage().total();
    let goal = used(buffer).saturating_sub(bytes);
    let holders = buffer.partitions().active().filter(|it| it.has_records());
    let mut holders: Vec<_> = holders
        .map(|partition| {
            let (next, memory) = (buffer.next_step(partition), partition.memory());
            let keep = if next.is_blocked() {
                0
            } else {
                buffer.window.high_mark()
            };
            let is_needy = next == NextStep::AwaitMemory && memory.decoded == 0;
            (
                !is_needy,
                memory.queued.saturating_sub(keep),
                keep,
                partition.id(),
            )
        })
        .collect();
    holders.sort_unstable();
    while used(buffer) > goal
        && let Some((.., keep, id)) = holders.pop()
    {
        let wanted = used(buffer) - goal;
        buffer.update(id, |partition| match partition.is_paused() {
            true => partition.drop_undelivered(),
            false => partition.trim_queue(wanted, keep),
        });
    }
}
