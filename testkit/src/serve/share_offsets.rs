//! Describing, altering and deleting the start offsets of a share group. Only an empty group's can change.

use steady_kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse, DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse, DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsResponse, alter_share_group_offsets as alter,
    delete_share_group_offsets as delete, describe_share_group_offsets as describe,
};
use steady_kafka_protocol::{ErrorCode, TopicId};

use super::{Answer, Call, Serve, code_of};
use crate::model::Model;
use crate::model::group::by_topic;
use crate::model::share::{ShareGroup, SharePartition};

impl Serve for DescribeShareGroupOffsetsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<DescribeShareGroupOffsetsResponse> {
        let groups = self.groups.into_iter().map(|asked| {
            let found = reach(model, call, &asked.group_id).map(|()| {
                let group = model.share_groups.get(&asked.group_id);
                let topics = asked.topics.unwrap_or_else(|| all_set_up(model, group));
                (topics
                    .into_iter()
                    .map(|it| describe_topic(model, group, it)))
                .collect()
            });
            describe::ResponseGroup {
                group_id: asked.group_id,
                error_code: code_of(&found),
                error_message: None,
                topics: found.unwrap_or_default(),
            }
        });
        Answer::Now(DescribeShareGroupOffsetsResponse {
            groups: groups.collect(),
            ..Default::default()
        })
    }
}

fn all_set_up(model: &Model, group: Option<&ShareGroup>) -> Vec<describe::RequestTopic> {
    let ids = group.iter().flat_map(|group| group.partitions.keys());
    let topics = by_topic(&ids.copied().collect()).collect::<Vec<_>>();
    let named = topics.into_iter().filter_map(|(id, partitions)| {
        let topic_name = model.topic_name("", id).ok()?;
        Some(describe::RequestTopic {
            topic_name,
            partitions,
        })
    });
    named.collect()
}

fn describe_topic(
    model: &Model,
    group: Option<&ShareGroup>,
    asked: describe::RequestTopic,
) -> describe::ResponseTopic {
    let topic_id = id_of(model, &asked.topic_name);
    let partitions = asked.partitions.iter().map(|&partition_index| {
        let state = group.and_then(|it| it.partitions.get(&(topic_id, partition_index))?.as_ref());
        let found = state
            .filter(|it| it.is_stored)
            .zip(model.partition(&asked.topic_name, partition_index).ok());
        describe::ResponsePartition {
            partition_index,
            start_offset: found.map_or(-1, |(state, _)| state.start()),
            lag: found.map_or(-1, |(state, partition)| state.lag(&partition.log)),
            ..Default::default()
        }
    });
    describe::ResponseTopic {
        partitions: partitions.collect(),
        topic_name: asked.topic_name,
        topic_id,
    }
}

impl Serve for AlterShareGroupOffsetsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<AlterShareGroupOffsetsResponse> {
        let id = &self.group_id;
        let reached =
            reach(model, call, id).and_then(|()| check_empty(model.create_share_group(id)?));
        let responses = (self.topics.into_iter())
            .filter(|_| reached.is_ok())
            .map(|topic| {
                let partitions = topic
                    .partitions
                    .iter()
                    .map(|asked| alter::ResponsePartition {
                        partition_index: asked.partition_index,
                        error_code: code_of(&set_start(model, call, id, &topic.topic_name, asked)),
                        error_message: None,
                    });
                alter::ResponseTopic {
                    partitions: partitions.collect(),
                    topic_id: id_of(model, &topic.topic_name),
                    topic_name: topic.topic_name,
                }
            });
        Answer::Now(AlterShareGroupOffsetsResponse {
            error_code: code_of(&reached),
            responses: responses.collect(),
            ..Default::default()
        })
    }
}

fn set_start(
    model: &mut Model,
    call: &Call,
    group: &str,
    topic: &str,
    asked: &alter::RequestPartition,
) -> Result<(), ErrorCode> {
    let (index, start) = (asked.partition_index, asked.start_offset);
    model.script.check_partition(call, topic, index)?;
    model.partition(topic, index)?;
    let id = (id_of(model, topic), index);
    let mut state = SharePartition::starting_at(start);
    state.is_stored = true;
    let state = (start >= 0).then_some(state);
    model
        .create_share_group(group)?
        .partitions
        .insert(id, state);
    Ok(())
}

impl Serve for DeleteShareGroupOffsetsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<DeleteShareGroupOffsetsResponse> {
        let id = &self.group_id;
        let reached = reach(model, call, id).and_then(|()| {
            check_empty(
                model
                    .share_groups
                    .get(id)
                    .ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?,
            )
        });
        let responses = (self.topics.into_iter())
            .filter(|_| reached.is_ok())
            .map(|topic| delete::ResponseTopic {
                error_code: code_of(&forget(model, call, id, &topic.topic_name)),
                error_message: None,
                topic_id: id_of(model, &topic.topic_name),
                topic_name: topic.topic_name,
            });
        Answer::Now(DeleteShareGroupOffsetsResponse {
            error_code: code_of(&reached),
            responses: responses.collect(),
            ..Default::default()
        })
    }
}

fn forget(model: &mut Model, call: &Call, group: &str, topic: &str) -> Result<(), ErrorCode> {
    model.script.check_topic(call, topic)?;
    let id = id_of(model, topic);
    let partitions = &mut model.create_share_group(group)?.partitions;
    let before = partitions.len();
    partitions.retain(|&(topic, _), _| topic != id);
    match partitions.len() < before {
        true => Ok(()),
        false => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
    }
}

fn reach(model: &mut Model, call: &Call, group: &str) -> Result<(), ErrorCode> {
    model.script.check(call)?;
    model.check_share_coordinator(call.broker, group)
}

fn check_empty(group: &ShareGroup) -> Result<(), ErrorCode> {
    match group.membership.members.is_empty() {
        true => Ok(()),
        false => Err(ErrorCode::NON_EMPTY_GROUP),
    }
}

fn id_of(model: &Model, topic: &str) -> TopicId {
    model.topics.get(topic).map_or(TopicId::NONE, |it| it.id)
}
