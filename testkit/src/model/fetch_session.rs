//! A broker's fetch sessions (KIP-227): what each reader wants, and what it has been told.

use std::collections::BTreeMap;

use steady_kafka_protocol::messages::{FetchRequest, fetch};
use steady_kafka_protocol::{ErrorCode, TopicId};

/// Kafka's default for `max.incremental.fetch.session.cache.slots`.
const MAX_SESSIONS: usize = 1000;

/// A partition that a reader wants.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub(crate) topic: String,
    pub(crate) topic_id: TopicId,
    pub(crate) ask: fetch::RequestPartition,
    /// The log's start, stable end and end, as the reader last heard them.
    pub(crate) told: Option<[i64; 3]>,
}

impl Wanted {
    fn is(&self, topic: &str, topic_id: TopicId, partition: i32) -> bool {
        self.ask.partition == partition && self.topic_id == topic_id && self.topic == topic
    }
}

/// What one Fetch request amounts to.
pub(crate) struct Round {
    /// 0 without a session.
    pub(crate) session_id: i32,
    next_epoch: i32,
    pub(crate) wanted: Vec<Wanted>,
}

#[derive(Default)]
pub(crate) struct Sessions(BTreeMap<i32, (i32, Vec<Wanted>)>);

impl Sessions {
    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    /// Opens, continues or closes the request's session. A new one gets `fresh_id`.
    pub(crate) fn begin(
        &mut self,
        request: &FetchRequest,
        fresh_id: i32,
    ) -> Result<Round, ErrorCode> {
        let mut round = Round {
            session_id: 0,
            next_epoch: 1,
            wanted: Vec::new(),
        };
        if request.session_epoch > 0 {
            let (epoch, wanted) = self
                .0
                .get(&request.session_id)
                .ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
            if *epoch != request.session_epoch {
                return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
            }
            let next_epoch = epoch.checked_add(1).unwrap_or(1);
            round = Round {
                session_id: request.session_id,
                next_epoch,
                wanted: wanted.clone(),
            };
        } else {
            self.0.remove(&request.session_id);
            if request.session_epoch == 0 {
                round.session_id = fresh_id;
            }
        }
        round.update(request);
        if round.session_id != 0 {
            self.0
                .insert(round.session_id, (round.next_epoch, round.wanted.clone()));
        }
        if self.0.len() > MAX_SESSIONS {
            self.0.pop_first();
        }
        Ok(round)
    }

    /// For a reply that a quota has emptied, and gives its session id. A broker opens a session only
    /// when it tells the reader about the partitions, but an open one has already moved on.
    pub(crate) fn finish_throttled(&mut self, round: &Round, request: &FetchRequest) -> i32 {
        if request.session_epoch > 0 {
            return round.session_id;
        }
        self.0.remove(&round.session_id);
        0
    }

    /// Stores what the reply told the reader, unless the session has moved on or ended meanwhile.
    pub(crate) fn finish(&mut self, round: &mut Round) {
        if let Some((epoch, wanted)) = self.0.get_mut(&round.session_id)
            && *epoch == round.next_epoch
        {
            *wanted = std::mem::take(&mut round.wanted);
        }
    }
}

impl Round {
    fn update(&mut self, request: &FetchRequest) {
        let incremental = request.session_epoch > 0;
        for topic in &request.topics {
            for ask in topic.partitions.iter().cloned() {
                let same =
                    |wanted: &&mut Wanted| wanted.is(&topic.topic, topic.topic_id, ask.partition);
                match incremental
                    .then(|| self.wanted.iter_mut().find(same))
                    .flatten()
                {
                    Some(known) => known.ask = ask,
                    None => self.wanted.push(Wanted {
                        topic: topic.topic.clone(),
                        topic_id: topic.topic_id,
                        ask,
                        told: None,
                    }),
                }
            }
        }
        for gone in &request.forgotten_topics_data {
            let forgotten = |w: &Wanted| {
                gone.partitions
                    .iter()
                    .any(|&p| w.is(&gone.topic, gone.topic_id, p))
            };
            self.wanted.retain(|wanted| !forgotten(wanted));
        }
    }
}
