//! How a result reads on the wire: a code, and in some replies a reason.

use std::fmt::Display;

use steady_kafka_protocol::ErrorCode;

#[derive(Clone)]
pub(super) struct Refusal(ErrorCode, Option<String>);

impl From<ErrorCode> for Refusal {
    fn from(code: ErrorCode) -> Self {
        Self(code, None)
    }
}

pub(super) fn because<Why: Display>(code: ErrorCode) -> impl Fn(Why) -> Refusal {
    move |why| Refusal(code, Some(why.to_string()))
}

pub(super) fn verdict<T>(result: &Result<T, Refusal>) -> (ErrorCode, Option<String>) {
    match result {
        Ok(_) => (ErrorCode::NONE, None),
        Err(Refusal(code, why)) => (*code, why.clone()),
    }
}

pub(super) fn code_of<T>(result: &Result<T, ErrorCode>) -> ErrorCode {
    result.as_ref().err().copied().unwrap_or(ErrorCode::NONE)
}
