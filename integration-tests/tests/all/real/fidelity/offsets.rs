//! How long offsets are kept, and a commit that the offsets topic cannot take.

use std::collections::BTreeSet;

use steady_kafka_integration_tests::*;
use steady_kafka_protocol::messages::*;

use super::Side;

const BROKER: i8 = 4;

pub async fn script(side: &mut Side) {
    if side.version >= V0_11 {
        retention(side).await;
    }
    // Older coordinators store a partition once however often it is named.
    if side.version >= V4_4 {
        commit_repeatedly(side, 200).await;
        commit_repeatedly(side, 300).await;
    }
}

async fn retention(side: &mut Side) {
    let brokers = side
        .call(&MetadataRequest {
            topics: Some(Vec::new()),
            ..Default::default()
        })
        .await
        .brokers;
    let request = DescribeConfigsRequest {
        resources: vec![describe_configs::RequestResource {
            resource_type: BROKER,
            resource_name: brokers[0].node_id.to_string(),
            configuration_keys: Some(vec!["offsets.retention.minutes".to_owned()]),
        }],
        ..Default::default()
    };
    let configs = side.call(&request).await.results.remove(0).configs;
    side.note("the offsets' retention", &configs[0].value);
}

/// About 256 offsets of this size fill the default `max.message.bytes`.
async fn commit_repeatedly(side: &mut Side, times: usize) {
    let partition = offset_commit::RequestPartition {
        committed_metadata: Some("x".repeat(4000)),
        ..Default::default()
    };
    let request = OffsetCommitRequest {
        group_id: side.group.clone(),
        topics: vec![offset_commit::RequestTopic {
            name: side.topic.clone(),
            topic_id: side.topic_id,
            partitions: vec![partition; times],
        }],
        ..Default::default()
    };
    let answers = side.call(&request).await.topics.remove(0).partitions;
    let codes: BTreeSet<_> = answers.iter().map(|part| part.error_code.0).collect();
    side.note(&format!("a commit of {times} large offsets"), codes);
}
