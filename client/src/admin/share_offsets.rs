//! The requests behind a share group's offsets, which differ from those of other groups.

use std::collections::{BTreeMap, BTreeSet};

use steady_kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsRequest, alter_share_group_offsets as alter,
    delete_share_group_offsets as delete, describe_share_group_offsets as describe,
};

use super::call::{
    Answers, BrokerCall, by_partition, check_with, invalid_argument, known, request_topics,
};
use super::group_offsets::GroupOffset;
use crate::TopicPartition;
use crate::offsets::left_out;

pub(super) async fn fetch(call: BrokerCall, group: &str) -> Answers<TopicPartition, GroupOffset> {
    let groups = vec![describe::RequestGroup {
        group_id: group.into(),
        topics: None,
    }];
    let mut reply = call
        .send(&DescribeShareGroupOffsetsRequest { groups })
        .await?;
    let group = reply.groups.pop().ok_or_else(left_out)?;
    check_with(group.error_code, group.error_message)?;
    Ok(by_partition(
        group.topics,
        |t| (t.topic_name, t.partitions),
        |p| {
            let stored = GroupOffset {
                offset: p.start_offset,
                metadata: String::new(),
                lag: known(p.lag),
            };
            (
                p.partition_index,
                check_with(p.error_code, p.error_message).map(|()| stored),
            )
        },
    ))
}

pub(super) async fn alter(
    call: BrokerCall,
    group: &str,
    offsets: Vec<(TopicPartition, i64)>,
) -> Answers<TopicPartition> {
    let request = AlterShareGroupOffsetsRequest {
        group_id: group.into(),
        topics: request_topics(
            &offsets,
            |partition_index, &start_offset| alter::RequestPartition {
                partition_index,
                start_offset,
            },
            |topic_name, partitions| alter::RequestTopic {
                topic_name,
                partitions,
            },
        ),
    };
    let reply = call.send(&request).await?;
    check_with(reply.error_code, reply.error_message)?;
    Ok(by_partition(
        reply.responses,
        |t| (t.topic_name, t.partitions),
        |p| (p.partition_index, check_with(p.error_code, p.error_message)),
    ))
}

/// The request takes whole topics, so it is sent only for those where nothing else would be lost.
pub(super) async fn delete(
    call: BrokerCall,
    group: &str,
    stored: &BTreeMap<TopicPartition, GroupOffset>,
    partitions: Vec<(TopicPartition, ())>,
) -> Answers<TopicPartition> {
    let partitions: BTreeSet<_> = partitions.into_iter().map(|(at, ())| at).collect();
    let mut verdicts = BTreeMap::new();
    for kept in stored.keys().filter(|at| !partitions.contains(at)) {
        let message = format!("a share group forgets whole topics only, and {kept} was not given");
        verdicts.insert(kept.topic.to_string(), Err(invalid_argument(message)));
    }
    let names: BTreeSet<_> = partitions.iter().map(|at| at.topic.to_string()).collect();
    let names = names
        .into_iter()
        .filter(|name| !verdicts.contains_key(name));
    let request = DeleteShareGroupOffsetsRequest {
        group_id: group.into(),
        topics: names
            .map(|topic_name| delete::RequestTopic { topic_name })
            .collect(),
    };
    if !request.topics.is_empty() {
        let reply = call.send(&request).await?;
        check_with(reply.error_code, reply.error_message)?;
        let reply = reply.responses.into_iter();
        verdicts.extend(reply.map(|t| (t.topic_name, check_with(t.error_code, t.error_message))));
    }
    let answer = |at: TopicPartition| Some((at.clone(), verdicts.get(at.topic())?.clone()));
    Ok(partitions.into_iter().filter_map(answer).collect())
}
