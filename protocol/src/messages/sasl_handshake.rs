//! Agreeing on a SASL mechanism.

use crate::ErrorCode;
use crate::schema::schema;

schema! {
    api SASL_HANDSHAKE: SaslHandshakeRequest => SaslHandshakeResponse, versions 0..=1;

    /// Opens a login. After version 0 the tokens travel bare, with only a length before them.
    /// After version 1 they travel in SaslAuthenticate.
    struct SaslHandshakeRequest {
        mechanism: String [0..],
    }

    /// Whether the listener has that mechanism, and which ones it has.
    struct SaslHandshakeResponse {
        error_code: ErrorCode [0..],
        mechanisms: Vec<String> [0..],
    }
}
