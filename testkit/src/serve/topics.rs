//! CreateTopics, CreatePartitions and DeleteTopics. A change shows on every broker at once.

use std::collections::{BTreeMap, BTreeSet};

use steady_kafka_client::internal::check_topic_name;
use steady_kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse,
    DeleteTopicsRequest, DeleteTopicsResponse, create_partitions, create_topics, delete_topics,
};
use steady_kafka_protocol::{BrokerId, ErrorCode, TopicId};

use super::{Answer, Call, Refusal, Serve, because, verdict};
use crate::Release;
use crate::model::{Model, check_config};

/// The most partitions that a controller makes for one request.
const MAX_NEW_PARTITIONS: i64 = 10_000;

impl Serve for CreateTopicsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<CreateTopicsResponse> {
        let counts = self.topics.iter().map(|topic| {
            topic
                .num_partitions
                .max(topic.assignments.len() as i32)
                .max(1)
        });
        let modest = check_total(counts);
        let topics = self.topics.into_iter().map(|asked| {
            let created =
                (modest.clone()).and_then(|()| create(model, call, &asked, self.validate_only));
            let (error_code, error_message) = verdict(&created);
            create_topics::ResponseTopic {
                name: asked.name,
                error_code,
                error_message,
                ..created.unwrap_or_default()
            }
        });
        Answer::Now(CreateTopicsResponse {
            topics: topics.collect(),
            ..Default::default()
        })
    }
}

fn create(
    model: &mut Model,
    call: &Call,
    asked: &create_topics::RequestTopic,
    validate_only: bool,
) -> Result<create_topics::ResponseTopic, Refusal> {
    let name = &asked.name;
    check_controller(model, call, name)?;
    check_topic_name(name).map_err(because(ErrorCode::INVALID_TOPIC_EXCEPTION))?;
    if model.topics.contains_key(name) {
        return Err(ErrorCode::TOPIC_ALREADY_EXISTS.into());
    }
    let or_default = |count, default| match count {
        -1 if call.version >= 4 => default,
        count => count,
    };
    let placed = placement(model, asked)?;
    let (partitions, replicas) = match placed.first() {
        Some(first) => (placed.len() as i32, first.len() as i32),
        None => (
            or_default(asked.num_partitions, 1),
            or_default(asked.replication_factor.into(), model.replicas),
        ),
    };
    if partitions < 1 {
        return Err(ErrorCode::INVALID_PARTITIONS.into());
    }
    let brokers = model.brokers.len() as i32;
    if !(1..=brokers).contains(&replicas) {
        let why = format!(
            "the embedded cluster has {brokers} broker(s), so it cannot keep {replicas} replicas"
        );
        return Err(because(ErrorCode::INVALID_REPLICATION_FACTOR)(why));
    }
    let mut configs = BTreeMap::new();
    for config in &asked.configs {
        let value = config.value.clone().ok_or(ErrorCode::INVALID_CONFIG)?;
        check_config(&config.name, &value).map_err(because(ErrorCode::INVALID_CONFIG))?;
        configs.insert(config.name.clone(), value);
    }
    let mut topic_id = TopicId::NONE;
    if !validate_only {
        let topic = model.add_partitions(name, partitions, replicas);
        (topic.configs, topic_id) = (configs, topic.id);
        model.place_replicas(name, placed);
    }
    Ok(create_topics::ResponseTopic {
        topic_id,
        num_partitions: partitions,
        replication_factor: replicas as i16,
        ..Default::default()
    })
}

/// The brokers of each partition, or nothing if the request leaves that to the cluster.
fn placement(
    model: &Model,
    asked: &create_topics::RequestTopic,
) -> Result<Vec<Vec<BrokerId>>, Refusal> {
    let mut entries = Vec::from_iter(&asked.assignments);
    entries.sort_by_key(|entry| entry.partition_index);
    let Some(first) = entries.first() else {
        return Ok(Vec::new());
    };
    if (asked.num_partitions, asked.replication_factor) != (-1, -1) {
        let why = "give either counts or a replica assignment";
        return Err(because(ErrorCode::INVALID_REQUEST)(why));
    }
    if !(0..)
        .zip(&entries)
        .all(|(index, entry)| entry.partition_index == index)
    {
        return Err(misplaced(
            "the partitions are not numbered from 0 without a gap".into(),
        ));
    }
    let placed = Vec::from_iter(entries.iter().map(|entry| entry.broker_ids.clone()));
    check_placed(model, &placed, first.broker_ids.len()).map(|()| placed)
}

impl Serve for CreatePartitionsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<CreatePartitionsResponse> {
        let present = |name| model.topics.get(name).map_or(0, |t| t.partitions.len()) as i32;
        let added = self
            .topics
            .iter()
            .map(|topic| topic.count.saturating_sub(present(&topic.name)).max(0));
        let modest = check_total(added);
        let results = self.topics.into_iter().map(|asked| {
            let grown =
                (modest.clone()).and_then(|()| grow(model, call, &asked, self.validate_only));
            let (error_code, error_message) = verdict(&grown);
            create_partitions::ResponseTopic {
                name: asked.name,
                error_code,
                error_message,
            }
        });
        Answer::Now(CreatePartitionsResponse {
            results: results.collect(),
            ..Default::default()
        })
    }
}

fn grow(
    model: &mut Model,
    call: &Call,
    asked: &create_partitions::RequestTopic,
    validate_only: bool,
) -> Result<(), Refusal> {
    check_controller(model, call, &asked.name)?;
    let topic = model.topics.get(&asked.name);
    let partitions = &topic
        .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?
        .partitions;
    let present = partitions.len();
    if asked.count <= present as i32 {
        let why = format!("the topic has {present} partition(s) already");
        return Err(because(ErrorCode::INVALID_PARTITIONS)(why));
    }
    let entries = asked.assignments.iter().flatten();
    let placed = Vec::from_iter(entries.map(|entry| entry.broker_ids.clone()));
    let added = asked.count as usize - present;
    if asked.assignments.is_some() && placed.len() != added {
        return Err(misplaced(format!(
            "{added} partition(s) are added, and {} are assigned",
            placed.len()
        )));
    }
    check_placed(model, &placed, partitions[0].replicas.len())?;
    if validate_only {
        return Ok(());
    }
    let grown = model.grow_topic(&asked.name, asked.count);
    grown.map_err(because(ErrorCode::INVALID_PARTITIONS))?;
    model.place_replicas(&asked.name, placed);
    Ok(())
}

impl Serve for DeleteTopicsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<DeleteTopicsResponse> {
        let by_name = self
            .topic_names
            .into_iter()
            .map(|name| (Some(name), TopicId::NONE));
        let by_either = self.topics.into_iter().map(|t| (t.name, t.topic_id));
        let responses = by_name.chain(by_either).map(|(name, topic_id)| {
            let deleted = delete(model, call, name.as_deref().unwrap_or_default(), topic_id);
            let (error_code, error_message) = verdict(&deleted);
            delete_topics::ResponseTopic {
                name,
                topic_id,
                error_code,
                error_message,
            }
        });
        Answer::Now(DeleteTopicsResponse {
            responses: responses.collect(),
            ..Default::default()
        })
    }
}

fn delete(model: &mut Model, call: &Call, name: &str, id: TopicId) -> Result<(), Refusal> {
    let name = model.topic_name(name, id)?;
    check_controller(model, call, &name)?;
    model.partition(&name, 0)?;
    let deleted = model.delete_topic(&name);
    deleted.map_err(because(ErrorCode::INVALID_REQUEST))
}

/// Without ZooKeeper, any broker passes a request on to the controller.
fn check_controller(model: &mut Model, call: &Call, topic: &str) -> Result<(), ErrorCode> {
    model.script.check_topic(call, topic)?;
    let controller = model.brokers.iter().find(|broker| broker.running);
    match call.release >= Release::V4_4 || controller.is_some_and(|c| c.id == call.broker) {
        true => Ok(()),
        false => Err(ErrorCode::NOT_CONTROLLER),
    }
}

fn check_total(counts: impl Iterator<Item = i32>) -> Result<(), Refusal> {
    if counts.map(i64::from).sum::<i64>() <= MAX_NEW_PARTITIONS {
        return Ok(());
    }
    let why = format!("one request can make at most {MAX_NEW_PARTITIONS} partitions");
    Err(because(ErrorCode::POLICY_VIOLATION)(why))
}

/// Each partition must have `replicas` different brokers, all of which exist.
fn check_placed(model: &Model, placed: &[Vec<BrokerId>], replicas: usize) -> Result<(), Refusal> {
    let exists = |id: &&BrokerId| (0..model.brokers.len() as i32).contains(&id.0);
    let is_sound = |ids: &&Vec<BrokerId>| {
        let different = BTreeSet::from_iter(ids.iter().filter(exists));
        replicas > 0 && [ids.len(), different.len()] == [replicas; 2]
    };
    placed
        .iter()
        .find(|ids| !is_sound(ids))
        .map_or(Ok(()), |ids| {
            let ids = Vec::from_iter(ids.iter().map(|id| id.0));
            Err(misplaced(format!(
                "{ids:?} is not a list of {replicas} different brokers of the embedded cluster"
            )))
        })
}

fn misplaced(why: String) -> Refusal {
    because(ErrorCode::INVALID_REPLICA_ASSIGNMENT)(why)
}
