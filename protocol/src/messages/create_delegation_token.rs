//! Making a delegation token (KIP-48).

use bytes::Bytes;

use crate::ErrorCode;
use crate::schema::schema;

schema! {
    api CREATE_DELEGATION_TOKEN: CreateDelegationTokenRequest => CreateDelegationTokenResponse,
        versions 0..=3, flexible 2.., client_throttles 1..;

    /// Asks for a token. With no owner's name it belongs to whoever asks.
    struct CreateDelegationTokenRequest {
        owner_principal_type: Option<String> [3..] = Some(String::new()),
        owner_principal_name: Option<String> [3..] = Some(String::new()),
        renewers: Vec<Principal> [0..],
        /// Zero or less is the broker's limit.
        max_lifetime_ms: i64 [0..],
    }

    /// Someone besides the owner who may renew or expire the token.
    struct Principal {
        principal_type: String [0..],
        principal_name: String [0..],
    }

    /// The token. Its HMAC is a password, so never log it.
    struct CreateDelegationTokenResponse {
        error_code: ErrorCode [0..],
        principal_type: String [0..],
        principal_name: String [0..],
        token_requester_principal_type: String [3..],
        token_requester_principal_name: String [3..],
        issue_timestamp_ms: i64 [0..],
        expiry_timestamp_ms: i64 [0..],
        max_timestamp_ms: i64 [0..],
        token_id: String [0..],
        hmac: Bytes [0..],
        throttle_time_ms: i32 [0..],
    }
}
