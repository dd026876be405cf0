use proptest::prelude::*;

use super::*;

const LIMIT: usize = 64 * MIB;
const ALONE: Contention = Contention {
    brokers: 1,
    reserved: 0,
    is_receiver_waiting: false,
};

fn link(rate: usize, round_trip_ms: u64) -> LinkEstimate {
    LinkEstimate {
        size: rate * 3,
        rate: Some(rate as f64),
        round_trip: Duration::from_millis(round_trip_ms),
    }
}

fn holding(queued: usize, decoded: usize) -> FetchWindow {
    let mut window = FetchWindow::new(LIMIT);
    window.handle_usage(MemoryUsage::default(), MemoryUsage { queued, decoded });
    window
}

/// The size that fetches reach when every reply is full.
fn steady_size(broker: &mut FetchSizer, link: LinkEstimate, batch: usize) -> usize {
    for _ in 0..10 {
        let batches = (broker.size(link) / batch).max(1);
        broker.handle_reply(batches, batches * batch, Duration::ZERO);
    }
    broker.size(link)
}

#[test]
fn a_waiting_receiver_wakes_a_fetch_that_lacks_room_only_once_memory_is_freed() {
    let (mut window, mut broker) = (holding(LIMIT, 0), FetchSizer::new(MIB));
    let admission = window.admit(&mut broker, link(MIB, 0), ALONE, Instant::now());
    assert_eq!(admission, Admission::NoRoom);
    assert!(!window.handle_receiver_waiting());

    let queued = LIMIT / 3;
    assert!(!window.handle_usage(window.usage(), MemoryUsage { queued, decoded: 0 }));
    assert!(window.handle_receiver_waiting());
}

#[test]
fn a_long_round_trip_makes_fetches_larger() {
    let size = |link| steady_size(&mut FetchSizer::new(32 * MIB), link, 1000);
    assert_eq!(size(link(500 * MIB, 0)), AMPLE_FETCH);
    assert_eq!(size(link(500 * MIB, 100)), 32 * MIB);
}

#[test]
fn at_low_bandwidth_large_batches_come_singly_and_small_ones_together() {
    let max_bytes = |link, batch| {
        let mut broker = FetchSizer::new(32 * MIB);
        let size = steady_size(&mut broker, link, batch);
        broker.max_bytes(size, link)
    };
    assert_eq!(max_bytes(link(8000, 100), 16_384), 1);
    assert_eq!(max_bytes(link(8000, 100), 200), 24_000);
    assert_eq!(max_bytes(link(500 * MIB, 0), MIB), AMPLE_FETCH);
}

#[test]
fn short_throttles_shrink_fetches_only_if_nothing_gets_through() {
    let (mut broker, link) = (FetchSizer::new(LIMIT), link(500 * MIB, 0));
    for _ in 0..100 {
        (0..5).for_each(|_| broker.handle_reply(0, 0, LONGEST_REQUEST_THROTTLE));
        broker.handle_reply(1, 100, Duration::ZERO);
    }
    assert_eq!(broker.size(link), FIRST_FETCH);
    (0..21).for_each(|_| broker.handle_reply(0, 0, LONGEST_REQUEST_THROTTLE));
    assert!(broker.size(link) < FIRST_FETCH * 10 / 11);
}

#[test]
fn the_pause_after_a_refusal_doubles_at_the_capped_throttle_time_or_after_a_whole_window() {
    let pauses = |throttle, count| {
        let (mut broker, mut now) = (FetchSizer::new(LIMIT), Instant::now());
        let refuse = |_| {
            broker.start_fetch(FIRST_FETCH, now);
            broker.handle_reply(0, 0, Duration::from_millis(throttle));
            let (_, pause) = broker.quota_pause().unwrap();
            now += pause;
            pause.as_millis()
        };
        let pauses = Vec::from_iter((0..count).map(refuse));
        broker.handle_reply(1, 100, Duration::ZERO);
        assert_eq!(broker.quota_pause(), None);
        pauses
    };
    assert_eq!(pauses(1000, 6), [1000, 2000, 4000, 8000, 12_000, 2000]);
    assert_eq!(pauses(900, 16)[10..], [900, 900, 1800, 3600, 7200, 12_000]);
}

#[test]
fn under_a_tight_quota_batches_come_singly_until_it_is_lifted() {
    let (mut broker, link) = (FetchSizer::new(LIMIT), link(500 * MIB, 0));
    broker.handle_reply(1, 16_000, Duration::from_secs(100));
    assert_eq!(broker.size(link), FIRST_FETCH);
    broker.handle_reply(0, 0, Duration::from_secs(100));
    assert_eq!(broker.max_bytes(broker.size(link), link), 1);
    for _ in 0..60 {
        let batches = (broker.max_bytes(broker.size(link), link) / 16_000).max(1);
        broker.handle_reply(batches, batches * 16_000, Duration::ZERO);
    }
    assert_eq!(broker.max_bytes(broker.size(link), link), AMPLE_FETCH);
}

#[test]
fn a_receiver_that_has_enough_is_fetched_for_at_intervals_or_once_it_runs_low() {
    let (mut window, mut broker) = (holding(3 * MIB, 0), FetchSizer::new(LIMIT));
    let (link, now) = (link(500 * MIB, 0), Instant::now());
    let mut admit = |window: &mut FetchWindow| window.admit(&mut broker, link, ALONE, now);
    assert_eq!(admit(&mut window), Admission::Fetch(FIRST_FETCH));
    assert_eq!(admit(&mut window), Admission::Wait(now + FETCH_INTERVAL));

    let queued = |queued| MemoryUsage { queued, decoded: 0 };
    assert!(!window.handle_usage(queued(3 * MIB), queued(2 * MIB)));
    assert!(window.handle_usage(queued(2 * MIB), queued(MIB)));
    assert_eq!(admit(&mut window), Admission::Fetch(FIRST_FETCH));
}

#[test]
fn a_partition_with_decoded_records_leaves_room_for_the_others() {
    let window = holding(MIB, 32 * MIB);
    assert!(!window.may_decode(31 * MIB, LIMIT / 2, false));
    assert!(window.may_decode(MIB, LIMIT / 2, true));
    assert!(!holding(32 * MIB, 32 * MIB).may_decode(0, LIMIT / 2, true));
    assert!(holding(2 * LIMIT, 0).may_decode(0, LIMIT / 2, true));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_fetch_never_exceeds_the_budget_nor_takes_the_last_of_it(
        queued in 0..LIMIT, decoded in 0..LIMIT, reserved in 0..LIMIT,
    ) {
        let room = holding(queued, decoded).room(reserved);
        prop_assert!(room <= 1 || queued + decoded + reserved + room < LIMIT);
    }

    #[test]
    fn dropping_what_a_reclaim_asks_for_makes_room(
        queued in 0..2 * LIMIT, decoded in 0..LIMIT * 7 / 8,
    ) {
        let (mut window, now) = (holding(queued, decoded), Instant::now());
        prop_assert_eq!(window.poll_reclaim(true, now), None);
        let bytes = window.poll_reclaim(true, window.next_timeout().unwrap()).unwrap();
        prop_assert!(bytes == 0 || window.room(0) == 0);
        let after = holding(queued - bytes, decoded);
        prop_assert!(after.room(0) > 0 && after.may_decode(0, LIMIT / 2, true));
    }

    /// A broker answers with nothing, and a throttle time, if the reply would exceed the quota.
    #[test]
    fn one_refusal_shrinks_a_fetch_to_fit_any_quota(quota in 20_000..380_000usize) {
        let (mut broker, link) = (FetchSizer::new(LIMIT), link(500 * MIB, 0));
        let size = steady_size(&mut broker, link, 1000);
        broker.start_fetch(size, Instant::now());
        let allowance = quota * QUOTA_WINDOW.as_secs() as usize;
        let throttle = Duration::from_secs_f64((size - allowance) as f64 / quota as f64);
        broker.handle_reply(0, 0, throttle);
        prop_assert!((allowance / 2..=allowance).contains(&broker.size(link)));
    }
}
