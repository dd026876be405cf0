//! A bounded cache whose misses share their work.
//!
//! One task loads each missing key, so cancelling a caller harms no other. An answer that is not a
//! value stands for a second, so callers that retry at once cause no more requests.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use quick_cache::Equivalent;
use steady_kafka_client::internal::{inherit_gate, lock};
use steady_kafka_client::{Result, codec};
use tokio::sync::oneshot;

/// How long an error, or the answer that there is no such thing, is given to every caller.
const HOLD: Duration = Duration::from_secs(1);
/// The most keys that are being loaded or held.
const MAX_LOADS: usize = 1024;

type Answer<V> = Result<Option<V>>;
type Loads<K, V> = Mutex<BTreeMap<K, Shared<oneshot::Receiver<Answer<V>>>>>;

pub(crate) struct Cache<K, V>(Arc<State<K, V>>);

struct State<K, V> {
    values: quick_cache::sync::Cache<K, V>,
    loads: Loads<K, V>,
}

impl<K, V> Cache<K, V>
where
    K: Clone + Ord + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(State {
            values: quick_cache::sync::Cache::new(capacity),
            loads: Mutex::default(),
        }))
    }

    pub fn get(&self, key: &(impl Hash + Equivalent<K>)) -> Option<V> {
        self.0.values.get(key)
    }

    /// The value of `key`. `load` is run unless there is one, or another caller's is under way.
    pub async fn get_or_load(&self, key: K, load: BoxFuture<'static, Answer<V>>) -> Answer<V> {
        let (answer, sender) = {
            let mut loads = lock(&self.0.loads);
            // Under the lock, since a load stores its value before it removes itself.
            if let Some(value) = self.get(&key) {
                return Ok(Some(value));
            }
            match loads.get(&key) {
                Some(answer) => (answer.clone(), None),
                None if loads.len() >= MAX_LOADS => {
                    return Err(codec::unavailable(format_args!(
                        "{MAX_LOADS} other questions are waiting for the schema registry"
                    )));
                }
                None => {
                    let (sender, receiver) = oneshot::channel();
                    let answer = loads.entry(key.clone()).or_insert(receiver.shared());
                    (answer.clone(), Some(sender))
                }
            }
        };
        if let Some(sender) = sender {
            let state = self.0.clone();
            tokio::spawn(inherit_gate(Loading { state, key }.run(load, sender)));
        }
        let lost = |_| {
            Err(codec::unavailable(
                "the task that asked the schema registry has ended",
            ))
        };
        answer.await.unwrap_or_else(lost)
    }
}

/// Removes a load from the list however its task ends.
struct Loading<K: Ord, V> {
    state: Arc<State<K, V>>,
    key: K,
}

impl<K: Clone + Ord + Hash, V: Clone> Loading<K, V> {
    async fn run(self, load: BoxFuture<'static, Answer<V>>, sender: oneshot::Sender<Answer<V>>) {
        let answer = load.await;
        if let Ok(Some(value)) = &answer {
            self.state.values.insert(self.key.clone(), value.clone());
        }
        let is_value = matches!(answer, Ok(Some(_)));
        let _ = sender.send(answer);
        if !is_value {
            tokio::time::sleep(HOLD).await;
        }
    }
}

impl<K: Ord, V> Drop for Loading<K, V> {
    fn drop(&mut self) {
        lock(&self.state.loads).remove(&self.key);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use futures::future::join_all;
    use tokio::time::{sleep, timeout};

    use super::*;

    /// Loads take a second, and only even keys have values.
    struct Counted(Cache<u32, u32>, Arc<AtomicU32>);

    impl Counted {
        fn new(capacity: usize) -> Self {
            Self(Cache::new(capacity), Arc::default())
        }

        async fn get(&self, key: u32) -> Answer<u32> {
            let loads = self.1.clone();
            let load = async move {
                loads.fetch_add(1, Ordering::Relaxed);
                sleep(Duration::from_secs(1)).await;
                Ok(key.is_multiple_of(2).then_some(key))
            };
            self.0.get_or_load(key, load.boxed()).await
        }

        fn loads(&self) -> u32 {
            self.1.load(Ordering::Relaxed)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_a_load_that_outlives_the_one_who_began_it() {
        let cache = Counted::new(10);
        assert!(timeout(HOLD / 2, cache.get(2)).await.is_err());
        let answers = join_all((0..50).map(|_| cache.get(2))).await;
        assert!(answers.iter().all(|answer| matches!(answer, Ok(Some(2)))));
        assert_eq!(cache.loads(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_missing_value_is_asked_for_again_only_after_a_while() {
        let cache = Counted::new(10);
        for _ in 0..50 {
            assert_eq!(cache.get(1).await.unwrap(), None);
        }
        assert_eq!(cache.loads(), 1);
        sleep(HOLD * 2).await;
        cache.get(1).await.unwrap();
        assert_eq!(cache.loads(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn values_and_loads_are_bounded() {
        let cache = Counted::new(10);
        let answers = join_all((0..2000).map(|key| cache.get(key * 2))).await;
        let refused = answers.iter().filter_map(|answer| answer.as_ref().err());
        assert_eq!(
            refused.filter(|e| e.is_retriable()).count(),
            2000 - MAX_LOADS
        );
        assert!((1..=10).contains(&cache.0.0.values.len()));
        assert!(lock(&cache.0.0.loads).is_empty());
    }
}
