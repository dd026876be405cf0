//! What the doctor found, in the order in which a client would run into it.

use std::fmt;

use crate::admin::facts::facts;
use crate::error::{Annotate, Error, Result};

/// What a [`Check`] looked at. A step can only work if those before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Step {
    /// The properties allow both producers and consumers to be built.
    Settings,
    /// A broker's name has an address.
    Dns,
    /// Its port accepts a connection.
    Tcp,
    /// The two sides agree on TLS and accept each other's certificates.
    Tls,
    /// The login is accepted.
    Sasl,
    /// The broker speaks Kafka, and of which age.
    Versions,
    /// The cluster says which brokers and topics it has.
    Metadata,
    /// The topics exist, and each partition has a leader.
    Leaders,
    /// Enough replicas are in sync.
    Replicas,
    /// Groups have a coordinator.
    Coordinator,
    /// This principal may use the topics and the group.
    Rights,
    /// Records can be fetched, and how fast.
    Link,
    /// An acknowledged record survives the loss of a broker.
    Durability,
    /// The group reads, or why it does not.
    Lag,
    /// The group reads records before they are deleted.
    Retention,
    /// The configured partitioner places keys where they are already.
    Partitioner,
}

/// How a [`Check`] came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// All is well.
    Ok,
    /// It could not be told, for want of a right, of data or of a newer broker.
    Unknown,
    /// A risk that stops nothing today.
    Warning,
    /// Something does not work.
    Failed,
}

macro_rules! display_in_lower_case {
    ($($name:ident),*) => {$(
        /// Its name in lower case, which is stable.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!("{self:?}").to_ascii_lowercase())
            }
        }
    )*};
}

display_in_lower_case!(Step, Status);

facts! {
    /// One finding.
    struct Check {
        /// What was looked at.
        step: Step,
        /// How it came out.
        status: Status,
        /// What was found and what to do, for people. The wording may change.
        message: String => &str,
        /// For a failure, the error that a client would meet.
        error: Option<Error> => Option<&Error>,
        /// For [`Step::Link`], the measured rate from a broker.
        bytes_per_second: Option<u64>,
    }
}

impl Check {
    fn new(step: Step, status: Status, message: impl fmt::Display) -> Self {
        Self {
            step,
            status,
            message: message.to_string(),
            error: None,
            bytes_per_second: None,
        }
    }

    pub(super) fn ok(step: Step, message: impl fmt::Display) -> Self {
        Self::new(step, Status::Ok, message)
    }

    pub(super) fn unknown(step: Step, message: impl fmt::Display) -> Self {
        Self::new(step, Status::Unknown, message)
    }

    pub(super) fn warning(step: Step, message: impl fmt::Display) -> Self {
        Self::new(step, Status::Warning, message)
    }

    pub(super) fn failed(step: Step, error: Error) -> Self {
        Self {
            error: Some(error.clone()),
            ..Self::new(step, Status::Failed, error)
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:7}  {:11}  {}", self.status, self.step, self.message)
    }
}

/// All that a [`Doctor`](super::Doctor) found. It displays as one line for each check.
#[derive(Clone, Debug)]
#[must_use = "it may hold failures"]
pub struct Report(Vec<Check>);

impl Report {
    pub(super) fn new(mut checks: Vec<Check>) -> Self {
        checks.sort_by_key(Check::step);
        Self(checks)
    }

    /// Every check, in the order of the steps.
    pub fn checks(&self) -> &[Check] {
        &self.0
    }

    /// The failure to mend first, since later ones often follow from it.
    pub fn first_failure(&self) -> Option<&Check> {
        self.0.iter().find(|check| check.status == Status::Failed)
    }

    /// The risks that stop nothing today.
    pub fn warnings(&self) -> impl Iterator<Item = &Check> {
        self.0
            .iter()
            .filter(|check| check.status == Status::Warning)
    }

    /// For a service that would rather not start than run into a failure.
    ///
    /// # Errors
    ///
    /// That of the [first failure](Self::first_failure), with its step.
    pub fn require_no_failure(&self) -> Result<()> {
        match self.first_failure() {
            Some(Check {
                step,
                error: Some(error),
                ..
            }) => Err(error
                .clone()
                .context(format_args!("the first step that fails is {step}"))),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|check| writeln!(f, "{check}"))
    }
}

/// Lists a few of `items`, and counts the rest.
pub(super) fn some_of(items: &[impl fmt::Display]) -> String {
    const SHOWN: usize = 5;
    let shown: Vec<_> = items.iter().take(SHOWN).map(ToString::to_string).collect();
    match items.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `1 topic` or `2 topics`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
