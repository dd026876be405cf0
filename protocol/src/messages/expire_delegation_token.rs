//! Ending a delegation token.

use bytes::Bytes;

use crate::ErrorCode;
use crate::schema::schema;

schema! {
    api EXPIRE_DELEGATION_TOKEN: ExpireDelegationTokenRequest => ExpireDelegationTokenResponse,
        versions 0..=2, flexible 2.., client_throttles 1..;

    /// Names the token by its HMAC, which is a password, so never log it.
    struct ExpireDelegationTokenRequest {
        hmac: Bytes [0..],
        /// Counted from now. Less than zero deletes the token at once.
        expiry_time_period_ms: i64 [0..],
    }

    /// When the token now expires. For one that was deleted, brokers differ in what they put here.
    struct ExpireDelegationTokenResponse {
        error_code: ErrorCode [0..],
        expiry_timestamp_ms: i64 [0..],
        throttle_time_ms: i32 [0..],
    }
}
