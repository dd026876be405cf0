//! Handlers that return at once, whose calls one task makes in a row.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

const RECORDS: usize = 3000;

async fn unordered(cluster: &TestCluster) -> Runner {
    let client = cluster.client().await;
    let member = speak(Consumer::builder(&client, "g", Start::Earliest).topic("t"));
    Runner::new(member.stop_at_end().join().await.unwrap()).order(Order::None)
}

#[tokio::test(start_paused = true)]
async fn they_share_a_task_and_those_that_wait_among_them_still_run_side_by_side() {
    let cluster = holding(RECORDS, 1);
    let tasks = Arc::new(Mutex::new(BTreeSet::new()));
    let (seen, runner) = (tasks.clone(), unordered(&cluster).await);
    let began = Instant::now();
    let running = runner.concurrency(4).run(move |message| {
        seen.lock().unwrap().insert(tokio::task::id());
        async move {
            // Three at a time leave room for the quick ones, and five do not.
            if matches!(message.offset(), 1000 | 1500 | 2000 | 2500 | 2501) {
                sleep(MINUTE).await;
            }
            Ok(())
        }
    });
    running.await.unwrap();
    assert_eq!(began.elapsed().as_secs() / 60, 2);
    assert!(tasks.lock().unwrap().len() < RECORDS / 10);
    assert_eq!(cluster.group("g").committed("t"), [Some(RECORDS as i64)]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_or_a_shutdown_by_one_of_them_stops_the_very_next() {
    let cluster = holding(RECORDS, 1);
    let runner = unordered(&cluster).await.order(Order::Partition);
    let (control, calls) = (runner.control(), Arc::new(AtomicUsize::new(0)));
    let (own, counted) = (control.clone(), calls.clone());
    let running = tokio::spawn(runner.run(move |_| {
        match counted.fetch_add(1, Relaxed) + 1 {
            1000 => own.pause_all(),
            2000 => own.shutdown(MINUTE),
            _ => {}
        }
        async { Ok(()) }
    }));
    sleep(MINUTE).await;
    assert_eq!(calls.load(Relaxed), 1000);
    control.resume_all();
    running.await.unwrap().unwrap();
    assert_eq!(calls.load(Relaxed), 2000);
    assert_eq!(cluster.group("g").committed("t"), [Some(2000)]);
}

/// The clock is real here, so whether there is a streak depends on the machine. Either way it holds.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_that_blocks_in_place_holds_up_no_other() {
    let cluster = holding(RECORDS, 1);
    let (sender, receiver) = std::sync::mpsc::channel();
    let receiver = Mutex::new(receiver);
    let running = unordered(&cluster).await.run(move |message| {
        let wait = || receiver.lock().unwrap().recv_timeout(MINUTE).is_ok();
        let met = match message.offset() {
            2000 => tokio::task::block_in_place(wait),
            2999 => sender.send(()).is_ok(),
            _ => true,
        };
        std::future::ready(
            met.then_some(())
                .ok_or_else(|| HandlerError::permanent("alone")),
        )
    });
    running.await.unwrap();
}

/// Fails record 0 once with `error`, while every other call takes a millisecond and a handler is
/// always free. Returns the records in the order of their success.
async fn with_a_backlog(error: fn() -> HandlerError) -> (Vec<usize>, Result<()>) {
    let (cluster, done) = (holding(RECORDS, 1), Log::new());
    let (noted, runner) = (done.clone(), unordered(&cluster).await);
    let running = runner.concurrency(1000).run_with(move |message, context| {
        let noted = noted.clone();
        async move {
            if message.offset() == 0 && context.attempt() == 1 {
                return Err(error());
            }
            noted.push(number(&message));
            tokio::time::advance(Duration::from_millis(1)).await;
            Ok(())
        }
    });
    let result = running.await;
    (done.all(), result)
}

#[tokio::test(start_paused = true)]
async fn a_retry_does_not_wait_for_the_end_of_a_backlog() {
    let (done, result) = with_a_backlog(|| "once".into()).await;
    result.unwrap();
    let place = done.iter().position(|&number| number == 0).unwrap();
    assert!(place < RECORDS / 2, "it came after {place} others");
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_given_up_does_not_wait_for_the_end_of_a_backlog() {
    let (done, result) = with_a_backlog(|| HandlerError::permanent("malformed")).await;
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Handler);
    assert!(done.len() < RECORDS / 2, "{} more were handled", done.len());
}
