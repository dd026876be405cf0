//! What heavy work does to another task on a current-thread runtime.
//!
//! The other task sleeps for a millisecond, again and again. The time between its turns includes
//! whatever the system gave to other processes. The CPU that the thread spent between them does
//! not, so that figure holds on a busy machine too.

use std::time::{Duration, Instant};

use anyhow::Result;
use nix::time::ClockId;
use tokio::sync::oneshot;

use super::{Tally, percentile};

fn spent(clock: ClockId) -> Result<Duration> {
    Ok(clock.now()?.into())
}

pub async fn beside(work: impl Future<Output = Result<Tally>>) -> Result<Tally> {
    let (thread, process) = (
        ClockId::CLOCK_THREAD_CPUTIME_ID,
        ClockId::CLOCK_PROCESS_CPUTIME_ID,
    );
    let (began, thread_before, process_before) = (Instant::now(), spent(thread)?, spent(process)?);
    let (done, mut is_done) = oneshot::channel();
    let neighbour = tokio::spawn(async move {
        let (mut gaps, mut holds, mut last) = (Vec::new(), Vec::new(), (began, thread_before));
        loop {
            tokio::time::sleep(Duration::from_millis(1)).await;
            let now = (Instant::now(), spent(thread)?);
            gaps.push(now.0 - last.0);
            holds.push(now.1 - last.1);
            last = now;
            if is_done.try_recv().is_ok() {
                return anyhow::Ok((gaps, holds));
            }
        }
    });
    let mut tally = work.await?;
    let _ = done.send(());
    let (mut gaps, mut holds) = neighbour.await??;

    let (here, all) = (
        spent(thread)? - thread_before,
        spent(process)? - process_before,
    );
    tally.note_time("gap_p99", percentile(&mut gaps, 99));
    tally.note_time("gap_max", percentile(&mut gaps, 100));
    tally.note_time("gap_CPU_p99", percentile(&mut holds, 99));
    tally.note_time("gap_CPU_max", percentile(&mut holds, 100));
    tally.note(
        "share_on_other_threads",
        all.saturating_sub(here).div_duration_f64(all),
    );
    tally.note("cores_used", all.div_duration_f64(began.elapsed()));
    Ok(tally)
}
