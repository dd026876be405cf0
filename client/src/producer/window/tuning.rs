//! The constants of the send window, the memory budget and the backlog. Those by which a link is
//! measured, and requests are sized to it, are in `net::link`, which consumers use too.

use std::time::Duration;

/// Memory is given to any partition while at most this many times what stays free is taken.
pub(crate) const HELD_PER_FREE_BYTE: usize = 8;
/// A batch or a request of this size costs only a little more for each byte than the largest.
pub(crate) const LARGE_BATCH: usize = 96 << 10;
/// The largest request that Azure Event Hubs takes, and the largest that has several batches. A larger
/// one would save nothing, and a link that slows must still carry the requests that are in flight.
pub(crate) const REQUEST_MAX: usize = 1_046_528;
/// A larger request fails when a broker has closed this many connections in a row on it.
pub(crate) const HANG_UPS_BEFORE_REFUSAL: u32 = 3;
/// A broker takes a connection's requests one at a time, so more requests of small batches would only
/// queue there when their batches could have grown here.
pub(crate) const SMALL_REQUESTS_IN_FLIGHT: usize = 8;
/// For the same reason, no request joins this many bytes on their way to a broker that answers
/// within [`SHORT_LINGER`]. They keep 400 MB a second flowing.
pub(crate) const NEARBY_BYTES_IN_FLIGHT: usize = 2 << 20;

/// With a linger and a round trip of at most this, a large batch leaves at once, while it is still
/// in the processor's cache. A longer linger asks for full batches, and a longer round trip needs
/// them, since only five of a partition can be in flight.
pub(crate) const SHORT_LINGER: Duration = Duration::from_millis(5);
/// Tokio's timers fire up to this late, and the linger is meant as the longest wait.
pub(crate) const TIMER_SLACK: Duration = Duration::from_millis(1);
/// `enqueue` lets other tasks run after about this many bytes, which is 100 to 200 µs of work. It
/// also pauses if twice as many wait behind full sockets.
pub(crate) const BYTES_BETWEEN_YIELDS: usize = 256 << 10;
/// The longest that `enqueue` pauses for the sockets to catch up.
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// When an acknowledgement is this late, the broker is asked on another connection whether it is
/// alive. It has twice as long to answer, and is asked again after twice as long.
pub(crate) const LATE: Duration = Duration::from_secs(1);
