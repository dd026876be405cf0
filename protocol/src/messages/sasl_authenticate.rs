//! The steps of a SASL login.

use bytes::Bytes;

use crate::ErrorCode;
use crate::schema::schema;

schema! {
    api SASL_AUTHENTICATE: SaslAuthenticateRequest => SaslAuthenticateResponse,
        versions 0..=2, flexible 2..;

    /// Carries one token of the client's. It may hold a password, so never log it.
    struct SaslAuthenticateRequest {
        auth_bytes: Bytes [0..],
    }

    /// The broker's token, or its refusal.
    struct SaslAuthenticateResponse {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
        auth_bytes: Bytes [0..],
        /// How long the login lasts (KIP-368). Zero is for ever.
        session_lifetime_ms: i64 [1.., ignorable],
    }
}
