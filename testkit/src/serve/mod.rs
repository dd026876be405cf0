//! From a request's frame to a reply's: the checks that all APIs share, then one module for each.
//!
//! To serve another API, implement [`Serve`] for its request, list it in `dispatch`, and give its
//! versions in `release.rs`.

mod alter_configs;
mod answer;
mod api_versions;
mod client_metrics;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod delete_groups;
mod delete_records;
mod describe_configs;
mod describe_groups;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod refusal;
mod share_acknowledge;
mod share_fetch;
mod share_group;
mod share_offsets;
mod sync_group;
mod topics;
mod transactions;
mod txn_offset_commit;

use std::fmt::Display;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use steady_kafka_protocol::frame::{self, RequestHeader};
use steady_kafka_protocol::messages::*;
use steady_kafka_protocol::{ApiKey, BrokerId, Request};

pub(crate) use self::answer::{Answer, Progress, Reply};
use self::refusal::{Refusal, because, code_of, verdict};
use crate::fault::Effect;
use crate::model::Model;
use crate::model::quota::Resource;
use crate::{Api, LoggedRequest, Release};

const ONE_REQUEST: (Resource, usize) = (Resource::Requests, 1);

/// A request that the cluster knows how to answer.
trait Serve: Request {
    /// Whether `serve` itself charges the client's quotas and sets the throttle time.
    const HAS_BYTE_QUOTA: bool = false;

    fn serve(self, model: &mut Model, call: &Call) -> Answer<Self::Response>;
}

/// The circumstances of a request.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) serial: u64,
    pub(crate) broker: BrokerId,
    connection: u64,
    pub(crate) release: Release,
    pub(crate) key: ApiKey,
    pub(crate) version: i16,
    pub(crate) client_id: String,
    /// Of the header and the body.
    size: usize,
}

/// A request whose turn has come.
pub(crate) struct Admitted {
    call: Call,
    correlation_id: i32,
    body: Bytes,
    fault: Option<Effect>,
}

/// Reads a frame's header and logs it. `None` closes the connection.
pub(crate) fn admit(
    model: &mut Model,
    broker: BrokerId,
    connection: u64,
    mut body: Bytes,
) -> Option<Admitted> {
    let size = body.len();
    let malformed = |error: &_| {
        model
            .journal
            .complain(broker, format_args!("a malformed header: {error}"))
    };
    let header = RequestHeader::decode(&mut body)
        .inspect_err(malformed)
        .ok()?;
    let (key, version, client_id) = (
        header.api_key,
        header.api_version,
        header.client_id.unwrap_or_default(),
    );
    let serial = model.journal.record(LoggedRequest {
        at: model.now - model.journal.started,
        broker: broker.0,
        connection,
        client_id: client_id.clone(),
        api: Api(key),
        version,
        size,
    });
    let call = Call {
        serial,
        broker,
        connection,
        release: model.broker(broker).release,
        key,
        version,
        client_id,
        size,
    };
    let fault = model.script.in_transit(&call);
    (fault != Some(Effect::LoseRequest)).then_some(Admitted {
        call,
        correlation_id: header.correlation_id,
        body,
        fault,
    })
}

impl Admitted {
    /// How long to wait before [`serve`](Self::serve).
    pub(crate) fn delay(&self) -> Duration {
        match self.fault {
            Some(Effect::DelayRequest(delay)) => delay,
            _ => Duration::ZERO,
        }
    }

    pub(crate) fn serve(mut self, model: &mut Model) -> Answer<Reply> {
        let Call {
            release,
            key,
            version,
            ..
        } = self.call;
        if release.understands(key, version) && !model.missing_apis.contains(&Api(key)) {
            return self.dispatch(model);
        }
        match (release, key) {
            // 0.9 does not look at this version. That makes v1 without topics a safe first request.
            (Release::V0_9, ApiKey::METADATA) => {
                if version != 1 || self.body[..] != [0; 4] {
                    self.call.complain(model, "it reads that as version 0");
                }
                self.call.version = 0;
                self.dispatch(model)
            }
            (Release::V0_9, ApiKey(17..)) => {
                self.call
                    .complain(model, "its network thread throws and never answers");
                Answer::Nothing(Duration::ZERO)
            }
            (_, ApiKey::API_VERSIONS) => {
                self.call.version = 0;
                Answer::Now(
                    self.reply::<ApiVersionsRequest>(model, &api_versions::refusal(release)),
                )
            }
            _ => {
                self.call.complain(model, "it does not serve that");
                Answer::Close
            }
        }
    }

    fn dispatch(self, model: &mut Model) -> Answer<Reply> {
        macro_rules! among {
            ($($request:ty),* $(,)?) => {
                match self.call.key {
                    $(<$request>::KEY => self.run::<$request>(model, |response| &mut response.throttle_time_ms),)*
                    _ => Answer::Close,
                }
            };
        }
        among![
            AddOffsetsToTxnRequest,
            AddPartitionsToTxnRequest,
            AlterShareGroupOffsetsRequest,
            ApiVersionsRequest,
            ConsumerGroupDescribeRequest,
            ConsumerGroupHeartbeatRequest,
            CreatePartitionsRequest,
            CreateTopicsRequest,
            DeleteGroupsRequest,
            DeleteRecordsRequest,
            DeleteShareGroupOffsetsRequest,
            DeleteTopicsRequest,
            DescribeConfigsRequest,
            DescribeGroupsRequest,
            DescribeShareGroupOffsetsRequest,
            EndTxnRequest,
            FetchRequest,
            FindCoordinatorRequest,
            GetTelemetrySubscriptionsRequest,
            HeartbeatRequest,
            IncrementalAlterConfigsRequest,
            InitProducerIdRequest,
            JoinGroupRequest,
            LeaveGroupRequest,
            ListGroupsRequest,
            ListOffsetsRequest,
            MetadataRequest,
            OffsetCommitRequest,
            OffsetFetchRequest,
            OffsetForLeaderEpochRequest,
            ProduceRequest,
            PushTelemetryRequest,
            ShareAcknowledgeRequest,
            ShareFetchRequest,
            ShareGroupDescribeRequest,
            ShareGroupHeartbeatRequest,
            SyncGroupRequest,
            TxnOffsetCommitRequest,
        ]
    }

    fn run<R: Serve>(
        mut self,
        model: &mut Model,
        throttle_ms: fn(&mut R::Response) -> &mut i32,
    ) -> Answer<Reply> {
        let answer =
            match frame::decode_request::<R>(std::mem::take(&mut self.body), self.call.version) {
                Ok(request) => request.serve(model, &self.call),
                Err(error) => {
                    self.call.complain(model, error);
                    Answer::Close
                }
            };
        answer.map(model, move |model, mut response| {
            let reported = throttle_ms(&mut response);
            if !R::HAS_BYTE_QUOTA {
                *reported = millis(self.call.charge(model, &[ONE_REQUEST]));
            }
            let throttle = Duration::from_millis(reported.unsigned_abs().into());
            if let Some(Effect::Throttle(time)) = self.fault {
                *reported = millis(time.max(throttle));
            }
            let mut reply = self.reply::<R>(model, &response);
            match self.call.release.mutes_when_throttling() {
                true => reply.mute = reply.mute.max(throttle),
                false => reply.hold = reply.hold.max(throttle),
            }
            if R::KEY == ApiKey::PRODUCE {
                let ack_delay = model.broker(self.call.broker).ack_delay;
                reply.hold = reply.hold.saturating_add(ack_delay);
            }
            reply
        })
    }

    fn reply<R: Request>(&self, model: &mut Model, response: &R::Response) -> Reply {
        let mut out = BytesMut::new();
        let encoded =
            frame::encode_response::<R>(&mut out, response, self.call.version, self.correlation_id);
        let encoded = encoded.inspect_err(|error| {
            self.call
                .complain(model, format_args!("no reply fits: {error}"))
        });
        if encoded.is_ok() {
            (model.quirks.iter()).for_each(|quirk| quirk.rewrite(&self.call, &mut out));
        }
        let mut reply = Reply {
            frame: encoded.ok().map(|()| out.freeze()),
            ..Reply::default()
        };
        match self.fault {
            Some(Effect::LoseReply) => reply.frame = None,
            Some(Effect::CutReply(bytes)) => {
                let cut = |frame: Bytes| frame.slice(..bytes.min(frame.len() - 1));
                (reply.frame, reply.is_last) = (reply.frame.map(cut), true);
            }
            Some(Effect::Throttle(time)) if R::client_throttles(self.call.version) => {
                reply.mute = time
            }
            Some(Effect::Throttle(time)) => reply.hold = time,
            Some(Effect::DelayReply(time)) => reply.delay = time,
            _ => {}
        }
        reply
    }
}

fn millis(time: Duration) -> i32 {
    time.as_millis().try_into().unwrap_or(i32::MAX)
}

impl Call {
    /// Counts the request against its client's quotas, and gives its throttle time.
    fn charge(&self, model: &mut Model, amounts: &[(Resource, usize)]) -> Duration {
        let quotas = model.quotas.get_mut(&self.client_id);
        quotas.map_or(Duration::ZERO, |quotas| {
            quotas.charge(model.now, self, amounts)
        })
    }

    fn complain(&self, model: &mut Model, why: impl Display) {
        let Self {
            key,
            version,
            client_id,
            release,
            ..
        } = self;
        model.journal.complain(
            self.broker,
            format_args!("{key} v{version} by {client_id:?}, as {release:?}: {why}"),
        );
    }
}
