//! Making, changing and deleting a topic, and deleting a group: what is allowed and what is refused.

use steady_kafka_integration_tests::*;
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::*;

use super::Side;

const TIMEOUT_MS: i32 = 100_000;

pub async fn script(side: &mut Side) {
    if side.version < V0_10_2 {
        return;
    }
    let name = format!("{}-made", side.topic);
    for (what, name, partitions, replicas, limit) in [
        ("a bad name", "a/b", 1, 1, "9"),
        ("no partitions", &*name, 0, 1, "9"),
        ("too many replicas", &name, 1, 2, "9"),
        ("a bad setting", &name, 1, 1, "many"),
        ("a topic", &name, 2, 1, "9"),
        ("the same again", &name, 2, 1, "9"),
    ] {
        let topic = create_topics::RequestTopic {
            name: name.to_owned(),
            num_partitions: partitions,
            replication_factor: replicas,
            assignments: Vec::new(),
            configs: vec![create_topics::RequestConfig {
                name: "max.message.bytes".to_owned(),
                value: Some(limit.to_owned()),
            }],
        };
        let request = CreateTopicsRequest {
            topics: vec![topic],
            timeout_ms: TIMEOUT_MS,
            validate_only: false,
        };
        let code = side.call(&request).await.topics[0].error_code;
        // Brokers with ZooKeeper let the exception through as an unknown error.
        if what != "a bad setting" || side.version >= V4_4 {
            side.note(&format!("create {what}"), code);
        }
    }
    if side.version >= V0_11 {
        for offset in [1_000_000, 1, 0] {
            delete_records(side, offset).await;
        }
    }
    if side.version >= V2_3 {
        for (name, total) in [(&*name, 1), (&name, 3), ("missing", 3)] {
            grow(side, name, total).await;
        }
        for group in [side.group.clone(), side.group.clone()] {
            let request = DeleteGroupsRequest {
                groups_names: vec![group],
            };
            let code = side.call(&request).await.results[0].error_code;
            side.note("delete a group", code);
        }
    }
    for name in [&*name, "missing"] {
        let code = delete(side, name).await;
        side.note("delete a topic", code);
    }
}

async fn grow(side: &mut Side, name: &str, count: i32) {
    let request = CreatePartitionsRequest {
        topics: vec![create_partitions::RequestTopic {
            name: name.to_owned(),
            count,
            assignments: None,
        }],
        timeout_ms: TIMEOUT_MS,
        validate_only: false,
    };
    let code = side.call(&request).await.results[0].error_code;
    side.note(&format!("grow to {count}"), code);
}

async fn delete_records(side: &mut Side, offset: i64) {
    let request = DeleteRecordsRequest {
        topics: vec![delete_records::RequestTopic {
            name: side.topic.clone(),
            partitions: vec![delete_records::RequestPartition {
                partition_index: 0,
                offset,
            }],
        }],
        timeout_ms: TIMEOUT_MS,
    };
    let reply = side.call(&request).await;
    side.note(
        &format!("delete before {offset}"),
        &reply.topics[0].partitions,
    );
}

async fn delete(side: &Side, name: &str) -> ErrorCode {
    let mut request = DeleteTopicsRequest {
        timeout_ms: TIMEOUT_MS,
        ..Default::default()
    };
    match side.newest::<DeleteTopicsRequest>() {
        ..6 => request.topic_names.push(name.to_owned()),
        _ => request.topics.push(delete_topics::RequestTopic {
            name: Some(name.to_owned()),
            ..Default::default()
        }),
    }
    side.call(&request).await.responses[0].error_code
}
