//! How a command fails, and with which exit code.

use std::cmp::max_by_key;
use std::fmt;
use std::process::ExitCode;

use steady_kafka::{Error, ErrorKind, Outcome};

use crate::remedy;

/// What shells add to the number of the signal that ended a program.
const SIGNALLED: u8 = 128;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// The last thing that a command says, and its exit code.
#[derive(Clone, Debug)]
pub struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    /// Exit 1: the work was not done.
    pub fn failed(message: impl Into<String>) -> Self {
        Self {
            code: 1,
            message: message.into(),
        }
    }

    /// Exit 2: bad usage or configuration.
    pub fn usage(message: impl Into<String>) -> Self {
        Self {
            code: 2,
            message: message.into(),
        }
    }

    /// Exit 3: at least one record may or may not have been stored.
    pub fn unknown(message: impl Into<String>) -> Self {
        Self {
            code: 3,
            message: message.into(),
        }
    }

    /// Exit 128 plus `signal`: a job that has an end did not reach it, and nothing else failed.
    pub fn cut_short(signal: u8, message: impl Into<String>) -> Self {
        Self {
            code: SIGNALLED + signal,
            message: message.into(),
        }
    }

    /// The result of two parts of one command: both messages, and the higher code. Any other
    /// failure outranks being cut short.
    pub fn gravest(first: Result, second: Result) -> Result {
        match (first, second) {
            (Err(first), Err(second)) if first.message != second.message => Err(Self {
                code: max_by_key(first.code, second.code, |&code| (code < SIGNALLED, code)),
                message: format!("{}. Also, {second}", first.message.trim_end_matches('.')),
            }),
            (first, second) => first.and(second),
        }
    }

    /// As `from`, with advice that fits one command better than the usual.
    pub fn advised(error: Error, advice: &str) -> Self {
        let message = format!("{}. {advice}", error.without_advice());
        Self {
            message,
            ..error.into()
        }
    }

    /// Puts `context` and a colon before the message.
    pub fn context(mut self, context: &str) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    /// Puts `sentence` after the message.
    pub fn adding(mut self, sentence: impl fmt::Display) -> Self {
        self.message = format!("{}. {sentence}", self.message.trim_end_matches('.'));
        self
    }

    pub fn exit_code(&self) -> ExitCode {
        self.code.into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let message = remedy::explain(&error);
        match (error.outcome(), error.kind()) {
            (Outcome::Unknown, _) => Self::unknown(message),
            (_, ErrorKind::Config) => Self::usage(message),
            _ => Self::failed(message),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
