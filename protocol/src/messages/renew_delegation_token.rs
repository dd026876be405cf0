//! Putting off the expiry of a delegation token.

use bytes::Bytes;

use crate::ErrorCode;
use crate::schema::schema;

schema! {
    api RENEW_DELEGATION_TOKEN: RenewDelegationTokenRequest => RenewDelegationTokenResponse,
        versions 0..=2, flexible 2.., client_throttles 1..;

    /// Names the token by its HMAC, which is a password, so never log it.
    struct RenewDelegationTokenRequest {
        hmac: Bytes [0..],
        /// Counted from now. Less than zero is the broker's default.
        renew_period_ms: i64 [0..],
    }

    /// When the token now expires.
    struct RenewDelegationTokenResponse {
        error_code: ErrorCode [0..],
        expiry_timestamp_ms: i64 [0..],
        throttle_time_ms: i32 [0..],
    }
}
