//! The public picture of a producer's health.

use crate::health::{LinkHealth, Problem};

/// How a producer is doing, at one moment. One that has nothing to send is healthy.
///
/// ```no_run
/// # fn example(producer: steady_kafka_client::Producer) {
/// let health = producer.health();
/// for problem in health.problems() {
///     eprintln!("{}: {problem}", problem.kind().as_str());
/// }
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ProducerHealth {
    pub(super) problems: Vec<Problem>,
    pub(super) links: Vec<LinkHealth>,
}

impl ProducerHealth {
    /// Whether there is no problem.
    pub fn is_healthy(&self) -> bool {
        self.problems.is_empty()
    }

    /// What is wrong, the likeliest causes first. Trouble that heals in seconds is not listed.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// What has been measured of the links to brokers.
    pub fn links(&self) -> &[LinkHealth] {
        &self.links
    }
}
