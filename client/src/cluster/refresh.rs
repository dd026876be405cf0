//! Which topics are in use, when to ask about them, and what to believe of the answer.
//!
//! A view goes back to an older leader epoch only to undo a hint that no broker confirms, and a topic
//! that has not changed keeps its `Arc`. Demands for a refresh never cause more than a few requests a
//! second, however many callers make them, and a demand for one topic asks about no other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::{LeaderEpoch, TopicId};
use tokio::time::Instant;

use super::{LeaderHints, Topic, View};
use crate::backoff::Backoff;
use crate::error::Result;

/// After this long without a refresh, the back-off between refreshes starts over.
const BACKOFF_RESET: Duration = Duration::from_secs(5);
/// After this many refreshes in a row another broker is asked, in case the first is out of date.
const REFRESHES_PER_BROKER: u32 = 4;
/// How long a leader hint outranks metadata with an older epoch. A Produce reply names no topic id, so
/// its hint may be about a deleted topic of the same name, whose epoch the new one never reaches.
const HINT_LIFETIME: Duration = Duration::from_secs(10);

/// One request for metadata.
#[derive(Clone, Debug)]
pub(super) struct Query {
    number: u64,
    began: Instant,
    /// In sorted order.
    pub(super) topics: Vec<Arc<str>>,
    pub(super) all_topics: bool,
    /// Whether the topics that it does not name stay in the view as they are.
    is_partial: bool,
    pub(super) try_another_broker: bool,
}

/// What the next query must cover.
#[derive(Debug, Default)]
struct Demand {
    topics: BTreeSet<Arc<str>>,
    /// Every topic in use.
    is_full: bool,
    /// A topic has just come into use, so the query does not wait for the back-off.
    is_urgent: bool,
}

/// Decides when metadata is refreshed, and merges each answer into the view.
#[derive(Debug)]
pub(super) struct Refresher {
    max_age: Duration,
    /// How many users each topic has. `None` stands for every topic.
    interest: BTreeMap<Option<Arc<str>>, usize>,
    demand: Demand,
    saw_stale_answer: bool,
    /// When each topic last took a leader from a hint, until metadata has caught up with that.
    hinted_at: BTreeMap<Arc<str>, Instant>,
    started: u64,
    finished_at: Instant,
    /// When the last query that was not partial finished.
    renewed_at: Instant,
    not_before: Instant,
    backoff: Backoff,
}

impl Refresher {
    pub(super) fn new(max_age: Duration, seed: u64, now: Instant) -> Self {
        Self {
            max_age,
            interest: BTreeMap::new(),
            demand: Demand {
                is_full: true,
                ..Demand::default()
            },
            saw_stale_answer: false,
            hinted_at: BTreeMap::new(),
            started: 0,
            finished_at: now,
            renewed_at: now,
            not_before: now,
            backoff: Backoff::standard(seed),
        }
    }

    pub(super) fn add_interest(&mut self, topic: Option<Arc<str>>) {
        let users = self.interest.entry(topic.clone()).or_default();
        *users += 1;
        if *users == 1 {
            self.demand.is_urgent = true;
            self.demand.is_full |= topic.is_none();
            self.demand.topics.extend(topic);
        }
    }

    pub(super) fn drop_interest(&mut self, topic: &Option<Arc<str>>) {
        match self.interest.get_mut(topic) {
            Some(users) if *users > 1 => *users -= 1,
            _ => drop(self.interest.remove(topic)),
        }
    }

    /// Asks for a refresh of one topic, or of all in use. Returns the number of the query for it.
    pub(super) fn demand(&mut self, topic: Option<&str>) -> u64 {
        self.demand.is_full |= topic.is_none();
        let new = topic.filter(|name| !self.demand.topics.contains(*name));
        self.demand.topics.extend(new.map(Arc::from));
        self.started + 1
    }

    pub(super) fn due(&self) -> Instant {
        if self.demand.is_urgent {
            self.finished_at
        } else if self.demand.is_full || !self.demand.topics.is_empty() {
            self.not_before
        } else {
            self.not_before.max(self.renewed_at + self.max_age)
        }
    }

    pub(super) fn poll_query(&mut self, now: Instant) -> Option<Query> {
        if now < self.due() {
            return None;
        }
        if now >= self.finished_at + BACKOFF_RESET {
            self.backoff.reset();
        }
        let demand = std::mem::take(&mut self.demand);
        let is_partial = !demand.is_full && now < self.renewed_at + self.max_age;
        let tracks_all = self.interest.contains_key(&None);
        let is_in_use =
            |name: &Arc<str>| tracks_all || self.interest.contains_key(&Some(name.clone()));
        let topics = match is_partial {
            true => demand.topics.into_iter().filter(is_in_use).collect(),
            false => self.interest.keys().flatten().cloned().collect(),
        };
        self.started += 1;
        Some(Query {
            number: self.started,
            began: now,
            topics,
            all_topics: tracks_all && !is_partial,
            is_partial,
            try_another_broker: std::mem::take(&mut self.saw_stale_answer)
                || (self.backoff.failures() + 1).is_multiple_of(REFRESHES_PER_BROKER),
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
        // Listing every topic of a large or distant cluster is costly, so the gap after a refresh
        // is as long as the refresh took, up to a limit that keeps the back-off from starting over.
        let took = (now - query.began).min(BACKOFF_RESET / 2);
        self.not_before = now + self.backoff.next_delay().max(took);
        self.finished_at = now;
        let view = match answer {
            Ok(answer) => self.merge(query, answer, old, now),
            Err(error) => {
                self.demand.is_full |= !query.is_partial || query.topics.is_empty();
                self.demand.topics.extend(query.topics.iter().cloned());
                View {
                    failure: Some(error),
                    ..old.clone()
                }
            }
        };
        View {
            refresh: query.number,
            ..view
        }
    }

    /// The view that follows `old`, if any of the hints is news.
    pub(super) fn handle_hints(
        &mut self,
        hints: &LeaderHints,
        old: &View,
        now: Instant,
    ) -> Option<View> {
        let (view, changed) = hints.apply(old)?;
        (self.hinted_at).extend(changed.into_iter().map(|name| (name, now)));
        Some(view)
    }

    fn merge(&mut self, query: &Query, mut view: View, old: &View, now: Instant) -> View {
        if view.brokers.is_empty() {
            view.brokers = old.brokers.clone();
        }
        let answered = std::mem::take(&mut view.topics);
        if query.is_partial {
            (view.topics, view.asked_at) = (old.topics.clone(), old.asked_at.clone());
        }
        let was_asked = |topic: &&Arc<Topic>| {
            query.all_topics || query.topics.binary_search(&topic.name).is_ok()
        };
        for topic in answered.values().filter(was_asked) {
            let (name, mut topic) = (&topic.name, topic.clone());
            let hinted_at = self.hinted_at.remove(name);
            if let Some(known) = old.topics.get(name) {
                if hinted_at.is_none_or(|at| now < at + HINT_LIFETIME)
                    && keep_newer_leaders(&mut topic, known)
                {
                    self.saw_stale_answer = true;
                    (self.hinted_at).extend(hinted_at.map(|at| (name.clone(), at)));
                }
                if topic == *known {
                    topic = known.clone();
                }
            }
            view.topics.insert(name.clone(), topic);
            view.asked_at.insert_mut(name.clone(), query.began);
        }
        if query.is_partial {
            // When a broker comes or goes, the leaders of the other topics are likely to move too.
            self.demand.is_full |= view.brokers != old.brokers;
        } else {
            self.renewed_at = now;
            (self.hinted_at).retain(|name, _| view.topics.contains_key(name));
        }
        view
    }
}

/// Replaces the partitions of `topic` whose leader epoch is older than the `known` one. Returns
/// whether there were any, which means that the broker that answered is out of date.
///
/// Without topic ids a lower epoch may also mean a recreated topic, so then it is believed.
fn keep_newer_leaders(topic: &mut Arc<Topic>, known: &Topic) -> bool {
    if topic.id == TopicId::NONE || topic.id != known.id {
        return false;
    }
    let mut stale = false;
    for (index, newer) in known.partitions.iter().enumerate() {
        match topic.partitions.get(index) {
            Some(p) if p.epoch == LeaderEpoch::NONE || p.epoch >= newer.epoch => continue,
            Some(_) => Arc::make_mut(topic).partitions[index] = newer.clone(),
            None => Arc::make_mut(topic).partitions.push(newer.clone()),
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
    use crate::cluster::{LeaderHint, Partition};
    use crate::error::{Error, ErrorKind};
    use crate::net::Broker;

    const MAX_AGE: Duration = Duration::from_secs(60);

    fn answer(id: u8, epoch: i32) -> View {
        let partition = Partition {
            leader: Some(BrokerId(epoch)),
            epoch: LeaderEpoch(epoch),
            replicas: [].into(),
            in_sync: [].into(),
        };
        let topic = Topic {
            name: "t".into(),
            id: TopicId([id; 16]),
            internal: false,
            error: ErrorCode::NONE,
            partitions: vec![partition],
        };
        View {
            topics: [("t".into(), Arc::new(topic))].into_iter().collect(),
            ..View::default()
        }
    }

    /// The leader that is believed after each of `answers`.
    fn believed(answers: impl IntoIterator<Item = View>) -> Vec<i32> {
        let (mut now, mut view) = (Instant::now(), View::default());
        let mut state = Refresher::new(MAX_AGE, 1, now);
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
    fn a_recreated_topic_starts_its_epochs_again() {
        assert_eq!(believed([answer(1, 7), answer(2, 0)]), [7, 0]);
    }

    #[test]
    fn a_new_topic_is_asked_about_alone_and_the_others_still_age() {
        let (start, mut view) = (Instant::now(), View::default());
        let mut state = Refresher::new(MAX_AGE, 1, start);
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

    /// A refresher that tracks "t" and "u" and has nothing left to ask, with its view.
    fn settled(now: Instant) -> (Refresher, View) {
        let mut state = Refresher::new(MAX_AGE, 1, now);
        state.add_interest(Some("t".into()));
        state.add_interest(Some("u".into()));
        let mut both = answer(1, 0);
        let u = Topic {
            name: "u".into(),
            ..Topic::clone(&both.topics["t"])
        };
        both.topics.insert("u".into(), Arc::new(u));
        let query = state.poll_query(now).unwrap();
        let view = state.handle_answer(&query, Ok(both), &View::default(), now);
        (state, view)
    }

    /// Demands "t", and gives `answer` to the query that follows.
    fn refresh_t(state: &mut Refresher, answer: Result<View>, old: &View) -> View {
        state.demand(Some("t"));
        let now = state.due();
        let query = state.poll_query(now).unwrap();
        assert_eq!((&*query.topics.join(" "), query.all_topics), ("t", false));
        state.handle_answer(&query, answer, old, now)
    }

    #[test]
    fn a_refresh_dates_only_the_topics_that_it_was_answered_for() {
        let (mut state, old) = settled(Instant::now());
        let failed = refresh_t(&mut state, Err(Error::new(ErrorKind::Network, "cut")), &old);
        assert_eq!(failed.asked_at, old.asked_at);
        let new = refresh_t(&mut state, Ok(answer(1, 1)), &failed);
        assert!(new.asked_at.size() > 1);
        for (name, at) in &new.asked_at {
            assert_eq!(*at > old.asked_at[name], &**name == "t");
        }
    }

    #[test]
    fn a_demand_for_one_topic_asks_about_no_other_even_after_a_failure() {
        let (mut state, old) = settled(Instant::now());
        state.demand(Some("not in use"));
        let failure = Error::new(ErrorKind::Network, "cut");
        let failed = refresh_t(&mut state, Err(failure), &old);
        assert!(failed.changed_since(&old).is_empty());
        let new = refresh_t(&mut state, Ok(answer(1, 1)), &failed);
        assert_eq!(new.changed_since(&old), ["t".into()].into());
        assert!(Arc::ptr_eq(&new.topics["u"], &old.topics["u"]));
    }

    #[test]
    fn an_unchanged_topic_keeps_its_arc() {
        let (mut state, old) = settled(Instant::now());
        let new = refresh_t(&mut state, Ok(answer(1, 0)), &old);
        assert!(Arc::ptr_eq(&new.topics["t"], &old.topics["t"]));
        assert!(new.changed_since(&old).is_empty());
    }

    #[test]
    fn a_change_of_brokers_concerns_every_topic() {
        let (mut state, old) = settled(Instant::now());
        let broker = Broker::advertised(BrokerId(7), "host", 9092, None).unwrap();
        let mut grown = answer(1, 0);
        grown.brokers.insert(broker.id, broker);
        let new = refresh_t(&mut state, Ok(grown), &old);
        assert_eq!(new.changed_since(&old).len(), 2);
        assert!(state.due() < state.finished_at + BACKOFF_RESET);
        assert_eq!(state.poll_query(state.due()).unwrap().topics.len(), 2);
    }

    /// Says that broker `epoch` leads "t" in the epoch of the same number, and where it listens.
    fn hint(id: u8, epoch: i32) -> LeaderHints {
        let leader = LeaderHint {
            topic: "t".into(),
            topic_id: TopicId([id; 16]),
            partition: 0,
            leader: BrokerId(epoch),
            epoch: LeaderEpoch(epoch),
        };
        LeaderHints {
            leaders: vec![leader],
            endpoints: Vec::from_iter(Broker::advertised(BrokerId(epoch), "hinted", 1, None)),
        }
    }

    /// A refresher whose view has only "t", with id 1 and in epoch 3.
    fn in_epoch_3(now: Instant) -> (Refresher, View) {
        let mut state = Refresher::new(MAX_AGE, 1, now);
        state.add_interest(Some("t".into()));
        let query = state.poll_query(now).unwrap();
        let view = state.handle_answer(&query, Ok(answer(1, 3)), &View::default(), now);
        (state, view)
    }

    #[test]
    fn a_hint_counts_only_for_a_newer_epoch_of_the_same_topic_and_a_leader_with_an_address() {
        let now = Instant::now();
        let (mut state, old) = in_epoch_3(now);
        let unreachable = LeaderHints {
            endpoints: Vec::new(),
            ..hint(1, 4)
        };
        for useless in [hint(1, 2), hint(1, 3), hint(2, 4), unreachable] {
            assert!(state.handle_hints(&useless, &old, now).is_none());
        }
        assert!(
            state
                .handle_hints(&hint(1, 4), &answer(1, -1), now)
                .is_none()
        );
        for by_id_or_name in [hint(1, 4), hint(0, 4)] {
            let new = state.handle_hints(&by_id_or_name, &old, now).unwrap();
            let (leader, partition) = new.leader("t", 0).unwrap();
            assert_eq!((leader.id.0, partition.epoch.0), (4, 4));
        }
    }

    #[test]
    fn a_hint_leaves_the_address_of_a_known_broker_alone() {
        let now = Instant::now();
        let (mut state, mut old) = in_epoch_3(now);
        let known = Broker::advertised(BrokerId(4), "proxy", 1, None).unwrap();
        old.brokers.insert(known.id, known.clone());
        let new = state.handle_hints(&hint(1, 4), &old, now).unwrap();
        assert_eq!(new.leader("t", 0).unwrap().0, &known);
    }

    #[test]
    fn a_hint_outranks_older_metadata_for_a_while_and_for_good_once_it_is_confirmed() {
        for (first_answer, in_the_end) in [(3, 3), (7, 7)] {
            let start = Instant::now();
            let (mut state, old) = in_epoch_3(start);
            let hinted = state.handle_hints(&hint(0, 7), &old, start).unwrap();
            let mut view = refresh_t(&mut state, Ok(answer(1, first_answer)), &hinted);
            while state.finished_at < start + HINT_LIFETIME {
                assert_eq!(view.topics["t"].partitions[0].epoch.0, 7);
                view = refresh_t(&mut state, Ok(answer(1, 3)), &view);
            }
            assert_eq!(view.topics["t"].partitions[0].epoch.0, in_the_end);
        }
    }

    #[test]
    fn ceaseless_demands_make_few_requests() {
        let start = Instant::now();
        let (mut state, mut requests) = (Refresher::new(MAX_AGE, 1, start), 0);
        for now in (0..10_000).map(|ms| start + Duration::from_millis(ms)) {
            state.demand(None);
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
        fn a_view_names_exactly_the_topics_that_differ(
            [old, new] in prop::array::uniform2(prop::collection::btree_map("[a-f]", 0..2, 0..6)),
        ) {
            let view = |epochs: &BTreeMap<String, i32>| View {
                topics: (epochs.iter())
                    .map(|(name, &epoch)| (name[..].into(), answer(1, epoch).topics["t"].clone()))
                    .collect(),
                ..View::default()
            };
            let names = old.keys().chain(new.keys());
            let differing = names.filter(|name| old.get(*name) != new.get(*name));
            let expected: BTreeSet<Arc<str>> = differing.map(|name| name[..].into()).collect();
            prop_assert_eq!(view(&new).changed_since(&view(&old)), expected);
        }

        #[test]
        fn the_newest_leader_seen_is_kept(epochs in prop::collection::vec(0..20, 1..20)) {
            let newest = (1..=epochs.len()).map(|n| *epochs[..n].iter().max().unwrap());
            let answers = epochs.iter().map(|&epoch| answer(1, epoch));
            prop_assert_eq!(believed(answers), newest.collect::<Vec<_>>());
        }
    }
}
