//! The transaction coordinator: epochs, repeated and contrary endings, and taking an id over.

use std::time::Duration;

use steady_kafka_integration_tests::*;
use steady_kafka_protocol::messages::*;
use steady_kafka_protocol::{ErrorCode, ProducerEpoch, ProducerId};

use super::Side;

pub type Holder = (ProducerId, ProducerEpoch);

pub async fn script(side: &mut Side) {
    if side.version < V0_11 {
        return;
    }
    let mut find = FindCoordinatorRequest {
        key_type: 1,
        ..Default::default()
    };
    match side.newest::<FindCoordinatorRequest>() {
        4.. => find.coordinator_keys = vec![side.group.clone()],
        _ => find.key = side.group.clone(),
    }
    side.call(&find).await;
    let first = init(side, Holder::default()).await;
    end(side, "commit with nothing open", first, true).await;
    add(side, first).await;
    let next = end(side, "commit", first, true).await;
    end(side, "the same again", first, true).await;
    end(side, "the opposite", first, false).await;
    add(side, next).await;
    let successor = init(side, Holder::default()).await;
    end(side, "commit after a takeover", next, true).await;
    end(side, "abort after a takeover", next, false).await;
    if side.version >= V2_8 {
        init(side, next).await;
        init(side, successor).await;
        init(side, successor).await;
    }
}

/// A real coordinator takes a moment to load, and to write its markers.
pub async fn settled<T>(ask: impl AsyncFn() -> (ErrorCode, T)) -> (ErrorCode, T) {
    let asking = async {
        loop {
            match ask().await {
                (code, _) if code.is_retriable() => {
                    tokio::time::sleep(Duration::from_millis(20)).await
                }
                answer => return answer,
            }
        }
    };
    in_time("the coordinator", asking).await
}

pub async fn init(side: &mut Side, (producer_id, producer_epoch): Holder) -> Holder {
    let request = InitProducerIdRequest {
        transactional_id: Some(side.group.clone()),
        transaction_timeout_ms: 600_000,
        producer_id,
        producer_epoch,
    };
    let (code, holder) = settled(async || {
        let reply = side.call(&request).await;
        (reply.error_code, (reply.producer_id, reply.producer_epoch))
    })
    .await;
    side.note(
        &format!("the epoch after {producer_epoch}"),
        (code, holder.1),
    );
    holder
}

async fn add(side: &mut Side, (producer_id, producer_epoch): Holder) {
    let request = AddOffsetsToTxnRequest {
        transactional_id: side.group.clone(),
        producer_id,
        producer_epoch,
        group_id: side.group.clone(),
    };
    let (code, ()) = settled(async || (side.call(&request).await.error_code, ())).await;
    side.note("add a group", code);
}

async fn end(side: &mut Side, what: &str, holder: Holder, committed: bool) -> Holder {
    let request = EndTxnRequest {
        transactional_id: side.group.clone(),
        producer_id: holder.0,
        producer_epoch: holder.1,
        committed,
    };
    let (code, epoch) = settled(async || {
        let reply = side.call(&request).await;
        (reply.error_code, reply.producer_epoch)
    })
    .await;
    side.note(what, (code, epoch));
    (holder.0, holder.1.max(epoch))
}
