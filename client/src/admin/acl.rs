//! One access rule, and the words and codes for its parts.

use std::fmt;
use std::str::FromStr;

use super::call::invalid_argument;
use super::facts::facts;
use crate::error::{Error, Result};

macro_rules! codes {
    ($($(#[$doc:meta])* $name:ident { $($code:literal $variant:ident $word:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("Written `", $word, "`.")] $variant,)*
            /// One that this release does not know, by its code in the protocol.
            Other(i8),
        }

        impl $name {
            pub(crate) fn code(self) -> i8 {
                match self {
                    $(Self::$variant => $code,)*
                    Self::Other(code) => code,
                }
            }

            pub(super) fn from_code(code: i8) -> Self {
                match code {
                    $($code => Self::$variant,)*
                    code => Self::Other(code),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant => f.write_str($word),)*
                    Self::Other(code) => write!(f, "code-{code}"),
                }
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let plain = |word: &str| word.replace(['-', '_'], "").to_ascii_lowercase();
                $(if plain(text) == plain($word) {
                    return Ok(Self::$variant);
                })*
                Err(invalid_argument(format!("{text:?} is not one of {}", [$($word),*].join(", "))))
            }
        }
    )*};
}

codes! {
    /// The kind of thing that a rule is about. The cluster's name is `kafka-cluster`.
    AclResource {
        2 Topic "topic",
        3 Group "group",
        4 Cluster "cluster",
        5 TransactionalId "transactional-id",
        6 DelegationToken "delegation-token",
        7 User "user",
    }

    /// What a rule allows or denies.
    AclOperation {
        2 All "all",
        3 Read "read",
        4 Write "write",
        5 Create "create",
        6 Delete "delete",
        7 Alter "alter",
        8 Describe "describe",
        9 ClusterAction "cluster-action",
        10 DescribeConfigs "describe-configs",
        11 AlterConfigs "alter-configs",
        12 IdempotentWrite "idempotent-write",
        13 CreateTokens "create-tokens",
        14 DescribeTokens "describe-tokens",
    }
}

facts! {
    /// One access rule.
    ///
    /// ```
    /// # use steady_kafka_client::admin::{Acl, AclOperation, AclResource};
    /// let rule = Acl::allow("User:billing", AclOperation::Read, AclResource::Topic, "orders.").prefixed();
    /// assert_eq!(rule.host(), "*");
    /// ```
    #[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
    struct Acl {
        /// The kind of thing that it is about.
        resource: AclResource,
        /// That thing's name, or `*` for all.
        name: String => &str,
        /// Whether it applies to every name that begins so.
        is_prefixed: bool,
        /// Whom it is about, as in `User:billing`.
        principal: String => &str,
        /// The address that they connect from, or `*` for any.
        host: String => &str,
        /// What they may or may not do.
        operation: AclOperation,
        /// Whether it allows. A rule that denies wins over any that allows.
        allows: bool,
    }
}

impl Acl {
    /// A rule that allows, from any host.
    pub fn allow(
        principal: impl Into<String>,
        operation: AclOperation,
        resource: AclResource,
        name: impl Into<String>,
    ) -> Self {
        Self {
            resource,
            name: name.into(),
            is_prefixed: false,
            principal: principal.into(),
            host: "*".into(),
            operation,
            allows: true,
        }
    }

    /// A rule that denies, from any host.
    pub fn deny(
        principal: impl Into<String>,
        operation: AclOperation,
        resource: AclResource,
        name: impl Into<String>,
    ) -> Self {
        Self {
            allows: false,
            ..Self::allow(principal, operation, resource, name)
        }
    }

    /// Makes it apply to every name that begins with its own. Needs Kafka 2.0.
    #[must_use]
    pub fn prefixed(self) -> Self {
        Self {
            is_prefixed: true,
            ..self
        }
    }

    /// Limits it to clients at one IP address.
    #[must_use]
    pub fn only_from(self, host: impl Into<String>) -> Self {
        Self {
            host: host.into(),
            ..self
        }
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            resource,
            name,
            principal,
            host,
            operation,
            ..
        } = self;
        let verdict = if self.allows { "allow" } else { "deny" };
        let prefix = if self.is_prefixed { " prefix" } else { "" };
        write!(
            f,
            "{verdict} {principal:?} from {host:?} to {operation} {resource}{prefix} {name:?}"
        )
    }
}
