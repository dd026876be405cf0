//! The cheapest round trip that shows that a broker serves requests.

use steady_kafka_protocol::messages::{ListOffsetsRequest, MetadataRequest};

use super::driver::describe;
use crate::error::Result;
use crate::net::Connection;

/// Asks about no topic at all, which takes no right and creates nothing.
pub(super) async fn round_trip(connection: Connection) -> Result<()> {
    // Kafka 0.9 answers an empty Metadata request with every topic, and must not be sent ApiVersions.
    if connection.highest_version::<MetadataRequest>()? == 0 {
        let request = ListOffsetsRequest {
            replica_id: steady_kafka_protocol::BrokerId::NONE,
            ..Default::default()
        };
        return connection.call(&request).await.map(drop);
    }
    describe(connection, &[], false, false).await.map(drop)
}
