//! Which users have SCRAM passwords.

use crate::schema::schema;
use crate::{ErrorCode};

schema! {
    api DESCRIBE_USER_SCRAM_CREDENTIALS: DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse,
        versions 0..=0, flexible 0.., client_throttles 0..;

    /// Asks about some users, or with `None` about all.
    struct DescribeUserScramCredentialsRequest {
        users: Option<Vec<RequestUser>> [0..] = Some(Vec::new()),
    }

    /// One user.
    struct RequestUser {
        name: String [0..],
    }

    /// The users found.
    struct DescribeUserScramCredentialsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
        results: Vec<ResponseUser> [0..],
    }

    /// A user's credentials, without their secrets.
    struct ResponseUser {
        user: String [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
        credential_infos: Vec<Credential> [0..],
    }

    /// Mechanism 1 is SHA-256 and 2 is SHA-512.
    struct Credential {
        mechanism: i8 [0..],
        iterations: i32 [0..],
    }
}
