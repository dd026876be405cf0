//! Which delegation tokens there are.

use bytes::Bytes;

use super::create_delegation_token::Principal;
use crate::ErrorCode;
use crate::schema::schema;

schema! {
    api DESCRIBE_DELEGATION_TOKEN: DescribeDelegationTokenRequest => DescribeDelegationTokenResponse,
        versions 0..=3, flexible 2.., client_throttles 1..;

    /// Asks about the tokens that some principals own or may renew, or with `None` about all.
    struct DescribeDelegationTokenRequest {
        owners: Option<Vec<Principal>> [0..] = Some(Vec::new()),
    }

    /// The tokens that the caller may see.
    struct DescribeDelegationTokenResponse {
        error_code: ErrorCode [0..],
        tokens: Vec<Token> [0..],
        throttle_time_ms: i32 [0..],
    }

    /// One token. Its HMAC is a password, so never log it.
    struct Token {
        principal_type: String [0..],
        principal_name: String [0..],
        token_requester_principal_type: String [3..],
        token_requester_principal_name: String [3..],
        issue_timestamp: i64 [0..],
        expiry_timestamp: i64 [0..],
        max_timestamp: i64 [0..],
        token_id: String [0..],
        hmac: Bytes [0..],
        renewers: Vec<Principal> [0..],
    }
}
