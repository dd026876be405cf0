//! A member's fixed settings, and the timeouts that follow from them.

use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::messages::DescribeGroupsRequest;

use super::MemberRequest;
use crate::buffer::MemberIdentity;
use crate::settings::ConsumerSettings;

pub(super) const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(45);
const DEFAULT_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
/// The session timeouts to try after the default is refused. A broker does not say which ones it
/// allows, and Kafka 0.9 allows at most 30 s.
const OTHER_SESSION_SECONDS: [u64; 8] = [30, 20, 15, 10, 6, 60, 120, 300];

#[derive(Clone, Debug)]
pub(in crate::group) struct MemberConfig {
    pub(in crate::group) group: Arc<str>,
    pub(in crate::group) settings: ConsumerSettings,
    pub(in crate::group) rack: Option<String>,
    pub(in crate::group) seed: u64,
}

impl MemberConfig {
    /// The session timeout to ask for after the coordinator has refused `refused` others. A timeout
    /// that the user chose is never replaced.
    pub(super) fn session_timeout(&self, refused: usize) -> Option<Duration> {
        match (self.settings.session_timeout, refused) {
            (chosen, 0) => chosen.or(Some(DEFAULT_SESSION_TIMEOUT)),
            (Some(_), _) => None,
            (None, n) => OTHER_SESSION_SECONDS
                .get(n - 1)
                .map(|&s| Duration::from_secs(s)),
        }
    }

    /// The classic heartbeat interval. At least three heartbeats fit into `timeout`.
    pub(super) fn heartbeat_interval(&self, timeout: Duration) -> Duration {
        let chosen = self.settings.heartbeat_interval;
        chosen
            .unwrap_or(DEFAULT_HEARTBEAT_INTERVAL)
            .min(timeout / 3)
    }

    pub(super) fn identity(&self, member_id: &str, generation: i32) -> MemberIdentity {
        MemberIdentity {
            member_id: member_id.into(),
            instance_id: self.settings.instance_id.clone(),
            generation,
        }
    }

    pub(super) fn describe_group(&self) -> MemberRequest {
        MemberRequest::Describe(DescribeGroupsRequest {
            groups: vec![self.group.to_string()],
            ..Default::default()
        })
    }
}
