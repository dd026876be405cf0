//! What the driver tells the sender, and what the sender asks of the driver.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::BrokerId;
use steady_kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use tokio::time::Instant;

use crate::cluster::View;
use crate::error::{Error, Result};
use crate::net::{Broker, Uplink};
use crate::producer::PartitionKey;
use crate::producer::batch::Buffered;
use crate::producer::guarantees::ProduceFeatures;
use crate::producer::partition::Settled;
use crate::producer::request::{Reply, Request};
use crate::producer::transaction::TxnStatus;
use crate::producer::window::Quota;

pub(crate) enum Event {
    Metadata(Arc<View>),
    /// What the accumulator had for a partition of the topic with this name.
    Buffered(PartitionKey, Arc<str>, Buffered),
    /// The same in answer to [`Action::Stop`]. These batches are behind a failure, and fail too.
    Stopped(PartitionKey, Buffered),
    /// The batches that were open at this time are not to linger.
    Flush(Instant),
    /// A caller found no memory for this partition.
    OutOfMemory(PartitionKey),
    /// The producer takes no more records, so nothing is to linger.
    Close,
    Connected(Broker, Result<ProduceFeatures>, Uplink),
    Disconnected(BrokerId),
    ProducerId(BrokerId, Result<InitProducerIdResponse>),
    /// Requests come back in the order in which they were given out.
    Encoded(Request),
    /// The end of the oldest request that was sent to this broker.
    Response(BrokerId, Reply, Uplink),
    /// Whether the broker answered an [`Action::CheckLiveness`].
    Liveness(BrokerId, bool),
    /// Must be read after any batches that follow it were collected.
    Transaction(TxnStatus),
    /// The transaction allows writes to this partition.
    Admitted(PartitionKey),
    /// Comes a few times a second while the sender is busy, with the current throttles.
    Tick(BTreeMap<BrokerId, Quota>),
    /// This process did not run for this long.
    Paused(Duration),
    /// The producer ends, and every record that is left fails with this error.
    End(Error),
}

pub(crate) enum Action {
    Connect(Broker),
    /// Lets go of the connection to a broker that has left the cluster.
    Disconnect(BrokerId),
    InitProducerId(BrokerId, InitProducerIdRequest),
    /// Closes the partition's open batch, and answers at once with [`Event::Buffered`].
    Seal(PartitionKey),
    /// The same, and the partition refuses further records with this error.
    Stop(PartitionKey, Error),
    AddToTransaction(PartitionKey, Arc<str>),
    Encode(Request),
    Send(Request),
    Settle(Vec<Settled>),
    RefreshTopic(Arc<str>),
    /// Asks the broker anything on another connection.
    CheckLiveness(Broker),
    /// Tells the link that a request of this size was lost after this time on its way.
    ReportLoss(BrokerId, usize, Duration),
    Publish(Downgrades),
}

/// What the producer has found that it must do without.
#[derive(Default)]
pub(crate) struct Downgrades {
    /// Whether the cluster refuses to give out a producer id.
    pub(crate) lacks_producer_id: bool,
    /// Topics whose log is in format 0 or 1, though their brokers know format 2.
    pub(crate) old_format: BTreeSet<Arc<str>>,
}
