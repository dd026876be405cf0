//! One broker's life, and the link that leads to it.

use std::time::Duration;

use steady_kafka_protocol::BrokerId;

use crate::cluster::or_fail;
use crate::model::Broker;
use crate::{Release, TestCluster};

/// A broker of a [`TestCluster`]. A change to its link also applies to what is under way.
#[derive(Clone, Copy, Debug)]
pub struct BrokerControl<'a> {
    cluster: &'a TestCluster,
    id: BrokerId,
}

impl<'a> BrokerControl<'a> {
    pub(crate) fn new(cluster: &'a TestCluster, id: i32) -> Self {
        Self {
            cluster,
            id: BrokerId(id),
        }
    }

    /// Its id.
    pub fn id(&self) -> i32 {
        self.id.0
    }

    /// The `host:port` that it advertises.
    pub fn address(&self) -> String {
        self.look(|broker| format!("{}:{}", broker.host, broker.port))
    }

    /// Closes its connections and refuses new ones. Each partition that it led goes to the next
    /// running replica, or has no leader.
    pub fn stop(&self) {
        self.cluster
            .shared
            .rewire(|model| model.stop_broker(self.id));
    }

    /// Brings it back. It leads only those of its partitions that have no leader.
    pub fn start(&self) {
        self.cluster
            .shared
            .rewire(|model| model.start_broker(self.id));
    }

    /// Stops it if it runs, and starts it as another release.
    pub fn restart_as(&self, release: Release) {
        self.stop();
        self.change(|broker| broker.release = release);
        self.start();
    }

    /// Moves it to a new address. Its connections close, and the old address refuses.
    ///
    /// # Panics
    /// If the cluster listens on loopback and no port is free.
    #[track_caller]
    pub fn change_address(&self) {
        match &self.cluster.loopback {
            Some(loopback) => or_fail(loopback.listen(&self.cluster.shared, self.id, 0)),
            None => self.change(|broker| broker.host.insert_str(0, "new.")),
        }
        self.cut();
    }

    /// Limits each direction of its link to that many bytes a second, shared by all connections.
    /// A rate of 0 counts as 1.
    pub fn set_rate(&self, bytes_per_second: Option<u64>) {
        self.set_rates(bytes_per_second, bytes_per_second);
    }

    /// [`set_rate`](Self::set_rate) for a link whose directions differ.
    pub fn set_rates(&self, to_broker: Option<u64>, from_broker: Option<u64>) {
        self.change(|broker| {
            (broker.link.up.rate, broker.link.down.rate) = (to_broker, from_broker)
        });
    }

    /// Delays each direction, so a round trip grows by twice this.
    pub fn set_delay(&self, one_way: Duration) {
        self.change(|broker| broker.link.delay = one_way);
    }

    /// Makes it answer each Produce request this long after storing it, as behind a slow disk or a
    /// lagging replica. Meanwhile it reads nothing more from that connection. Its link and its other
    /// requests stay fast, and the records can be fetched at once.
    pub fn set_ack_delay(&self, delay: Duration) {
        self.change(|broker| broker.ack_delay = delay);
    }

    /// Makes it close the connection as soon as it reads the length of a larger request, as
    /// `socket.request.max.bytes` does. Azure Event Hubs does so above 1,046,528 bytes.
    pub fn set_request_max_bytes(&self, bytes: Option<usize>) {
        self.change(|broker| broker.request_max = bytes);
    }

    /// Makes it answer as a broker on ZooKeeper does between its start and the controller's first
    /// UpdateMetadata request. Its Metadata responses list no brokers. For every topic, it answers
    /// Metadata, Produce, Fetch and offset commits with `UNKNOWN_TOPIC_OR_PARTITION`.
    pub fn set_metadata_cache_empty(&self, is_empty: bool) {
        self.change(|broker| broker.is_cache_empty = is_empty);
    }

    /// Makes its link accept connections and pass nothing, while the cluster still counts on it.
    pub fn stall(&self) {
        self.change(|broker| broker.link.stalled = true);
    }

    /// Ends a stall. What has queued up is delivered.
    pub fn resume(&self) {
        self.change(|broker| broker.link.stalled = false);
    }

    /// Closes its connections now.
    pub fn cut(&self) {
        self.change(|broker| broker.link.cut());
    }

    /// Closes each connection once it has carried that many bytes from the broker.
    pub fn cut_after(&self, bytes: Option<usize>) {
        self.change(|broker| broker.link.cut_after = bytes);
    }

    /// Makes it forget its fetch sessions, as a full session cache does.
    pub fn evict_fetch_sessions(&self) {
        self.change(|broker| broker.sessions.clear());
    }

    /// The bytes that have crossed its link towards it.
    pub fn bytes_received(&self) -> u64 {
        self.look(|broker| broker.link.up.bytes)
    }

    /// The bytes that have crossed its link from it.
    pub fn bytes_sent(&self) -> u64 {
        self.look(|broker| broker.link.down.bytes)
    }

    /// How many connections to it are open.
    pub fn connections(&self) -> usize {
        self.look(|broker| broker.link.connections)
    }

    fn look<T>(&self, read: impl FnOnce(&Broker) -> T) -> T {
        self.cluster
            .shared
            .look(|model| read(model.broker(self.id)))
    }

    fn change(&self, write: impl FnOnce(&mut Broker)) {
        self.cluster
            .shared
            .rewire(|model| write(model.broker_mut(self.id)));
    }
}
