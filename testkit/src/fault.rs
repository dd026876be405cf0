//! Faults that strike chosen requests, and the script that decides which.
//!
//! A fault counts a request once, however many of its partitions it strikes.

use std::collections::BTreeMap;
use std::time::Duration;

use steady_kafka_protocol::ErrorCode;

use crate::Api;
use crate::serve::Call;

/// Something that goes wrong with a request; see [`TestCluster::inject`](crate::TestCluster::inject).
///
/// It strikes the next request of its kind, once, unless it is told otherwise.
///
/// ```
/// # use steady_kafka_testkit::{Api, Fault, code};
/// let fault = Fault::error(Api::PRODUCE, code::NOT_ENOUGH_REPLICAS).at_broker(1).after(2).times(5);
/// ```
#[derive(Clone, Debug)]
#[must_use = "a fault does nothing until it is injected"]
pub struct Fault {
    /// `None` strikes every kind.
    api: Option<Api>,
    effect: Effect,
    broker: Option<i32>,
    client_id: Option<String>,
    topic: Option<String>,
    partition: Option<i32>,
    skip: u64,
    times: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    Error(ErrorCode),
    ErrorAfterStoring(ErrorCode),
    LoseRequest,
    LoseReply,
    CutReply(usize),
    DelayRequest(Duration),
    DelayReply(Duration),
    Throttle(Duration),
}

impl Effect {
    fn name(self) -> &'static str {
        match self {
            Self::Error(_) => "error",
            Self::ErrorAfterStoring(_) => "error_after_storing",
            Self::LoseRequest => "lose_request",
            Self::LoseReply => "lose_reply",
            Self::CutReply(_) => "cut_reply",
            Self::DelayRequest(_) => "delay_request",
            Self::DelayReply(_) => "delay_reply",
            Self::Throttle(_) => "throttle",
        }
    }
}

impl Fault {
    fn new(api: Api, effect: Effect) -> Self {
        Self {
            api: Some(api),
            effect,
            broker: None,
            client_id: None,
            topic: None,
            partition: None,
            skip: 0,
            times: 1,
        }
    }

    /// The request has no effect, and everything in it is answered with this error code.
    pub fn error(api: Api, code: i16) -> Self {
        Self::new(api, Effect::Error(ErrorCode(code)))
    }

    /// Like [`error`](Self::error), for one topic of the request.
    pub fn topic_error(api: Api, topic: &str, code: i16) -> Self {
        Self {
            topic: Some(topic.to_owned()),
            ..Self::error(api, code)
        }
    }

    /// Like [`error`](Self::error), for one partition of the request.
    pub fn partition_error(api: Api, topic: &str, partition: i32, code: i16) -> Self {
        Self {
            partition: Some(partition),
            ..Self::topic_error(api, topic, code)
        }
    }

    /// A Produce request is stored and yet answered with this code, as when replication times out.
    pub fn error_after_storing(code: i16) -> Self {
        Self::new(Api::PRODUCE, Effect::ErrorAfterStoring(ErrorCode(code)))
    }

    /// The connection closes, and the request has no effect.
    pub fn lose_request(api: Api) -> Self {
        Self::new(api, Effect::LoseRequest)
    }

    /// No request of the client with this id arrives any more, until the faults are cleared. To the
    /// cluster that is a crash: nothing is committed, and its partitions move when its session ends.
    pub fn cut_off(client_id: &str) -> Self {
        Self {
            api: None,
            ..Self::lose_request(Api::METADATA)
                .for_client(client_id)
                .always()
        }
    }

    /// The request takes effect, and the connection closes in place of the reply.
    pub fn lose_reply(api: Api) -> Self {
        Self::new(api, Effect::LoseReply)
    }

    /// The request takes effect, and the connection closes after this many bytes of the reply, or
    /// before its last byte if it is no longer.
    pub fn cut_reply(api: Api, bytes: usize) -> Self {
        Self::new(api, Effect::CutReply(bytes))
    }

    /// The request takes effect this much later, even if its sender has hung up by then.
    pub fn delay_request(api: Api, delay: Duration) -> Self {
        Self::new(api, Effect::DelayRequest(delay))
    }

    /// The request takes effect at once, and its reply comes this much later.
    pub fn delay_reply(api: Api, delay: Duration) -> Self {
        Self::new(api, Effect::DelayReply(delay))
    }

    /// The reply reports an exceeded quota. An old broker sends it late; a newer one sends it at
    /// once and then reads nothing from the connection for that long.
    pub fn throttle(api: Api, time: Duration) -> Self {
        Self::new(api, Effect::Throttle(time))
    }

    /// Only requests to this broker count.
    pub fn at_broker(mut self, id: i32) -> Self {
        self.broker = Some(id);
        self
    }

    /// Only requests from the client with this id count.
    pub fn for_client(mut self, client_id: &str) -> Self {
        self.client_id = Some(client_id.to_owned());
        self
    }

    /// Spares this many requests first.
    pub fn after(mut self, requests: u64) -> Self {
        self.skip = requests;
        self
    }

    /// Strikes this many requests.
    pub fn times(mut self, requests: u64) -> Self {
        self.times = requests;
        self
    }

    /// Strikes until [`TestCluster::clear_faults`](crate::TestCluster::clear_faults).
    pub fn always(self) -> Self {
        self.times(u64::MAX)
    }

    fn matches(&self, call: &Call, place: Place<'_>) -> bool {
        self.api.is_none_or(|api| api.0 == call.key)
            && self.broker.is_none_or(|id| id == call.broker.0)
            && self
                .client_id
                .as_ref()
                .is_none_or(|id| *id == call.client_id)
            && self
                .topic
                .as_deref()
                .is_none_or(|topic| Some(topic) == place.0)
            && self.partition.is_none_or(|index| Some(index) == place.1)
    }
}

/// The topic and the partition that a part of a request is about, as far as it has them.
type Place<'a> = (Option<&'a str>, Option<i32>);

/// The faults in force, in the order of their injection.
#[derive(Default)]
pub(crate) struct Script {
    rules: Vec<Rule>,
    /// How many requests each kind of fault has struck.
    pub(crate) strikes: BTreeMap<&'static str, u64>,
}

struct Rule {
    fault: Fault,
    /// The last request that was counted, and whether it was struck.
    last: Option<(u64, bool)>,
}

impl Script {
    pub(crate) fn add(&mut self, fault: Fault) {
        self.rules.retain(|rule| rule.fault.times > 0);
        self.rules.push(Rule { fault, last: None });
    }

    pub(crate) fn clear(&mut self) {
        self.rules.clear();
    }

    /// How many faults have yet to strike at least once more.
    pub(crate) fn pending(&self) -> usize {
        self.rules
            .iter()
            .filter(|rule| rule.fault.times > 0)
            .count()
    }

    /// What happens to the request on its way in or out.
    pub(crate) fn in_transit(&mut self, call: &Call) -> Option<Effect> {
        self.strike(call, (None, None), |effect| match effect {
            Effect::Error(_) | Effect::ErrorAfterStoring(_) => None,
            _ => Some(effect),
        })
    }

    pub(crate) fn check(&mut self, call: &Call) -> Result<(), ErrorCode> {
        self.check_at(call, (None, None))
    }

    pub(crate) fn check_topic(&mut self, call: &Call, topic: &str) -> Result<(), ErrorCode> {
        self.check_at(call, (Some(topic), None))
    }

    pub(crate) fn check_partition(
        &mut self,
        call: &Call,
        topic: &str,
        index: i32,
    ) -> Result<(), ErrorCode> {
        self.check_at(call, (Some(topic), Some(index)))
    }

    pub(crate) fn check_after_storing(&mut self, call: &Call) -> Result<(), ErrorCode> {
        let code = |effect| match effect {
            Effect::ErrorAfterStoring(code) => Some(code),
            _ => None,
        };
        self.strike(call, (None, None), code).map_or(Ok(()), Err)
    }

    fn check_at(&mut self, call: &Call, place: Place<'_>) -> Result<(), ErrorCode> {
        let code = |effect| match effect {
            Effect::Error(code) => Some(code),
            _ => None,
        };
        self.strike(call, place, code).map_or(Ok(()), Err)
    }

    fn strike<T>(
        &mut self,
        call: &Call,
        place: Place<'_>,
        pick: impl Fn(Effect) -> Option<T>,
    ) -> Option<T> {
        self.rules.iter_mut().find_map(|rule| {
            let effect = pick(rule.fault.effect).filter(|_| rule.fault.matches(call, place))?;
            let before = rule.fault.times;
            let effect = rule.count(call.serial).then_some(effect)?;
            *self.strikes.entry(rule.fault.effect.name()).or_default() += before - rule.fault.times;
            Some(effect)
        })
    }
}

impl Rule {
    fn count(&mut self, request: u64) -> bool {
        if let Some((_, struck)) = self.last.filter(|&(last, _)| last == request) {
            return struck;
        }
        let fault = &mut self.fault;
        let struck = fault.skip == 0 && fault.times > 0;
        fault.skip = fault.skip.saturating_sub(1);
        fault.times -= u64::from(struck);
        self.last = Some((request, struck));
        struck
    }
}
