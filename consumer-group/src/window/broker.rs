//! The size of the fetches from one broker, and the pause between those that a quota refuses.
//!
//! A reply is small enough to arrive within a few seconds, so that every partition gets its turn
//! at low bandwidth, and to fit the client's quota. Otherwise it is large enough to fill the link.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    AMPLE_FETCH, FIRST_FETCH, LONGEST_QUOTA_PAUSE, LONGEST_REQUEST_THROTTLE, MIB, QUOTA_WINDOW,
    TOP_RATE,
};

/// What has been measured of the link from a broker.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LinkEstimate {
    /// What the link delivers in a few seconds.
    pub(crate) size: usize,
    /// Bytes a second.
    pub(crate) rate: Option<f64>,
    pub(crate) round_trip: Duration,
}

impl LinkEstimate {
    pub(super) fn ample_fetch(self) -> usize {
        AMPLE_FETCH.max((TOP_RATE * self.round_trip.as_secs_f64()) as usize)
    }
}

#[derive(Debug)]
pub(crate) struct FetchSizer {
    /// `fetch.max.bytes`.
    max: usize,
    /// What the broker has been seen to allow. Full replies raise it, and throttling lowers it.
    allowed: usize,
    has_byte_quota: bool,
    /// When the present run of refused fetches with short throttle times began.
    refused_since: Option<Instant>,
    /// How long to wait after the latest of them.
    quota_pause: Duration,
    /// The mean size of the batches in the last reply that had any.
    batch_size: usize,
    /// The time and the size of the last fetch.
    last_fetch: Option<(Instant, usize)>,
}

impl FetchSizer {
    pub(crate) fn new(max: usize) -> Self {
        Self {
            max,
            allowed: FIRST_FETCH,
            has_byte_quota: false,
            refused_since: None,
            quota_pause: Duration::ZERO,
            batch_size: 0,
            last_fetch: None,
        }
    }

    /// The broker that was asked longest ago has the first claim on scarce memory.
    pub(crate) fn last_fetch(&self) -> Option<Instant> {
        self.last_fetch.map(|(at, _)| at)
    }

    /// Since when a quota has refused every fetch, and how long to wait before the next one. `None`
    /// if the last fetch was served, or if its throttle time is enough of a wait.
    pub(crate) fn quota_pause(&self) -> Option<(Instant, Duration)> {
        Some((self.refused_since?, self.quota_pause))
    }

    /// The size of a whole reply, if memory allows.
    pub(super) fn size(&self, link: LinkEstimate) -> usize {
        let for_the_link = link.size.min(link.ample_fetch());
        for_the_link.min(self.allowed).min(self.max).max(1)
    }

    pub(super) fn start_fetch(&mut self, size: usize, now: Instant) -> usize {
        self.last_fetch = Some((now, size));
        size
    }

    /// A reply has brought this many whole batches and bytes, and a throttle time.
    pub(crate) fn handle_reply(&mut self, batches: usize, bytes: usize, throttle: Duration) {
        let asked = self.last_fetch.map_or(self.allowed, |(_, size)| size);
        self.batch_size = bytes.checked_div(batches).unwrap_or(self.batch_size);
        // Before Kafka 2.0 a throttled reply is only late. Smaller ones would be no sooner, and
        // would leave the quota to whoever shares it.
        let is_refused = batches == 0 && !throttle.is_zero();
        let is_short = throttle <= LONGEST_REQUEST_THROTTLE;
        // A reply that is a little too large for the quota gets short throttle times, even after a
        // pause in which the broker has forgotten all earlier fetches.
        let is_too_large = is_refused && (!is_short || self.quota_pause == LONGEST_QUOTA_PAUSE);
        if is_refused && is_short {
            self.lengthen_pause(throttle);
        } else {
            (self.refused_since, self.quota_pause) = (None, Duration::ZERO);
        }
        if is_too_large {
            // The throttle time is the excess divided by the quota. So a reply that is smaller by
            // window / (window + throttle) would just have fitted. Twice the time leaves a margin.
            let excess = 2 * throttle.max(LONGEST_REQUEST_THROTTLE);
            let fits = QUOTA_WINDOW.div_duration_f64(QUOTA_WINDOW + excess);
            self.allowed = ((asked as f64 * fits) as usize).max(1);
            self.has_byte_quota = true;
        } else if batches > 0
            && is_short
            && (bytes + self.batch_size > self.allowed / 4 * 3 || self.is_quota_tight())
        {
            let base = self.allowed.max(bytes);
            let step = if self.has_byte_quota { base / 8 } else { base };
            self.allowed = base.saturating_add(step);
        }
    }

    /// A refused fetch counts against `request_percentage` too, and the throttle time for that quota
    /// is capped. So fetches that only wait for their throttle time can exceed the quota for ever.
    ///
    /// The pause doubles if the throttle time is at that cap, or once refusals have outlasted the
    /// quota's window. Until then they may be due to the bytes of earlier replies, and a longer pause
    /// would leave a part of `consumer_byte_rate` unused.
    fn lengthen_pause(&mut self, throttle: Duration) {
        let sent_at = self.last_fetch();
        self.refused_since = self.refused_since.or(sent_at);
        let has_lasted =
            (sent_at.zip(self.refused_since)).is_some_and(|(at, since)| at > since + QUOTA_WINDOW);
        self.quota_pause = if self.quota_pause == LONGEST_QUOTA_PAUSE {
            // The next fetch is smaller, so it is worth trying sooner.
            2 * throttle
        } else if has_lasted || throttle == LONGEST_REQUEST_THROTTLE {
            (2 * self.quota_pause).clamp(throttle, LONGEST_QUOTA_PAUSE)
        } else {
            throttle
        };
    }

    /// Whether a quota allows so few batches that one which is cut short would waste much of it.
    fn is_quota_tight(&self) -> bool {
        self.has_byte_quota && self.allowed / 8 < self.batch_size
    }

    /// The `max_bytes` of a fetch of `size`. It is 1, which asks for a single batch, if a round trip
    /// for each batch costs less than the batch that the broker cuts short at the end of a reply.
    pub(crate) fn max_bytes(&self, size: usize, link: LinkEstimate) -> usize {
        if self.is_quota_tight() {
            return 1;
        }
        let Some(rate) = link.rate.filter(|_| link.size < link.ample_fetch()) else {
            return size;
        };
        let (batch, total) = (self.batch_size as f64, size as f64);
        let idle = rate * link.round_trip.as_secs_f64();
        match batch / (batch + idle) > (total - batch / 2.0) / (total + idle) {
            true => 1,
            false => size,
        }
    }

    /// The `partition_max_bytes` of a partition whose part of a fetch is `share`.
    ///
    /// A broker cuts a partition's last batch short, so several batches must fit. Before Fetch v3
    /// there is no total, so the shares must add up, and a larger message never arrives.
    pub(crate) fn partition_max_bytes(share: usize, batch_size: usize, has_total: bool) -> usize {
        match has_total {
            true => (share.max(batch_size.saturating_mul(4)))
                .clamp(MIB, 1 << 30)
                .next_power_of_two(),
            false => share.max(batch_size).max(1024),
        }
    }
}
