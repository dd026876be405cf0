//! Several partitions under one small budget, with a fetcher that only does as the buffer says.

use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;

use super::*;

const BUDGET: usize = 16 << 10;
const VALUE: [u8; 200] = [0; 200];

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct Crowd {
    shared: Arc<Shared>,
    receiver: Receiver,
    ids: Vec<PartitionId>,
    /// Cleared when a receive is pending. The receiver is polled only once it is set again.
    is_woken: Arc<Flag>,
    held: Vec<Batch>,
    now: Instant,
}

impl Crowd {
    fn new(partitions: i32, outstanding_max: usize) -> Self {
        let shared = Shared::new(&ConsumerSettings {
            memory_max_bytes: BUDGET,
            ..Default::default()
        });
        let ids = shared.with(|state| {
            state.buffer.read_ahead(outstanding_max);
            let place = |it: &mut AssignedPartition| it.position.place(OffsetAndEpoch::at(0));
            let assign = |index| state.buffer.assign(TopicPartition::new("t", index), place);
            (0..partitions).map(assign).collect()
        });
        Self {
            receiver: Receiver::new(shared.clone(), BatchDecoder::new(usize::MAX, false)),
            shared,
            ids,
            is_woken: Arc::new(Flag(true.into())),
            held: Vec::new(),
            now: Instant::now(),
        }
    }

    /// Fills the room with batches of one partition if it wants any, and reclaims as a driver does.
    fn fetch(&mut self, index: usize, codec: Codec) {
        self.now += Duration::from_secs(1);
        self.shared.with(|state| {
            let (buffer, id) = (&mut state.buffer, self.ids[index]);
            let is_wanted = buffer.partitions().get(id).unwrap().fetch_need() == FetchNeed::Records;
            let room = buffer.window.room(0);
            let mut left = if is_wanted { room } else { 0 };
            while left > 0 {
                buffer.update(id, |partition| {
                    let batch = raw_batch(partition.position.at().unwrap().offset, &VALUE, codec);
                    left = left.saturating_sub(batch.size());
                    partition.append(batch, false);
                });
            }
            let is_out_of_memory = (is_wanted && room == 0) || buffer.lacks_memory();
            if let Some(bytes) = buffer.window.poll_reclaim(is_out_of_memory, self.now) {
                reclaim(buffer, bytes);
            }
            buffer.tick();
            let sum: usize = buffer
                .partitions()
                .all()
                .map(|it| it.memory().total())
                .sum();
            assert_eq!(buffer.window.usage().total(), sum);
            assert!(
                sum <= BUDGET + 2 * PER_BATCH as usize * (VALUE.len() + 50),
                "{sum}"
            );
        });
    }

    /// Receives all that there is. Keeps the records of `stuck` partitions, and counts the others'.
    fn receive(&mut self, stuck: i32, counts: &mut [usize]) {
        let waker = Waker::from(self.is_woken.clone());
        while self.is_woken.0.swap(false, Ordering::Relaxed) {
            let polled = self
                .receiver
                .poll_records(&mut Context::from_waker(&waker), 1);
            if let Poll::Ready(attempt) = polled {
                self.is_woken.0.store(true, Ordering::Relaxed);
                let batch = Batch::new(attempt.unwrap().unwrap());
                counts[batch.partition() as usize] += 1;
                match batch.partition() < stuck {
                    true => self.held.push(batch),
                    false => batch.ack(),
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]

    #[test]
    fn partitions_that_are_stuck_keep_no_other_from_moving_and_go_on_when_freed(
        stuck in 1..4i32,
        is_one_at_a_time: bool,
        codec in prop::sample::select(vec![Codec::None, Codec::Lz4]),
        earlier in prop::collection::vec(0..3usize, 0..12),
    ) {
        let mut crowd = Crowd::new(4, if is_one_at_a_time { 1 } else { usize::MAX });
        let mut counts = [0; 4];
        for index in earlier {
            crowd.fetch(index, codec);
            crowd.receive(stuck, &mut counts);
        }
        for stuck in [stuck, 0] {
            let before = counts;
            for index in (0..4).flat_map(|index| [index; 3]) {
                crowd.fetch(index, codec);
                crowd.receive(stuck, &mut counts);
            }
            for index in stuck as usize..4 {
                prop_assert!(counts[index] > before[index], "{index} of {counts:?}");
            }
            crowd.held.drain(..).for_each(Batch::ack);
        }
    }
}

#[test]
fn only_partitions_with_something_to_do_are_active() {
    let mut crowd = Crowd::new(1000, 1);
    let end = LogEnd {
        visible: 0,
        high_watermark: 0,
    };
    let active = |crowd: &Crowd| {
        crowd.shared.with(|state| {
            state.buffer.tick();
            state.buffer.partitions().active_ids(|_| true)
        })
    };
    for &id in &crowd.ids {
        crowd.shared.with(|state| {
            (state.buffer).update(id, |it| {
                it.position
                    .handle_fetched_end(Some(end), Default::default())
            })
        });
    }
    assert_eq!(active(&crowd), []);
    crowd.fetch(7, Codec::None);
    assert_eq!(active(&crowd), [crowd.ids[7]]);
    crowd.receive(0, &mut [0; 1000]);
    assert_eq!(active(&crowd), []);
}
