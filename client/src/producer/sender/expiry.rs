//! When the records of a partition that stores nothing have waited long enough.
//!
//! This decides by times alone. What `diagnosis` believes the cause to be changes only the wording.

use tokio::time::Instant;

use super::router::Router;
use crate::error::Error;
use crate::producer::PartitionKey;
use crate::producer::timeouts::Timeouts;
use crate::producer::window::Head;

/// A partition that has sealed batches.
pub(super) struct Stall {
    /// When it last made progress.
    since: Instant,
    /// Why the metadata gives it no leader, and when its topic last lost partitions.
    no_leader: Option<(Error, Instant)>,
    /// The request that its broker is to answer next, unless the broker has refused the partition.
    head: Option<Head>,
}

pub(super) enum Expiry {
    /// Every batch fails with this error, because the topic or the partition is gone.
    Missing(Error),
    /// The batches that are older than the delivery timeout fail.
    Undelivered,
}

impl Stall {
    pub(super) fn of(
        router: &Router,
        key: PartitionKey,
        since: Instant,
        head: Option<Head>,
    ) -> Self {
        // Metadata from before the stall may describe a topic that has been created again since.
        let is_current = router.refreshed_at(key) >= Some(since);
        let no_leader = router.no_leader(key).filter(|_| is_current);
        Self {
            since,
            no_leader: no_leader.zip(Some(router.topic(key).shrunk_at())),
            head: head.filter(|_| router.partition(key).broker_error().is_none()),
        }
    }

    pub(super) fn expiry(self, timeouts: Timeouts, now: Instant) -> Option<Expiry> {
        if let Some((cause, since)) = self.no_leader
            && (timeouts.for_missing(&cause)).is_some_and(|timeout| now >= since + timeout)
        {
            return Some(Expiry::Missing(cause));
        }
        let deadline = self.since + timeouts.delivery;
        // A connection that outlives the request timeout is moving bytes, or waiting out a throttle.
        let is_in_transit = self.head.is_some_and(|head| {
            head.since < deadline && (now < head.due || now > head.since + timeouts.request)
        });
        (now >= deadline && !is_in_transit).then_some(Expiry::Undelivered)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::error::ErrorKind;

    /// The second in which a stall expires, given the kind of its leader's error and its head's times.
    fn expires_at(no_leader: Option<ErrorKind>, head: Option<(u64, u64)>) -> Option<u64> {
        let (since, seconds) = (Instant::now(), Duration::from_secs);
        let timeouts = Timeouts {
            missing_topic: seconds(10),
            delivery: seconds(120),
            request: seconds(30),
        };
        (0..1000).find(|second| {
            let stall = Stall {
                since,
                no_leader: no_leader.map(|kind| (Error::new(kind, "no leader"), since)),
                head: head.map(|(began, due)| Head {
                    since: since + seconds(began),
                    due: since + seconds(due),
                }),
            };
            stall.expiry(timeouts, since + seconds(*second)).is_some()
        })
    }

    #[test]
    fn a_missing_partition_expires_with_a_missing_topic_and_a_leaderless_one_later() {
        assert_eq!(expires_at(Some(ErrorKind::UnknownTopic), None), Some(10));
        assert_eq!(
            expires_at(Some(ErrorKind::UnknownPartition), None),
            Some(10)
        );
        assert_eq!(expires_at(Some(ErrorKind::Denied), None), Some(0));
        assert_eq!(expires_at(Some(ErrorKind::Broker), None), Some(120));
    }

    #[test]
    fn only_a_request_that_left_in_time_and_is_still_on_its_way_puts_expiry_off() {
        assert_eq!(expires_at(None, Some((110, 111))), Some(120));
        assert_eq!(expires_at(None, Some((110, 130))), Some(130));
        assert_eq!(expires_at(None, Some((120, 500))), Some(120));
        assert_eq!(expires_at(None, Some((10, 20))), None);
    }
}
