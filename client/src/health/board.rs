//! The current problems of one producer or consumer, and the log of their starts and ends.
//!
//! Its owner lists what is wrong now and the board works out what changed, so no code path can
//! forget to clear a problem, and health, logs and metrics have one source.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::{Meter, Problem, ProblemKind};
use crate::error::Error;

/// Problems of one kind that may be logged in a [`LOG_WINDOW`]. The rest are only counted.
const LOG_BURST: u32 = 8;
const LOG_WINDOW: Duration = Duration::from_secs(60);

/// Something that is wrong right now.
#[derive(Clone, Debug)]
pub struct Finding {
    /// Its class.
    pub kind: ProblemKind,
    /// Its message and place.
    pub cause: Error,
    /// When it began.
    pub since: Instant,
}

/// A kind and a place: a topic and partition, or else a broker.
type FindingKey = (ProblemKind, Option<String>, Option<i32>);

impl Finding {
    fn key(&self) -> FindingKey {
        let topic = self.cause.topic().map(str::to_owned);
        let index = if topic.is_some() {
            self.cause.partition()
        } else {
            self.cause.broker()
        };
        (self.kind, topic, index)
    }

    /// Its public form, with its age at `now`.
    pub fn problem(&self, now: Instant) -> Problem {
        let age = now.saturating_duration_since(self.since);
        Problem {
            kind: self.kind,
            cause: self.cause.clone(),
            age,
        }
    }
}

#[derive(Debug)]
struct ListedFinding {
    finding: Finding,
    logged: bool,
}

#[derive(Debug)]
struct LogWindow {
    opened: Instant,
    events: u32,
}

/// The current problems of one owner, at most one for each kind and place.
#[derive(Debug)]
pub struct ProblemBoard {
    owner: String,
    entries: BTreeMap<FindingKey, ListedFinding>,
    windows: BTreeMap<ProblemKind, LogWindow>,
    started: u64,
    meter: Meter,
}

impl ProblemBoard {
    /// `owner` names the producer, reader or group in log events and metrics.
    pub fn new(owner: impl Into<String>) -> Self {
        let owner = owner.into();
        Self {
            meter: Meter::new(vec![("owner", owner.clone())]),
            owner,
            entries: BTreeMap::new(),
            windows: BTreeMap::new(),
            started: 0,
        }
    }

    /// Replaces the list, and logs the problems that started or ended.
    pub fn update(&mut self, findings: impl IntoIterator<Item = Finding>, now: Instant) {
        let mut ended = std::mem::take(&mut self.entries);
        for finding in findings {
            let key = finding.key();
            if self.entries.contains_key(&key) {
                continue;
            }
            let logged = match ended.remove(&key) {
                Some(known) => known.logged,
                None => self.announce(&finding, now),
            };
            self.entries.insert(key, ListedFinding { finding, logged });
        }
        for ListedFinding { finding, .. } in ended.values().filter(|entry| entry.logged) {
            let problem = finding.problem(now);
            tracing::info!(
                target: "steady_kafka::health",
                event = "problem_ended",
                owner = self.owner,
                kind = problem.kind.as_str(),
                broker = problem.cause.broker(),
                topic = problem.cause.topic(),
                partition = problem.cause.partition(),
                age_ms = problem.age.as_millis() as u64,
                "over after {} s: {}",
                problem.age.as_secs(),
                problem.kind.as_str(),
            );
        }
        self.meter.publish(|readings| {
            readings.counter("steady_kafka_problems_started_total", self.started);
            for (kind, ..) in self.entries.keys() {
                let labels = vec![("kind", kind.as_str().into())];
                readings.gauge("steady_kafka_problems", labels, 1);
            }
        });
    }

    /// Logs a new problem, unless its kind has used up its share of the log.
    fn announce(&mut self, finding: &Finding, now: Instant) -> bool {
        self.started += 1;
        let fresh = || LogWindow {
            opened: now,
            events: 0,
        };
        let window = self.windows.entry(finding.kind).or_insert_with(fresh);
        if now >= window.opened + LOG_WINDOW {
            *window = fresh();
        }
        window.events = window.events.saturating_add(1);
        let problem = finding.problem(now);
        if window.events <= LOG_BURST {
            // Advice to call a method is for the program, which may have other words for its users.
            let message = match problem.cause.remedy() {
                Some(_) => problem.cause.without_advice().into(),
                None => problem.cause.to_string(),
            };
            tracing::warn!(
                target: "steady_kafka::health",
                event = "problem_started",
                owner = self.owner,
                kind = problem.kind.as_str(),
                broker = problem.cause.broker(),
                topic = problem.cause.topic(),
                partition = problem.cause.partition(),
                age_ms = problem.age.as_millis() as u64,
                restart_may_help = problem.restart_may_help(),
                "{message}",
            );
        } else if window.events == LOG_BURST + 1 {
            tracing::warn!(
                target: "steady_kafka::health",
                event = "problems_suppressed",
                owner = self.owner,
                kind = problem.kind.as_str(),
                "more problems of this kind follow; health lists them all",
            );
        }
        window.events <= LOG_BURST
    }

    /// The current problems, those most likely to cause the others first.
    pub fn problems(&self, now: Instant) -> Vec<Problem> {
        self.entries
            .values()
            .map(|entry| entry.finding.problem(now))
            .collect()
    }

    /// How many problems have started so far.
    pub fn started(&self) -> u64 {
        self.started
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{Annotate, ErrorKind};

    fn leaderless(partition: i32, since: Instant) -> Finding {
        let cause = Error::new(ErrorKind::Broker, "no leader").with_partition("t", partition);
        Finding {
            kind: ProblemKind::NoLeader,
            cause,
            since,
        }
    }

    #[test]
    fn a_lasting_problem_starts_once_ages_and_ends() {
        let (mut board, start) = (ProblemBoard::new("test"), Instant::now());
        let later = start + Duration::from_secs(7);
        board.update([leaderless(0, start)], start);
        board.update([leaderless(0, start), leaderless(0, start)], later);
        assert_eq!(board.started(), 1);
        assert_eq!(board.problems(later)[0].age(), Duration::from_secs(7));
        board.update([], later);
        assert!(board.problems(later).is_empty());
    }

    #[test]
    fn a_thousand_problems_are_all_listed_and_few_are_logged() {
        let (mut board, now) = (ProblemBoard::new("test"), Instant::now());
        board.update((0..1000).map(|p| leaderless(p, now)), now);
        assert_eq!(board.problems(now).len(), 1000);
        let logged = board.entries.values().filter(|entry| entry.logged).count();
        assert_eq!(logged, LOG_BURST as usize);
    }
}
