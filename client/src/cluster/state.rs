//! Which topics are in use, when to ask about them, and what to believe of the answer.
//!
//! A view never goes back to an older leader epoch, and demands for a refresh never make more
//! than a few requests a second, however many callers make them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::{LeaderEpoch, TopicId};
use tokio::time::Instant;

use super::{Topic, View};
use crate::backoff::Backoff;
use crate::error::Result;

const GAP_MIN: Duration = Duration::from_millis(50);
const GAP_MAX: Duration = Duration::from_secs(1);
/// After this long without a refresh, the next trouble starts from the shortest gap again.
const CALM: Duration = Duration::from_secs(5);
/// After this many refreshes in a row, the broker that answers them may be the one that is wrong.
const STREAK: u32 = 4;

/// One request for metadata.
#[derive(Clone, Debug)]
pub(super) struct Query {
    number: u64,
    began: Instant,
    pub(super) topics: Vec<Arc<str>>,
    pub(super) all_topics: bool,
    /// Whether it names only the topics that are new, and leaves the rest of the view as it is.
    is_partial: bool,
    pub(super) try_another_broker: bool,
}

#[derive(Debug)]
pub(super) struct State {
    max_age: Duration,
    /// How many users each topic has. `None` stands for every topic.
    interest: BTreeMap<Option<Arc<str>>, usize>,
    demanded: bool,
    /// The interests that no query has covered yet.
    new: BTreeSet<Option<Arc<str>>>,
    saw_stale_answer: bool,
    started: u64,
    finished_at: Instant,
    /// When the last query that was not partial finished.
    renewed_at: Instant,
    not_before: Instant,
    gaps: Backoff,
}

impl State {
    pub(super) fn new(max_age: Duration, seed: u64, now: Instant) -> Self {
        Self {
            max_age,
            interest: BTreeMap::new(),
            demanded: true,
            new: BTreeSet::new(),
            saw_stale_answer: false,
            started: 0,
            finished_at: now,
            renewed_at: now,
            not_before: now,
            gaps: Backoff::new(GAP_MIN, GAP_MAX, seed),
        }
    }

    pub(super) fn add_interest(&mut self, topic: Option<Arc<str>>) {
        let users = self.interest.entry(topic.clone()).or_default();
        *users += 1;
        if *users == 1 {
            self.new.insert(topic);
        }
    }

    pub(super) fn drop_interest(&mut self, topic: &Option<Arc<str>>) {
        match self.interest.get_mut(topic) {
            Some(users) if *users > 1 => *users -= 1,
            _ => drop(self.interest.remove(topic)),
        }
    }

    /// Asks for a refresh, and returns the number of the first one that will begin after now.
    pub(super) fn demand(&mut self) -> u64 {
        self.demanded = true;
        self.started + 1
    }

    pub(super) fn due(&self) -> Instant {
        match (!self.new.is_empty(), self.demanded) {
            (true, _) => self.finished_at,
            (_, true) => self.not_before,
            _ => self.not_before.max(self.renewed_at + self.max_age),
        }
    }

    pub(super) fn poll_query(&mut self, now: Instant) -> Option<Query> {
        if now < self.due() {
            return None;
        }
        if now >= self.finished_at + CALM {
            self.gaps.reset();
        }
        // Otherwise a producer that meets its topics one by one would ask about all at each.
        let all_topics = self.interest.contains_key(&None);
        let is_partial = !self.demanded && !all_topics && now < self.renewed_at + self.max_age;
        let new = std::mem::take(&mut self.new);
        let topics = match is_partial {
            true => new.into_iter().flatten().collect(),
            false => self.interest.keys().flatten().cloned().collect(),
        };
        self.demanded = false;
        self.started += 1;
        Some(Query {
            number: self.started,
            began: now,
            topics,
            all_topics,
            is_partial,
            try_another_broker: std::mem::take(&mut self.saw_stale_answer)
                || self.gaps.failures() % STREAK == STREAK - 1,
        })
    }

    /// The view that follows `old`, given the answer to `query`.
    pub(super) fn handle_answer(
        &mut self,
        query: &Query,
        answer: Result<View>,
        old: &View,
        now: Instant,
    ) -> View {
        // Listing every topic of a large or distant cluster is costly, so a refresh that took
        // long is followed by as long a rest.
        let rest = (now - query.began).min(CALM / 2);
        self.not_before = now + self.gaps.next_delay().max(rest);
        self.finished_at = now;
        let mut view = match answer {
            Ok(view) => view,
            Err(error) => {
                self.demanded = true;
                return View {
                    failure: Some(error),
                    refresh: query.number,
                    ..old.clone()
                };
            }
        };
        view.refresh = query.number;
        if view.brokers.is_empty() {
            view.brokers = old.brokers.clone();
        }
        view.topics
            .retain(|name, _| query.all_topics || query.topics.binary_search(name).is_ok());
        for (name, topic) in &mut view.topics {
            if let Some(known) = old.topics.get(name) {
                self.saw_stale_answer |= keep_newer_leaders(topic, known);
            }
        }
        if query.is_partial {
            let new = std::mem::replace(&mut view.topics, old.topics.clone());
            view.topics.extend(new);
        } else {
            self.renewed_at = now;
        }
        view
    }
}

/// Whether `topic` came from a broker that lags behind what is `known`.
///
/// Without topic ids a lower epoch may as well be a topic made anew, so then it is believed.
fn keep_newer_leaders(topic: &mut Arc<Topic>, known: &Topic) -> bool {
    if topic.id == TopicId::NONE || topic.id != known.id {
        return false;
    }
    let (partitions, mut stale) = (&mut Arc::make_mut(topic).partitions, false);
    for (index, newer) in known.partitions.iter().enumerate() {
        match partitions.get_mut(index) {
            Some(p) if p.epoch == LeaderEpoch::NONE || p.epoch >= newer.epoch => continue,
            Some(p) => *p = newer.clone(),
            None => partitions.push(newer.clone()),
        }
        stale = true;
    }
    stale
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use steady_kafka_protocol::{BrokerId, ErrorCode};

    use super::*;
    use crate::cluster::Partition;

    const MAX_AGE: Duration = Duration::from_secs(60);

    fn answer(id: u8, epoch: i32) -> View {
        let partition = Partition {
            leader: Some(BrokerId(epoch)),
            epoch: LeaderEpoch(epoch),
            replicas: Vec::new(),
            in_sync: Vec::new(),
        };
        let topic = Topic {
            name: "t".into(),
            id: TopicId([id; 16]),
            internal: false,
            error: ErrorCode::NONE,
            partitions: vec![partition],
        };
        View {
            topics: [("t".into(), Arc::new(topic))].into(),
            ..View::default()
        }
    }

    /// The leader that is believed after each of `answers`.
    fn believed(answers: impl IntoIterator<Item = View>) -> Vec<i32> {
        let (mut now, mut view) = (Instant::now(), View::default());
        let mut state = State::new(MAX_AGE, 1, now);
        state.add_interest(Some("t".into()));
        let believe = |answer| {
            now += MAX_AGE;
            let query = state.poll_query(now).unwrap();
            view = state.handle_answer(&query, Ok(answer), &view, now);
            view.topics["t"].partitions[0].leader.unwrap().0
        };
        answers.into_iter().map(believe).collect()
    }

    #[test]
    fn a_topic_made_anew_starts_its_epochs_again() {
        assert_eq!(believed([answer(1, 7), answer(2, 0)]), [7, 0]);
    }

    #[test]
    fn a_new_topic_is_asked_about_alone_and_the_others_still_age() {
        let (start, mut view) = (Instant::now(), View::default());
        let mut state = State::new(MAX_AGE, 1, start);
        let mut ask = |name: &str, answer, now| {
            state.add_interest(Some(name.into()));
            let query = state.poll_query(now).unwrap();
            view = state.handle_answer(&query, Ok(answer), &view, now);
            (query.topics.join(" "), view.topics.len(), state.due())
        };
        let due = start + MAX_AGE;
        assert_eq!(ask("t", answer(1, 0), start), ("t".into(), 1, due));
        assert_eq!(
            ask("u", View::default(), start + MAX_AGE / 2),
            ("u".into(), 1, due)
        );
        assert_eq!(ask("v", answer(1, 0), due).0, "t u v");
    }

    #[test]
    fn ceaseless_demands_make_few_requests() {
        let start = Instant::now();
        let (mut state, mut requests) = (State::new(MAX_AGE, 1, start), 0);
        for now in (0..10_000).map(|ms| start + Duration::from_millis(ms)) {
            state.demand();
            if let Some(query) = state.poll_query(now) {
                state.handle_answer(&query, Ok(View::default()), &View::default(), now);
                requests += 1;
            }
        }
        assert!((10..20).contains(&requests), "{requests}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_newest_leader_seen_is_kept(epochs in prop::collection::vec(0..20, 1..20)) {
            let newest = (1..=epochs.len()).map(|n| *epochs[..n].iter().max().unwrap());
            let answers = epochs.iter().map(|&epoch| answer(1, epoch));
            prop_assert_eq!(believed(answers), newest.collect::<Vec<_>>());
        }
    }
}
