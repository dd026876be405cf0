//! Metadata: the running brokers and the leaders. Naming a missing topic may create it.

use steady_kafka_client::internal::check_topic_name;
use steady_kafka_protocol::messages::metadata::{
    Broker, RequestTopic, ResponsePartition, ResponseTopic,
};
use steady_kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use steady_kafka_protocol::{BrokerId, ErrorCode};

use super::{Answer, Call, Serve};
use crate::model::group::OFFSETS_TOPIC;
use crate::model::transactions::STATE_TOPIC;
use crate::model::{Model, Partition};
use crate::{Quirk, Release};

impl Serve for MetadataRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<MetadataResponse> {
        let named = |name: &String| RequestTopic {
            name: Some(name.clone()),
            ..Default::default()
        };
        // Version 0 has no null, so an empty list means every topic there.
        let empty_means_all = call.version == 0 || model.quirks.contains(&Quirk::ListsEveryTopic);
        let asked = self
            .topics
            .filter(|topics| !(empty_means_all && topics.is_empty()));
        let is_cached = model.check_cache(call.broker).is_ok();
        let cached = model.topics.keys().filter(|_| is_cached);
        let asked = asked.unwrap_or_else(|| cached.map(named).collect());
        let may_create = self.allow_auto_topic_creation && model.auto_create_topics;
        let topics = asked.into_iter().map(|topic| {
            describe(model, call, &topic, may_create).unwrap_or_else(|error_code| ResponseTopic {
                error_code,
                name: topic.name.or((call.version < 12).then(String::new)),
                topic_id: topic.topic_id,
                ..Default::default()
            })
        });
        let topics = topics.collect();
        let running = model
            .brokers
            .iter()
            .filter(|broker| broker.running && is_cached);
        let brokers = running.map(|broker| Broker {
            node_id: broker.id,
            host: broker.host.clone(),
            port: broker.port.into(),
            rack: None,
        });
        let brokers: Vec<_> = brokers.collect();
        Answer::Now(MetadataResponse {
            controller_id: brokers
                .first()
                .map_or(BrokerId::NONE, |broker| broker.node_id),
            cluster_id: Some(model.cluster_id.clone()),
            // The one error that concerns the whole reply (KIP-1102).
            error_code: match model.script.check(call) {
                Err(code @ ErrorCode::REBOOTSTRAP_REQUIRED) => code,
                _ => ErrorCode::NONE,
            },
            brokers,
            topics,
            ..Default::default()
        })
    }
}

fn describe(
    model: &mut Model,
    call: &Call,
    asked: &RequestTopic,
    may_create: bool,
) -> Result<ResponseTopic, ErrorCode> {
    let name = model.topic_name(asked.name.as_deref().unwrap_or_default(), asked.topic_id)?;
    model.script.check_topic(call, &name)?;
    model.check_cache(call.broker)?;
    let Some(topic) = model.topics.get(&name) else {
        check_topic_name(&name).map_err(|_| ErrorCode::INVALID_TOPIC_EXCEPTION)?;
        let created = may_create && model.create_topic(&name, 1).is_ok();
        return Err(match created && call.release < Release::V4_4 {
            true => ErrorCode::LEADER_NOT_AVAILABLE,
            false => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        });
    };
    let partitions = (0..)
        .zip(&topic.partitions)
        .map(|(index, partition)| place(model, index, partition));
    let mut partitions: Vec<_> = partitions.collect();
    for partition in &mut partitions {
        if let Err(code) = model
            .script
            .check_partition(call, &name, partition.partition_index)
        {
            partition.error_code = code;
        }
    }
    Ok(ResponseTopic {
        topic_id: topic.id,
        is_internal: [OFFSETS_TOPIC, STATE_TOPIC].contains(&&*name),
        name: Some(name),
        partitions,
        ..Default::default()
    })
}

fn place(model: &Model, partition_index: i32, partition: &Partition) -> ResponsePartition {
    let isr_nodes = model.in_sync(partition);
    ResponsePartition {
        error_code: partition
            .leader
            .map_or(ErrorCode::LEADER_NOT_AVAILABLE, |_| ErrorCode::NONE),
        partition_index,
        leader_id: partition.leader.unwrap_or(BrokerId::NONE),
        leader_epoch: partition.log.epoch(),
        replica_nodes: partition.replicas.clone(),
        offline_replicas: partition
            .replicas
            .iter()
            .copied()
            .filter(|id| !isr_nodes.contains(id))
            .collect(),
        isr_nodes,
    }
}
