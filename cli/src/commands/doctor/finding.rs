//! One line of the doctor's report.

use serde_json::{Value, json};
use steady_kafka::Error;
use steady_kafka::doctor::{Check, Status};

use crate::terminal;

/// A [`Check`] of the library, or one that the command has made.
pub struct Finding {
    pub step: String,
    pub status: Status,
    pub message: String,
    pub error: Option<Error>,
    pub bytes_per_second: Option<u64>,
}

impl From<&Check> for Finding {
    fn from(check: &Check) -> Self {
        Self {
            step: check.step().to_string(),
            status: check.status(),
            message: check.message().into(),
            error: check.error().cloned(),
            bytes_per_second: check.bytes_per_second(),
        }
    }
}

impl Finding {
    pub fn as_line(&self) -> String {
        let message = terminal::escaped(&self.message);
        format!("{:7}  {:11}  {message}\n", self.status, self.step)
    }

    pub fn as_json(&self) -> Value {
        let error = self.error.as_ref();
        json!({
            "step": self.step,
            "status": self.status.to_string(),
            "message": self.message,
            "broker": error.and_then(|error| error.broker()),
            "topic": error.and_then(|error| error.topic()),
            "partition": error.and_then(|error| error.partition()),
            "bytes_per_second": self.bytes_per_second,
        })
    }
}
