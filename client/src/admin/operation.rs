//! What a call does, and how its errors name the item and the remedy.

use super::retry::Effect;
use crate::TopicPartition;
use crate::error::{Annotate, Error, ErrorKind};

/// Whether a change is made, or the broker only says whether it would be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Execute,
    Validate,
}

/// What a call does, for its retries and its errors.
#[derive(Clone, Copy)]
pub(super) struct Operation {
    /// Completes "cannot ...", before the item's name.
    pub(super) verb: &'static str,
    /// Completes "It takes the right to ...".
    pub(super) right: &'static str,
    pub(super) effect: Effect,
}

impl Operation {
    pub(super) const fn reads(verb: &'static str, right: &'static str) -> Self {
        Self {
            verb,
            right,
            effect: Effect::Reads,
        }
    }

    pub(super) const fn sets(verb: &'static str, right: &'static str) -> Self {
        Self {
            verb,
            right,
            effect: Effect::Sets,
        }
    }

    pub(super) const fn once(verb: &'static str, right: &'static str) -> Self {
        Self {
            verb,
            right,
            effect: Effect::Once,
        }
    }

    pub(super) fn under(self, mode: Mode) -> Self {
        match mode {
            Mode::Execute => self,
            Mode::Validate => Self::reads(self.verb, self.right),
        }
    }

    pub(super) fn failed(&self, key: &impl Key, error: Error) -> Error {
        let error = key.add_context(self.verb, error);
        match error.kind() {
            ErrorKind::Denied => error.advice(format_args!("It takes the right to {}", self.right)),
            _ => error,
        }
    }
}

/// What results are keyed by.
pub(super) trait Key: Clone + Ord + Send + Sync + 'static {
    /// Puts "cannot `verb` this item" before the error.
    fn add_context(&self, verb: &str, error: Error) -> Error;
}

impl Key for () {
    fn add_context(&self, verb: &str, error: Error) -> Error {
        error.context(format_args!("cannot {verb}"))
    }
}

impl Key for i32 {
    fn add_context(&self, verb: &str, error: Error) -> Error {
        error.context(format_args!("cannot {verb} {self}"))
    }
}

impl Key for String {
    fn add_context(&self, verb: &str, error: Error) -> Error {
        error.context(format_args!("cannot {verb} {self:?}"))
    }
}

impl Key for TopicPartition {
    fn add_context(&self, verb: &str, error: Error) -> Error {
        let error = error.context(format_args!("cannot {verb} {self}"));
        error.with_partition(&self.topic, self.partition)
    }
}
