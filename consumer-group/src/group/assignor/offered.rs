//! The assignors that a member offers: its application's own, and the built-in ones.

use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::messages::join_group;

use super::metadata::{Offer, custom_subscription, subscription};
use super::{DEFAULTS, KAFKAJS_ROUND_ROBIN, is_cooperative, unwritable};
use crate::custom_assignor::CustomAssignor;
use crate::settings::{Assignor, ConsumerSettings};

const MAX_NAME_BYTES: usize = 255;

/// An assignor of either kind.
#[derive(Clone, Debug, PartialEq)]
pub enum AnyAssignor {
    /// One that this client brings.
    BuiltIn(Assignor),
    /// The application's own.
    Custom(CustomAssignor),
}

impl AnyAssignor {
    pub(in crate::group) fn is_cooperative(&self) -> bool {
        match self {
            Self::BuiltIn(assignor) => is_cooperative(*assignor),
            Self::Custom(custom) => custom.is_cooperative,
        }
    }

    pub(in crate::group) fn custom(&self) -> Option<&CustomAssignor> {
        match self {
            Self::BuiltIn(_) => None,
            Self::Custom(custom) => Some(custom),
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::BuiltIn(assignor) => assignor.name(),
            Self::Custom(custom) => &custom.name,
        }
    }
}

impl From<Assignor> for AnyAssignor {
    fn from(assignor: Assignor) -> Self {
        Self::BuiltIn(assignor)
    }
}

/// Best first, and never empty.
#[derive(Debug)]
pub(crate) struct OfferedAssignors(Vec<AnyAssignor>);

impl OfferedAssignors {
    /// The custom assignors and then the chosen ones, or the defaults if there are neither.
    pub(crate) fn of(settings: &ConsumerSettings) -> Self {
        let built_in = match (&settings.custom_assignors[..], &settings.assignors[..]) {
            ([], []) => &DEFAULTS[..],
            (_, chosen) => chosen,
        };
        let custom = settings.custom_assignors.iter().cloned();
        let built_in = built_in.iter().copied().map(AnyAssignor::BuiltIn);
        Self(custom.map(AnyAssignor::Custom).chain(built_in).collect())
    }

    pub(crate) fn validate(&self) -> Result<()> {
        for CustomAssignor { name, .. } in self.0.iter().filter_map(AnyAssignor::custom) {
            let message = if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
                format!("the name of an assignor must have 1 to {MAX_NAME_BYTES} bytes")
            } else if self.names().filter(|(other, _)| *other == &**name).count() > 1 {
                format!("two of the assignors on offer have the name {name:?}")
            } else {
                continue;
            };
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(())
    }

    pub(in crate::group) fn all(&self) -> &[AnyAssignor] {
        &self.0
    }

    /// The one that is offered under this name.
    pub(in crate::group) fn named(&self, wanted: &str) -> Option<&AnyAssignor> {
        (self.names()).find_map(|(name, strategy)| (name == wanted).then_some(strategy))
    }

    /// The protocols of a JoinGroup request.
    pub(in crate::group) fn protocols(
        &self,
        offer: &Offer<'_>,
    ) -> Result<Vec<join_group::Protocol>> {
        let protocols = self.names().map(|(name, strategy)| {
            let metadata = match strategy {
                AnyAssignor::BuiltIn(assignor) => subscription(*assignor, offer),
                AnyAssignor::Custom(custom) => {
                    let user_data = custom.user_data(offer.topics)?;
                    custom_subscription(user_data, custom.is_cooperative, offer)
                }
            };
            Ok(join_group::Protocol {
                name: name.into(),
                metadata: metadata.map_err(unwritable)?,
            })
        });
        protocols.collect()
    }

    /// A member votes for the first of its protocols that every member offers. kafkajs's name comes
    /// last, so it gets that vote only in a group that has no other protocol in common.
    fn names(&self) -> impl Iterator<Item = (&str, &AnyAssignor)> {
        let standard = self.0.iter().map(|strategy| (strategy.name(), strategy));
        let round_robin = (self.0.iter()).find(|it| **it == Assignor::RoundRobin.into());
        standard.chain(round_robin.map(|strategy| (KAFKAJS_ROUND_ROBIN, strategy)))
    }
}
