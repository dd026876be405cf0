//! Electing a leader by request.

use super::Cluster;
use crate::wire::{Call, key};

const UNCLEAN: i8 = 1;
const TIMEOUT_MS: i32 = 10_000;

impl Cluster {
    /// Has a live replica that is not in the ISR lead a partition that has no leader, whatever
    /// `unclean.leader.election.enable` says. Returns the new leader. Needs 2.4.
    pub async fn elect_unclean_leader(&self, topic: &str, partition: i32) -> i32 {
        let elect = || async {
            // Any broker may be the controller, and the metadata shows the result.
            for port in self.live_ports() {
                let call = Call::new(key::ELECT_LEADERS, 1).i8(UNCLEAN);
                let call = call.partition(topic, partition).i32(TIMEOUT_MS);
                call.send(port).await;
            }
            self.leaders(topic).await[partition as usize]
        };
        self.until(&format!("an unclean leader of {topic}"), elect)
            .await
    }
}
