//! Setting and removing SCRAM passwords.

use bytes::Bytes;

use crate::schema::schema;
use crate::{ErrorCode};

schema! {
    api ALTER_USER_SCRAM_CREDENTIALS: AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse,
        versions 0..=0, flexible 0.., client_throttles 0..;

    /// Changes to make, at most one for each user.
    struct AlterUserScramCredentialsRequest {
        deletions: Vec<Deletion> [0..],
        upsertions: Vec<Upsertion> [0..],
    }

    /// A password to remove. Mechanism 1 is SHA-256 and 2 is SHA-512.
    struct Deletion {
        name: String [0..],
        mechanism: i8 [0..],
    }

    /// A password to set. The salted form is enough to log in, so never log it.
    struct Upsertion {
        name: String [0..],
        mechanism: i8 [0..],
        iterations: i32 [0..],
        salt: Bytes [0..],
        salted_password: Bytes [0..],
    }

    /// Which changes were made.
    struct AlterUserScramCredentialsResponse {
        throttle_time_ms: i32 [0..],
        results: Vec<ResponseUser> [0..],
    }

    /// The result for one user.
    struct ResponseUser {
        user: String [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
    }
}
