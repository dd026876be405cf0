//! Making one call: finding its coordinator, choosing a version, and reading the reply.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest,
    TxnOffsetCommitRequest, TxnOffsetCommitResponse, add_partitions_to_txn, txn_offset_commit,
};
use steady_kafka_protocol::{ApiKey, ErrorCode, ProducerEpoch, ProducerId, Request};

use super::GroupOffsets;
use super::call::{Abilities, Call, Errand, Holder, Place, Reply};
use super::offsets::{Entry, cannot_fence, not_a_member};
use crate::admin::Admin;
use crate::cluster::{Cluster, CoordinatorKey};
use crate::commit_size::CommitSize;
use crate::config::ProducerSettings;
use crate::error::{Annotate, Error, ErrorKind, Result, broker_error};
use crate::net::{Broker, Connection, Lane, Pool, RequestError};

/// From this version InitProducerId names the epoch that it means to follow (KIP-360).
const FIRST_RESUMING_INIT: i16 = 3;
/// From this version TxnOffsetCommit names the member (KIP-447).
const FIRST_WITH_MEMBER: i16 = 3;
/// For both EndTxn and TxnOffsetCommit, this version chooses transaction version 2.
const FIRST_OF_VERSION_2: i16 = 5;

pub(super) struct Exchange {
    id: Arc<str>,
    timeout: Duration,
    cluster: Cluster,
    pool: Pool,
    admin: Admin,
    allows_unfenced_offsets: bool,
    commit_size: CommitSize,
    /// By group, or under `None` the transaction's own.
    coordinators: BTreeMap<Option<Arc<str>>, Broker>,
}

impl Exchange {
    pub(super) fn new(id: Arc<str>, settings: &ProducerSettings, cluster: Cluster) -> Self {
        Self {
            id,
            timeout: settings.transaction_timeout,
            allows_unfenced_offsets: settings.allow_unfenced_offsets,
            commit_size: CommitSize::default(),
            // The machine does the retrying.
            admin: Admin::new(&crate::Client::of(&cluster)).retry_for(Duration::ZERO),
            pool: cluster.pool(Lane::Coordinator),
            cluster,
            coordinators: BTreeMap::new(),
        }
    }

    pub(super) async fn run(&mut self, errand: Errand) -> Reply {
        let group = match &errand.call {
            Call::StoreOffsets(offsets) => Some(offsets.group.clone()),
            _ => None,
        };
        let key = group.clone().map_or_else(
            || CoordinatorKey::Transaction(self.id.clone()),
            CoordinatorKey::Group,
        );
        let known = self.coordinators.remove(&group);
        let connection = match self.connect(&key, known).await {
            Ok(connection) => connection,
            Err(error) => return Reply::Unanswered(error.context(key).into()),
        };
        let reply = match self.ask(&connection, errand).await {
            Ok(Reply::Refused(error)) => Reply::Refused(error.context(key)),
            Ok(reply) => reply,
            Err(RequestError { error, written }) => {
                let error = error.context(key);
                return Reply::Unanswered(RequestError { error, written });
            }
        };
        let has_moved = |error: &Error| {
            matches!(
                error.code().map(ErrorCode),
                Some(ErrorCode::NOT_COORDINATOR | ErrorCode::COORDINATOR_NOT_AVAILABLE)
            )
        };
        if !matches!(&reply, Reply::Refused(error) if has_moved(error)) {
            self.coordinators.insert(group, connection.broker().clone());
        }
        reply
    }

    async fn connect(&self, key: &CoordinatorKey, known: Option<Broker>) -> Result<Connection> {
        let broker = match known {
            Some(broker) => broker,
            None => self.cluster.find_coordinator(key).await.map_err(too_old)?,
        };
        self.pool.connect(&broker).await
    }

    async fn ask(
        &mut self,
        connection: &Connection,
        errand: Errand,
    ) -> Result<Reply, RequestError> {
        let Errand {
            call,
            holder,
            abilities,
        } = errand;
        let (transactional_id, producer_id, producer_epoch) =
            (self.id.to_string(), holder.id, holder.epoch);
        let limit = FIRST_OF_VERSION_2 - i16::from(!abilities.version_2);
        Ok(match call {
            Call::Init => self.init(connection, holder).await?,
            Call::AddPartitions(places) => {
                let topics = by_topic(places.iter().map(|place| (place, place.1)));
                let request = AddPartitionsToTxnRequest {
                    v3_and_below_transactional_id: transactional_id,
                    v3_and_below_producer_id: producer_id,
                    v3_and_below_producer_epoch: producer_epoch,
                    v3_and_below_topics: topics
                        .map(|(name, partitions)| add_partitions_to_txn::RequestTopic {
                            name,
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
            Call::AddGroup(group) => {
                let request = AddOffsetsToTxnRequest {
                    transactional_id,
                    producer_id,
                    producer_epoch,
                    group_id: group.to_string(),
                };
                done(send(connection, &request, i16::MAX).await?.error_code)
            }
            Call::StoreOffsets(offsets) => self.store(connection, holder, offsets, limit).await?,
            Call::End { commit } => {
                let request = EndTxnRequest {
                    transactional_id,
                    producer_id,
                    producer_epoch,
                    committed: commit,
                };
                let reply = send(connection, &request, limit).await?;
                match done(reply.error_code) {
                    Reply::Done if abilities.version_2 => {
                        granted(reply.producer_id, reply.producer_epoch, abilities)
                    }
                    other => other,
                }
            }
        })
    }

    async fn init(&self, connection: &Connection, holder: Holder) -> Result<Reply, RequestError> {
        let versions = connection.versions();
        let has = |key, version| versions.range(key).is_some_and(|has| has.max >= version);
        let follows = Some(holder).filter(|_| has(ApiKey::INIT_PRODUCER_ID, FIRST_RESUMING_INIT));
        let request = InitProducerIdRequest {
            transactional_id: Some(self.id.to_string()),
            transaction_timeout_ms: self.timeout.as_millis().try_into().unwrap_or(i32::MAX),
            producer_id: follows.unwrap_or_default().id,
            producer_epoch: follows.unwrap_or_default().epoch,
        };
        let abilities = Abilities {
            version_2: versions.feature("transaction.version") >= 2
                && has(ApiKey::END_TXN, FIRST_OF_VERSION_2),
            stable_offsets: has(ApiKey::TXN_OFFSET_COMMIT, FIRST_WITH_MEMBER),
        };
        let reply = send(connection, &request, i16::MAX).await?;
        Ok(match done(reply.error_code) {
            Reply::Done => granted(reply.producer_id, reply.producer_epoch, abilities),
            refusal => refusal,
        })
    }

    async fn store(
        &mut self,
        connection: &Connection,
        holder: Holder,
        offsets: GroupOffsets,
        limit: i16,
    ) -> Result<Reply, RequestError> {
        let mut request = TxnOffsetCommitRequest {
            transactional_id: self.id.to_string(),
            group_id: offsets.group.to_string(),
            producer_id: holder.id,
            producer_epoch: holder.epoch,
            ..Default::default()
        };
        let version = connection.versions().highest::<TxnOffsetCommitRequest>()?;
        match offsets.member.clone() {
            Some(member) if version >= FIRST_WITH_MEMBER => {
                request.generation_id_or_member_epoch = member.generation;
                (request.member_id, request.group_instance_id) = (member.id, member.instance_id);
            }
            Some(_) if !self.allows_unfenced_offsets => return Ok(Reply::Refused(cannot_fence())),
            _ => {}
        }
        let mut unsent = &Vec::from_iter(&offsets.offsets)[..];
        while !unsent.is_empty() {
            let (part, rest) = unsent.split_at(self.commit_size.limit().min(unsent.len()));
            request.topics = offsets_by_topic(part);
            let mut reply = send(connection, &request, limit).await?;
            if offsets.member.is_some() {
                self.excuse_deleted_topics(&mut reply).await;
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
                Reply::Done => unsent = rest,
                refusal => return Ok(refusal),
            }
        }
        match offsets.member {
            Some(_) => Ok(Reply::Done),
            None => self.require_no_members(&offsets.group).await,
        }
    }

    /// A member has read the topics of its offsets. If both the coordinator and fresh metadata lack
    /// one, it has been deleted, and its offsets no longer matter.
    async fn excuse_deleted_topics(&self, reply: &mut TxnOffsetCommitResponse) {
        let is_unknown = |code| code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        for topic in &mut reply.topics {
            if topic.partitions.iter().any(|p| is_unknown(p.error_code))
                && let Ok(view) = self.cluster.describe(Some(&[(*topic.name).into()])).await
                && view.lacks(&topic.name)
            {
                (topic.partitions.iter_mut()).for_each(|p| p.error_code = ErrorCode::NONE);
            }
        }
    }

    /// A coordinator takes offsets that name no member even if the group has members, since clients
    /// before KIP-447 could name none. This is asked once the offsets are pending, so a member that
    /// joins later waits for them.
    async fn require_no_members(&self, group: &str) -> Result<Reply, RequestError> {
        let not_found = Some(ErrorCode::GROUP_ID_NOT_FOUND.0);
        match self.admin.describe_groups([group]).await.only() {
            Ok(group) if group.is_live() => Ok(Reply::Refused(not_a_member())),
            Err(error) if error.code() != not_found => Err(error.into()),
            _ => Ok(Reply::Done),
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
        ErrorKind::Unsupported => error.advice("Transactions need Kafka 0.11 or later"),
        _ => error,
    }
}

fn by_topic<'a, T>(
    entries: impl Iterator<Item = (&'a Place, T)>,
) -> impl Iterator<Item = (String, Vec<T>)> {
    let mut topics = BTreeMap::<&str, Vec<T>>::new();
    entries.for_each(|(place, entry)| topics.entry(&place.0).or_default().push(entry));
    topics.into_iter().map(|(name, all)| (name.into(), all))
}

fn offsets_by_topic(offsets: &[(&Place, &Entry)]) -> Vec<txn_offset_commit::RequestTopic> {
    let entries = offsets.iter().map(|&(place, entry)| {
        let partition = txn_offset_commit::RequestPartition {
            partition_index: place.1,
            committed_offset: entry.next,
            committed_leader_epoch: entry.leader_epoch,
            committed_metadata: Some(entry.metadata.clone()),
        };
        (place, partition)
    });
    let topic = |(name, partitions)| txn_offset_commit::RequestTopic {
        name,
        partitions,
        ..Default::default()
    };
    by_topic(entries).map(topic).collect()
}

fn done(code: ErrorCode) -> Reply {
    match code {
        ErrorCode::NONE => Reply::Done,
        code => Reply::Refused(broker_error(code)),
    }
}

fn granted(id: ProducerId, epoch: ProducerEpoch, abilities: Abilities) -> Reply {
    match id.0 >= 0 && epoch.0 >= 0 {
        true => Reply::Granted(Holder { id, epoch }, abilities),
        false => senseless("names no producer id"),
    }
}

/// The worst of the answers for `expected` partitions.
fn all_done<'a>(
    answers: impl Iterator<Item = (&'a str, i32, ErrorCode)>,
    expected: usize,
) -> Reply {
    let (stored, refused): (Vec<_>, Vec<_>) = answers.partition(|(_, _, code)| code.is_ok());
    let worst = refused.into_iter().min_by_key(|&(_, _, code)| {
        let is_bystander = code == ErrorCode::OPERATION_NOT_ATTEMPTED;
        (is_bystander, code.is_retriable())
    });
    match worst {
        Some((topic, index, code)) => {
            let error = broker_error(code).context(format_args!("{topic} partition {index}"));
            Reply::Refused(error.with_partition(topic, index))
        }
        None if stored.len() == expected => Reply::Done,
        None => senseless("leaves out a partition"),
    }
}

fn senseless(what: &str) -> Reply {
    let message = format!("the coordinator's reply {what}");
    Reply::Unanswered(RequestError {
        error: Error::new(ErrorKind::Protocol, message),
        written: true,
    })
}
