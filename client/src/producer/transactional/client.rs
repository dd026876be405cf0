//! Making one call: finding its coordinator, choosing a version, and reading the reply.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest,
    TxnOffsetCommitRequest, TxnOffsetCommitResponse, add_partitions_to_txn, txn_offset_commit,
};
use steady_kafka_protocol::{ApiKey, ErrorCode, ProducerEpoch, ProducerId, Request};
use tokio::time::Instant;

use crate::admin::Admin;
use crate::cluster::{Cluster, CoordinatorClient, CoordinatorKey, Topic, View};
use crate::commit_size::CommitSize;
use crate::config::ProducerSettings;
use crate::error::{Annotate, Error, ErrorKind, Result, broker_error};
use crate::net::{Connection, RequestError};
use crate::producer::transaction::GroupOffsets;
use crate::producer::transaction::offsets::{
    OffsetAndMetadata, Owner, cannot_fence, not_a_member, taken_over,
};
use crate::producer::transaction::request::{
    ProducerIdAndEpoch, TxnCall, TxnFeatures, TxnPartition, TxnRequest, TxnResponse,
};
use crate::topic_partition::by_topic;

/// From this version InitProducerId names the epoch that it means to follow (KIP-360).
const FIRST_RESUMING_INIT: i16 = 3;
/// From this version TxnOffsetCommit names the member (KIP-447).
const FIRST_WITH_MEMBER: i16 = 3;
/// For both EndTxn and TxnOffsetCommit, this version chooses transaction version 2.
const FIRST_OF_VERSION_2: i16 = 5;

pub(super) struct TxnClient {
    id: Arc<str>,
    timeout: Duration,
    cluster: Cluster,
    admin: Admin,
    allows_unfenced_offsets: bool,
    commit_size: CommitSize,
    coordinator: CoordinatorClient,
    group_coordinators: BTreeMap<Arc<str>, CoordinatorClient>,
}

impl TxnClient {
    pub(super) fn new(id: Arc<str>, settings: &ProducerSettings, cluster: Cluster) -> Self {
        Self {
            coordinator: CoordinatorClient::new(&cluster, CoordinatorKey::Transaction(id.clone())),
            id,
            timeout: settings.transaction_timeout,
            allows_unfenced_offsets: settings.allow_unfenced_offsets,
            commit_size: CommitSize::default(),
            // The machine does the retrying.
            admin: Admin::new(&crate::Client::of(&cluster)).retry_for(Duration::ZERO),
            cluster,
            group_coordinators: BTreeMap::new(),
        }
    }

    /// The coordinator of the transactional id.
    pub(super) fn coordinator(&self) -> &CoordinatorClient {
        &self.coordinator
    }

    pub(super) async fn run(&mut self, request: TxnRequest) -> TxnResponse {
        let coordinator = match &request.call {
            TxnCall::StoreOffsets(GroupOffsets { group, .. }) => {
                let new =
                    || CoordinatorClient::new(&self.cluster, CoordinatorKey::Group(group.clone()));
                (self
                    .group_coordinators
                    .entry(group.clone())
                    .or_insert_with(new))
                .clone()
            }
            _ => self.coordinator.clone(),
        };
        let key = coordinator.key();
        let connection = match coordinator.connect().await {
            Ok(connection) => connection,
            Err(error) => return TxnResponse::Unanswered(too_old(error).context(key).into()),
        };
        let adds_partitions = matches!(request.call, TxnCall::AddPartitions(_));
        match self.ask(&connection, request).await {
            Ok(TxnResponse::BrokerError(error)) => {
                coordinator.handle_reply(Some(&error), Instant::now());
                match adds_partitions && self.is_deleted(&error).await {
                    true => TxnResponse::Deleted(error.context(key)),
                    false => TxnResponse::BrokerError(error.context(key)),
                }
            }
            Ok(response) => {
                coordinator.succeed();
                response
            }
            Err(RequestError { error, written }) => {
                coordinator.fail(error.clone(), Instant::now());
                let error = error.context(key);
                TxnResponse::Unanswered(RequestError { error, written })
            }
        }
    }

    async fn ask(
        &mut self,
        connection: &Connection,
        request: TxnRequest,
    ) -> Result<TxnResponse, RequestError> {
        let TxnRequest {
            call,
            producer,
            features,
        } = request;
        let (transactional_id, producer_id, producer_epoch) =
            (self.id.to_string(), producer.id, producer.epoch);
        let limit = FIRST_OF_VERSION_2 - i16::from(!features.version_2);
        Ok(match call {
            TxnCall::Init => self.init(connection, producer).await?,
            TxnCall::AddPartitions(places) => {
                let topics = by_topic(places.iter().map(|(topic, index)| (topic, *index)));
                let request = AddPartitionsToTxnRequest {
                    v3_and_below_transactional_id: transactional_id,
                    v3_and_below_producer_id: producer_id,
                    v3_and_below_producer_epoch: producer_epoch,
                    v3_and_below_topics: topics
                        .into_iter()
                        .map(|(name, partitions)| add_partitions_to_txn::RequestTopic {
                            name: name.to_string(),
                            partitions,
                        })
                        .collect(),
                };
                let reply = send(connection, &request, i16::MAX).await?;
                let answers = reply.results_by_topic_v3_and_below.iter().flat_map(|t| {
                    let results = t.results_by_partition.iter();
                    results.map(|p| (&*t.name, p.partition_index, p.partition_error_code))
                });
                all_done(answers, places.len())
            }
            TxnCall::AddGroup(group) => {
                let request = AddOffsetsToTxnRequest {
                    transactional_id,
                    producer_id,
                    producer_epoch,
                    group_id: group.to_string(),
                };
                done(send(connection, &request, i16::MAX).await?.error_code)
            }
            TxnCall::StoreOffsets(offsets) => {
                self.store(connection, producer, offsets, limit).await?
            }
            TxnCall::End { commit } => {
                let request = EndTxnRequest {
                    transactional_id,
                    producer_id,
                    producer_epoch,
                    committed: commit,
                };
                let reply = send(connection, &request, limit).await?;
                match done(reply.error_code) {
                    TxnResponse::Done if features.version_2 => {
                        granted(reply.producer_id, reply.producer_epoch, features)
                    }
                    other => other,
                }
            }
        })
    }

    async fn init(
        &self,
        connection: &Connection,
        producer: ProducerIdAndEpoch,
    ) -> Result<TxnResponse, RequestError> {
        let versions = connection.versions();
        let has = |key, version| versions.range(key).is_some_and(|has| has.max >= version);
        let follows = Some(producer).filter(|_| has(ApiKey::INIT_PRODUCER_ID, FIRST_RESUMING_INIT));
        let request = InitProducerIdRequest {
            transactional_id: Some(self.id.to_string()),
            transaction_timeout_ms: self.timeout.as_millis().try_into().unwrap_or(i32::MAX),
            producer_id: follows.unwrap_or_default().id,
            producer_epoch: follows.unwrap_or_default().epoch,
        };
        let features = TxnFeatures {
            version_2: versions.feature("transaction.version") >= 2
                && has(ApiKey::END_TXN, FIRST_OF_VERSION_2),
            stable_offsets: has(ApiKey::TXN_OFFSET_COMMIT, FIRST_WITH_MEMBER),
        };
        let reply = send(connection, &request, i16::MAX).await?;
        Ok(match done(reply.error_code) {
            TxnResponse::Done => granted(reply.producer_id, reply.producer_epoch, features),
            failure => failure,
        })
    }

    async fn store(
        &mut self,
        connection: &Connection,
        producer: ProducerIdAndEpoch,
        offsets: GroupOffsets,
        limit: i16,
    ) -> Result<TxnResponse, RequestError> {
        let mut request = TxnOffsetCommitRequest {
            transactional_id: self.id.to_string(),
            group_id: offsets.group.to_string(),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            ..Default::default()
        };
        let version = connection.versions().highest::<TxnOffsetCommitRequest>()?;
        match offsets.member.clone() {
            Some(member) if version >= FIRST_WITH_MEMBER => {
                request.generation_id_or_member_epoch = member.generation;
                (request.member_id, request.group_instance_id) = (member.id, member.instance_id);
            }
            Some(_) if !self.allows_unfenced_offsets => {
                return Ok(TxnResponse::BrokerError(cannot_fence()));
            }
            _ => {}
        }
        let mut unsent = &Vec::from_iter(&offsets.offsets)[..];
        while !unsent.is_empty() {
            let (part, rest) = unsent.split_at(self.commit_size.limit().min(unsent.len()));
            request.topics = offsets_by_topic(part);
            let mut reply = send(connection, &request, limit).await?;
            if offsets.member.is_some() {
                self.ignore_deleted_topics(&mut reply).await;
            }
            let answers = reply.topics.iter().flat_map(|topic| {
                let results = topic.partitions.iter();
                results.map(|p| (&*topic.name, p.partition_index, p.error_code))
            });
            let mut codes = answers.clone().map(|(.., code)| code);
            if codes.any(|code| self.commit_size.shrink(code, part.len())) {
                continue;
            }
            match all_done(answers, part.len()) {
                TxnResponse::Done => unsent = rest,
                failure => return Ok(failure),
            }
        }
        match (offsets.member, offsets.owner) {
            (_, Some(owner)) => self.require_owner(&owner).await,
            (Some(_), None) => Ok(TxnResponse::Done),
            (None, None) => self.require_no_members(&offsets.group).await,
        }
    }

    async fn require_owner(&self, owner: &Owner) -> Result<TxnResponse, RequestError> {
        let (group, partitions) = (&owner.group, [owner.partition.clone()].into());
        let stored = (self.admin.committed_offsets(group, &partitions, false)).await?;
        Ok(match stored.values().any(|it| it.metadata == owner.token) {
            true => TxnResponse::Done,
            false => TxnResponse::BrokerError(taken_over(group)),
        })
    }

    /// Whether a coordinator's `error` is about a partition that no longer exists. A coordinator that
    /// has just restarted gives the same error for every partition, so the metadata has to agree.
    async fn is_deleted(&self, error: &Error) -> bool {
        let (ErrorKind::UnknownTopic, Some(topic), Some(index)) =
            (error.kind(), error.topic(), error.partition())
        else {
            return false;
        };
        (self.describe(topic).await).is_ok_and(|view| {
            let is_recreated_smaller = |it: &Arc<Topic>| it.partition(index).is_none();
            view.lacks(topic) || view.topic(topic).is_ok_and(is_recreated_smaller)
        })
    }

    /// A member has read the topics of its offsets. If both the coordinator and fresh metadata lack
    /// one, it has been deleted, and its offsets no longer matter.
    async fn ignore_deleted_topics(&self, reply: &mut TxnOffsetCommitResponse) {
        let is_unknown = |code| code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        for topic in &mut reply.topics {
            if topic.partitions.iter().any(|p| is_unknown(p.error_code))
                && (self.describe(&topic.name).await).is_ok_and(|view| view.lacks(&topic.name))
            {
                (topic.partitions.iter_mut()).for_each(|p| p.error_code = ErrorCode::NONE);
            }
        }
    }

    async fn describe(&self, topic: &str) -> Result<View> {
        (self
            .cluster
            .describe_confirmed(topic, self.coordinator.key()))
        .await
    }

    /// A coordinator takes offsets that name no member even if the group has members, since clients
    /// before KIP-447 could name none. This is asked once the offsets are pending, so a member that
    /// joins later waits for them.
    async fn require_no_members(&self, group: &str) -> Result<TxnResponse, RequestError> {
        let not_found = Some(ErrorCode::GROUP_ID_NOT_FOUND.0);
        match self.admin.describe_groups([group]).await.only() {
            Ok(group) if group.is_live() => Ok(TxnResponse::BrokerError(not_a_member())),
            Err(error) if error.code() != not_found => Err(error.into()),
            _ => Ok(TxnResponse::Done),
        }
    }
}

async fn send<R: Request>(
    connection: &Connection,
    request: &R,
    limit: i16,
) -> Result<R::Response, RequestError> {
    let version = connection.versions().highest_up_to::<R>(limit);
    let version = version.map_err(|error| too_old(connection.locate(error)))?;
    connection.send(request, version, Duration::ZERO).await
}

fn too_old(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unsupported => {
            error.advice("Transactions need Kafka 0.11 or later, or a service that offers them")
        }
        _ => error,
    }
}

fn offsets_by_topic(
    offsets: &[(&TxnPartition, &OffsetAndMetadata)],
) -> Vec<txn_offset_commit::RequestTopic> {
    let entries = offsets.iter().map(|&(place, entry)| {
        let partition = txn_offset_commit::RequestPartition {
            partition_index: place.1,
            committed_offset: entry.next,
            committed_leader_epoch: entry.leader_epoch,
            committed_metadata: Some(entry.metadata.clone()),
        };
        (&place.0, partition)
    });
    let topic = |(name, partitions): (&Arc<str>, _)| txn_offset_commit::RequestTopic {
        name: name.to_string(),
        partitions,
        ..Default::default()
    };
    by_topic(entries).into_iter().map(topic).collect()
}

fn done(code: ErrorCode) -> TxnResponse {
    match code {
        ErrorCode::NONE => TxnResponse::Done,
        code => TxnResponse::BrokerError(broker_error(code)),
    }
}

fn granted(id: ProducerId, epoch: ProducerEpoch, features: TxnFeatures) -> TxnResponse {
    match id.0 >= 0 && epoch.0 >= 0 {
        true => TxnResponse::Granted(ProducerIdAndEpoch { id, epoch }, features),
        false => malformed("names no producer id"),
    }
}

/// The worst of the answers for `expected` partitions.
fn all_done<'a>(
    answers: impl Iterator<Item = (&'a str, i32, ErrorCode)>,
    expected: usize,
) -> TxnResponse {
    let (stored, refused): (Vec<_>, Vec<_>) = answers.partition(|(_, _, code)| code.is_ok());
    let worst = refused.into_iter().min_by_key(|&(_, _, code)| {
        let is_bystander = code == ErrorCode::OPERATION_NOT_ATTEMPTED;
        (is_bystander, code.is_retriable())
    });
    match worst {
        Some((topic, index, code)) => {
            let error = broker_error(code).context(format_args!("{topic} partition {index}"));
            TxnResponse::BrokerError(error.with_partition(topic, index))
        }
        None if stored.len() == expected => TxnResponse::Done,
        None => malformed("leaves out a partition"),
    }
}

fn malformed(what: &str) -> TxnResponse {
    let message = format!("the coordinator's reply {what}");
    TxnResponse::Unanswered(RequestError {
        error: Error::new(ErrorKind::Protocol, message),
        written: true,
    })
}
