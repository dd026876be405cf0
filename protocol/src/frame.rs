//! Whole frames: a length, a header and a message.
//!
//! Bytes after the end of a response are ignored, as Apache's client ignores them. Where the layout
//! is a guess, the frame must be used up to its last byte, so that one is never taken for another.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::error::Problem;
use crate::field::{Field, Room};
use crate::wire::{self, Version};
use crate::{ApiKey, DecodeError, EncodeError, ErrorCode, Message, Request};

/// The part of a request's header that is the same in every API and version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    /// Which request follows.
    pub api_key: ApiKey,
    /// The layout that it has.
    pub api_version: i16,
    /// The response repeats it.
    pub correlation_id: i32,
    /// The sender's name for itself, for logs and quotas.
    pub client_id: Option<String>,
}

impl RequestHeader {
    /// Takes the header from a frame that has lost its length. The rest is for [`decode_request`].
    ///
    /// # Errors
    /// If the frame is too short or the client id is malformed.
    pub fn decode(input: &mut Bytes) -> Result<Self, DecodeError> {
        let mut header = Self {
            api_key: ApiKey(input.try_get_i16()?),
            api_version: input.try_get_i16()?,
            correlation_id: input.try_get_i32()?,
            client_id: None,
        };
        header
            .client_id
            .get(input, Version::classic(0), &mut Room::default())?;
        Ok(header)
    }
}

/// Appends a request with its length and header.
///
/// # Errors
/// If `version` cannot carry the request. `out` is then as it was.
pub fn encode_request<R: Request>(
    out: &mut BytesMut,
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &str,
) -> Result<(), EncodeError> {
    framed(out, |out| {
        put_request_header(
            out,
            R::KEY,
            Version::of::<R>(version),
            correlation_id,
            client_id,
        )?;
        request.encode(out, version)
    })
}

/// Reads what follows the correlation id in the answer to a request of `version`. Spare bytes at the
/// end are ignored: librdkafka's mock cluster writes one.
///
/// # Errors
/// If the bytes do not begin with such a response.
pub fn decode_response<R: Request>(
    after_correlation_id: Bytes,
    version: i16,
) -> Result<R::Response, DecodeError> {
    response::<R>(after_correlation_id, version, |mut body, version| {
        Message::decode(&mut body, version)
    })
}

/// [`decode_response`] for a caller that does not know whether the layout is the right one.
///
/// # Errors
/// If the bytes are anything but exactly one such response.
pub fn decode_response_exactly<R: Request>(
    after_correlation_id: Bytes,
    version: i16,
) -> Result<R::Response, DecodeError> {
    response::<R>(after_correlation_id, version, decode_all)
}

fn response<R: Request>(
    mut after_correlation_id: Bytes,
    version: i16,
    decode: fn(Bytes, i16) -> Result<R::Response, DecodeError>,
) -> Result<R::Response, DecodeError> {
    skip_tags(&mut after_correlation_id, response_header::<R>(version))?;
    let body = after_correlation_id;
    match (R::KEY, version) {
        // A broker that lacks the version cannot answer in it.
        (ApiKey::API_VERSIONS, _)
            if body.starts_with(&ErrorCode::UNSUPPORTED_VERSION.0.to_be_bytes()) =>
        {
            decode_all(body.clone(), 0).or_else(|_| decode(body, version))
        }
        // Kafka 0.9 forgets the throttle time when a request fails as a whole.
        (ApiKey::PRODUCE | ApiKey::FETCH, 1) => {
            decode_all(body.clone(), 1).or_else(|error| decode_all(body, 0).map_err(|_| error))
        }
        _ => decode(body, version),
    }
}

/// Reads what [`RequestHeader::decode`] left of a frame.
///
/// # Errors
/// If the bytes are anything but exactly one such request.
pub fn decode_request<R: Request>(mut rest: Bytes, version: i16) -> Result<R, DecodeError> {
    skip_tags(&mut rest, Version::of::<R>(version))?;
    decode_all(rest, version)
}

/// Appends a response with its length and header. A refusal of ApiVersions takes version 0.
///
/// # Errors
/// If `version` cannot carry the response. `out` is then as it was.
pub fn encode_response<R: Request>(
    out: &mut BytesMut,
    response: &R::Response,
    version: i16,
    correlation_id: i32,
) -> Result<(), EncodeError> {
    framed(out, |out| {
        out.put_i32(correlation_id);
        wire::put_no_tags(out, response_header::<R>(version));
        response.encode(out, version)
    })
}

pub(crate) fn put_request_header(
    out: &mut BytesMut,
    key: ApiKey,
    version: Version,
    correlation_id: i32,
    client_id: &str,
) -> Result<(), EncodeError> {
    out.put_i16(key.0);
    out.put_i16(version.number);
    out.put_i32(correlation_id);
    wire::put_str(Some(client_id), out, Version::classic(0))?;
    wire::put_no_tags(out, version);
    Ok(())
}

/// Fills in the four bytes at the front of `frame`.
pub(crate) fn set_length(frame: &mut [u8], len: usize) -> Result<(), EncodeError> {
    let max = i32::MAX as usize;
    let len = i32::try_from(len).map_err(|_| EncodeError::TooLong { len, max })?;
    if let Some(prefix) = frame.first_chunk_mut() {
        *prefix = len.to_be_bytes();
    }
    Ok(())
}

/// The header of an ApiVersions response never has tags: it is read before versions are agreed.
fn response_header<R: Request>(version: i16) -> Version {
    match R::KEY {
        ApiKey::API_VERSIONS => Version::classic(version),
        _ => Version::of::<R>(version),
    }
}

fn skip_tags(input: &mut Bytes, version: Version) -> Result<(), DecodeError> {
    wire::get_tags(input, version, |_, _| Ok(())).map_err(|error| error.within("the header"))
}

fn decode_all<M: Message>(mut input: Bytes, version: i16) -> Result<M, DecodeError> {
    let message = M::decode(&mut input, version)?;
    match input.len() {
        0 => Ok(message),
        left => Err(Problem::Trailing(left).into()),
    }
}

fn framed(
    out: &mut BytesMut,
    write: impl FnOnce(&mut BytesMut) -> Result<(), EncodeError>,
) -> Result<(), EncodeError> {
    let start = out.len();
    out.put_i32(0);
    write(out)
        .and_then(|()| {
            let (_, frame) = out.split_at_mut(start);
            set_length(frame, frame.len() - 4)
        })
        .inspect_err(|_| out.truncate(start))
}
