//! Writes a Produce request as chunks for a vectored write, so that large batches are not copied.
//!
//! The chunks, joined, are the bytes that [`frame::encode_request`] makes of the same request.

use bytes::{BufMut, Bytes, BytesMut};

use crate::field::Field;
use crate::messages::ProduceRequest;
use crate::wire::{self, Prefix, Version};
use crate::{EncodeError, Request, TopicId, frame};

/// A body smaller than this costs less to copy than to give a chunk of its own.
const CHAIN_FROM: usize = 2048;

/// The fields of a request that come before its topics.
#[derive(Clone, Copy, Debug)]
pub struct ProduceHead<'a> {
    /// Needs version 3.
    pub transactional_id: Option<&'a str>,
    /// -1 waits for all replicas in sync and 1 for the leader. 0 gets no response.
    pub acks: i16,
    /// How long the broker may wait for the replicas.
    pub timeout_ms: i32,
}

/// The batches for one topic.
#[derive(Clone, Debug)]
pub struct TopicData<'a> {
    /// Sent up to version 12.
    pub name: &'a str,
    /// Sent from version 13.
    pub id: TopicId,
    /// One batch for each partition.
    pub partitions: Vec<PartitionData<'a>>,
}

/// The batch for one partition.
#[derive(Clone, Debug)]
pub struct PartitionData<'a> {
    /// The partition.
    pub index: i32,
    /// The batch's header, or nothing if `body` is a message set.
    pub header: &'a [u8],
    /// The rest of the batch.
    pub body: Bytes,
}

/// A whole frame, with its length and header. No chunk is empty.
///
/// # Errors
/// If `version` cannot carry the request, or something is too long for its length prefix.
pub fn encode(
    head: &ProduceHead<'_>,
    topics: &[TopicData<'_>],
    version: i16,
    correlation_id: i32,
    client_id: &str,
) -> Result<Vec<Bytes>, EncodeError> {
    ProduceRequest::VERSIONS.require(version)?;
    let version = Version::of::<ProduceRequest>(version);
    let mut out = BytesMut::with_capacity(256);
    // Each large body, and where in `out` it belongs.
    let mut chained = Vec::new();

    out.put_i32(0);
    frame::put_request_header(
        &mut out,
        ProduceRequest::KEY,
        version,
        correlation_id,
        client_id,
    )?;
    if version.number >= 3 {
        wire::put_str(head.transactional_id, &mut out, version)?;
    } else if head.transactional_id.is_some() {
        return Err(EncodeError::FieldNotInVersion {
            field: "ProduceRequest.transactional_id",
            version: version.number,
        });
    }
    out.put_i16(head.acks);
    out.put_i32(head.timeout_ms);
    Prefix::Long.put(Some(topics.len()), &mut out, version)?;
    for topic in topics {
        if version.number >= 13 {
            topic.id.put(&mut out, version)?;
        } else {
            wire::put_str(Some(topic.name), &mut out, version)?;
        }
        Prefix::Long.put(Some(topic.partitions.len()), &mut out, version)?;
        for PartitionData {
            index,
            header,
            body,
        } in &topic.partitions
        {
            out.put_i32(*index);
            Prefix::Long.put(Some(header.len() + body.len()), &mut out, version)?;
            out.put_slice(header);
            if body.len() < CHAIN_FROM {
                out.put_slice(body);
            } else {
                chained.push((out.len(), body));
            }
            wire::put_no_tags(&mut out, version);
        }
        wire::put_no_tags(&mut out, version);
    }
    wire::put_no_tags(&mut out, version);

    let len = out.len() - 4 + chained.iter().map(|(_, body)| body.len()).sum::<usize>();
    frame::set_length(&mut out, len)?;

    let out = out.freeze();
    let mut chunks = Vec::with_capacity(2 * chained.len() + 1);
    let mut start = 0;
    for (end, body) in chained {
        chunks.extend([out.slice(start..end), body.clone()]);
        start = end;
    }
    if start < out.len() {
        chunks.push(out.slice(start..));
    }
    Ok(chunks)
}
