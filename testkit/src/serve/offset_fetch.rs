//! OffsetFetch. An error of the whole group stands in each partition before version 2, in the reply
//! until version 7, and in the group's entry from then on.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::offset_fetch::{
    RequestGroup, RequestTopic, ResponseGroup, ResponsePartition, ResponseTopic,
};
use steady_kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use super::{Answer, Call, Serve, code_of};
use crate::Quirk;
use crate::model::Model;

impl Serve for OffsetFetchRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<OffsetFetchResponse> {
        let mut response = OffsetFetchResponse::default();
        if call.version < 8 {
            (response.error_code, response.topics) = offsets(
                model,
                call,
                &self.group_id,
                self.topics,
                self.require_stable,
            );
        }
        for group in self.groups {
            let (error_code, topics) = match check_reader(model, call, &group) {
                Ok(()) => offsets(
                    model,
                    call,
                    &group.group_id,
                    group.topics,
                    self.require_stable,
                ),
                Err(code) => (code, Vec::new()),
            };
            response.groups.push(ResponseGroup {
                group_id: group.group_id,
                topics,
                error_code,
            });
        }
        Answer::Now(response)
    }
}

fn check_reader(model: &Model, call: &Call, asked: &RequestGroup) -> Result<(), ErrorCode> {
    model.check_coordinator(call.broker, &asked.group_id)?;
    let group = model.groups.get(&asked.group_id);
    match group.and_then(|group| group.consumer.as_ref()) {
        Some(group) if asked.member_id.is_some() || asked.member_epoch >= 0 => group.check_reader(
            asked.member_id.as_deref().unwrap_or_default(),
            asked.member_epoch,
        ),
        _ => Ok(()),
    }
}

fn offsets(
    model: &mut Model,
    call: &Call,
    group: &str,
    asked: Option<Vec<RequestTopic>>,
    require_stable: bool,
) -> (ErrorCode, Vec<ResponseTopic>) {
    let reached = model
        .script
        .check(call)
        .and_then(|()| model.check_coordinator(call.broker, group));
    let is_refused =
        model.quirks.contains(&Quirk::MissingGroupIsAnError) && !model.groups.contains_key(group);
    let reached = reached.and(match is_refused {
        true => Err(ErrorCode::GROUP_ID_NOT_FOUND),
        false => Ok(()),
    });
    if reached.is_err() && call.version >= 2 {
        return (code_of(&reached), Vec::new());
    }
    let topics = asked
        .unwrap_or_else(|| all_committed(model, group))
        .into_iter()
        .map(|topic| {
            let name = reached.and_then(|()| model.topic_name(&topic.name, topic.topic_id));
            let answer = |&index: &i32| {
                let found = name.clone().and_then(|name| {
                    model.script.check_partition(call, &name, index)?;
                    if require_stable
                        && model
                            .groups
                            .get(group)
                            .is_some_and(|g| g.is_pending(&name, index))
                    {
                        return Err(ErrorCode::UNSTABLE_OFFSET_COMMIT);
                    }
                    Ok(model
                        .groups
                        .get(group)
                        .and_then(|group| group.committed(&name, index))
                        .cloned())
                });
                let error_code = code_of(&found);
                let committed = found.ok().flatten();
                ResponsePartition {
                    partition_index: index,
                    committed_offset: committed.as_ref().map_or(-1, |committed| committed.offset),
                    committed_leader_epoch: committed
                        .as_ref()
                        .map(|committed| committed.leader_epoch)
                        .unwrap_or_default(),
                    metadata: Some(committed.unwrap_or_default().metadata),
                    error_code,
                }
            };
            let partitions = topic.partition_indexes.iter().map(answer).collect();
            ResponseTopic {
                name: topic.name,
                topic_id: topic.topic_id,
                partitions,
            }
        });
    (ErrorCode::NONE, topics.collect())
}

fn all_committed(model: &Model, group: &str) -> Vec<RequestTopic> {
    let topics = model
        .groups
        .get(group)
        .into_iter()
        .flat_map(|group| &group.offsets);
    let asked = topics.filter_map(|(name, partitions)| {
        Some(RequestTopic {
            name: name.clone(),
            topic_id: model.topics.get(name)?.id,
            partition_indexes: partitions.keys().copied().collect(),
        })
    });
    asked.collect()
}
