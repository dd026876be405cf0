//! A member's dealings with its group, around the `membership` protocols and `commit`.

mod arrival;
pub(crate) mod assignor;
pub(crate) mod commit;
mod coordinator;
mod driver;
mod ending;
mod findings;
mod handover;
mod intent;
pub(crate) mod membership;
mod progress;
mod requests;
mod subscription;

use std::sync::Arc;

use steady_kafka_client::internal::{Cluster, Interest, View};
use steady_kafka_client::{Error, Result};
use tokio::time::Instant;

pub(crate) use self::arrival::Arrival;
pub(crate) use self::coordinator::Coordinator;
use self::ending::Ending;
use self::handover::Handover;
use self::progress::Progress;
use self::requests::OffsetsReply;
pub(crate) use self::subscription::Subscription;
use crate::Start;
use crate::group::commit::Committer;
use crate::group::membership::{Failure, Intent, Membership, Profile, Reply};
use crate::position::OffsetStore;
use crate::support::Pending;

/// What a consumer chose about its group, beyond its settings.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) start: Start,
    pub(crate) store: OffsetStore,
    pub(crate) stop_at_end: bool,
}

pub(crate) struct Group {
    name: Arc<str>,
    cluster: Cluster,
    terms: Terms,
    view: Arc<View>,
    subscription: Subscription,
    /// The other members' topics, which a leader watches.
    watched: Vec<Interest>,
    coordinator: Coordinator,
    membership: Membership,
    handover: Handover,
    arrival: Arrival,
    committer: Committer,
    renewed_at: Instant,
    progress: Progress,
    ending: Option<Ending>,
    intent: Intent,
    shutdown_began: Option<Instant>,
    shutdown_by: Option<Instant>,
    quick: Pending<Result<Reply, Failure>>,
    /// Since when a quick request has been waiting for its reply.
    asked_at: Option<Instant>,
    slow: Pending<Result<Reply, Failure>>,
    /// Reads and commits take turns, so a read never misses this member's own last commit.
    offsets: Pending<Result<OffsetsReply, Failure>>,
    fatal: Option<Error>,
}

impl Group {
    pub(crate) fn new(
        cluster: Cluster,
        profile: Profile,
        terms: Terms,
        subscription: Subscription,
        coordinator: Coordinator,
        arrival: Arrival,
    ) -> Self {
        let (name, settings, now) = (profile.group.clone(), &profile.settings, Instant::now());
        let ending = || Ending::new(name.clone(), cluster.clone(), settings.isolation);
        Self {
            terms,
            view: cluster.view(),
            subscription,
            watched: Vec::new(),
            coordinator,
            handover: Handover::default(),
            arrival,
            committer: Committer::new(name.clone(), settings.commit_interval, profile.seed, now),
            renewed_at: now,
            progress: Progress::new(settings.max_poll_interval, now),
            ending: terms.stop_at_end.then(ending),
            membership: Membership::new(profile, now),
            intent: Intent::Stay,
            shutdown_began: None,
            shutdown_by: None,
            quick: Pending::default(),
            asked_at: None,
            slow: Pending::default(),
            offsets: Pending::default(),
            fatal: None,
            name,
            cluster,
        }
    }

    /// Whether the member commits offsets itself.
    pub(crate) fn commits(&self) -> bool {
        self.terms.store == OffsetStore::Group
    }
}
