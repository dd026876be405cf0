//! Access rules.
//!
//! Rules are deleted one by one, as they were listed. The protocol's filters would let one field
//! that was left out delete them all.

use std::fmt;
use std::str::FromStr;

use bytes::BytesMut;
use steady_kafka_protocol::Message;
use steady_kafka_protocol::messages::{
    CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest, create_acls, delete_acls,
};

use super::call::{Answers, Call, check_with, keys, mistake};
use super::facts::facts;
use super::operation::{Key, Operation};
use super::route::Route;
use super::{Admin, Results};
use crate::error::{Annotate, Error, ErrorKind, Result};

const LIST: Operation = Operation::reads("list ACLs", "Describe on the cluster");
const CREATE: Operation = Operation::sets("add the ACL", "Alter on the cluster");
const DELETE: Operation = Operation::once("delete the ACL", "Alter on the cluster");

const ANY: i8 = 1;
const DENY: i8 = 2;
const ALLOW: i8 = 3;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;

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

            fn from_code(code: i8) -> Self {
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
                Err(mistake(format!("{text:?} is not one of {}", [$($word),*].join(", "))))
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
        /// Whether it goes for every name that begins so.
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

    /// Makes it go for every name that begins with its own. Needs Kafka 2.0.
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

    /// Fails for a rule that would spoil a whole request of this version.
    fn wire(&self, version: i16) -> Result<create_acls::Creation> {
        if self.resource.code() <= ANY || self.operation.code() <= ANY {
            return Err(mistake(
                "a rule needs one kind of resource and one operation",
            ));
        }
        let creation = create_acls::Creation {
            resource_type: self.resource.code(),
            resource_name: self.name.clone(),
            resource_pattern_type: if self.is_prefixed { PREFIXED } else { LITERAL },
            principal: self.principal.clone(),
            host: self.host.clone(),
            operation: self.operation.code(),
            permission_type: if self.allows { ALLOW } else { DENY },
        };
        let alone = CreateAclsRequest {
            creations: vec![creation.clone()],
        };
        alone.encode(&mut BytesMut::new(), version).map_err(|why| {
            Error::new(
                ErrorKind::Unsupported,
                format!("this broker cannot be told it: {why}"),
            )
        })?;
        Ok(creation)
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

impl Key for Acl {
    fn blame(&self, verb: &str, error: Error) -> Error {
        error.context(format_args!("cannot {verb} ({self})"))
    }
}

impl Admin {
    /// Every rule, sorted. Needs Kafka 0.11.
    ///
    /// # Errors
    ///
    /// With the code `SECURITY_DISABLED` if the brokers have no authorizer. Also see [`Admin`].
    pub async fn list_acls(&self) -> Result<Vec<Acl>> {
        self.run_one(LIST, Route::Any, list).await
    }

    /// Adds rules. One that exists already is no error. Needs Kafka 0.11.
    pub async fn create_acls(&self, rules: impl IntoIterator<Item = Acl>) -> Results<Acl> {
        self.run(CREATE, keys(rules), |_| Route::Any, create).await
    }

    /// Deletes exactly these rules, and says of each whether it existed. Needs Kafka 0.11.
    pub async fn delete_acls(&self, rules: impl IntoIterator<Item = Acl>) -> Results<Acl, bool> {
        self.run(DELETE, keys(rules), |_| Route::Any, delete).await
    }
}

async fn list(call: Call) -> Result<Vec<Acl>> {
    let request = DescribeAclsRequest {
        resource_type_filter: ANY,
        resource_name_filter: None,
        pattern_type_filter: if call.version::<DescribeAclsRequest>()? == 0 {
            LITERAL
        } else {
            ANY
        },
        principal_filter: None,
        host_filter: None,
        operation: ANY,
        permission_type: ANY,
    };
    let reply = call.send(&request).await?;
    check_with(reply.error_code, reply.error_message)?;
    let mut rules = Vec::new();
    for resource in reply.resources {
        rules.extend(resource.acls.into_iter().map(|rule| Acl {
            resource: AclResource::from_code(resource.resource_type),
            name: resource.resource_name.clone(),
            is_prefixed: resource.pattern_type == PREFIXED,
            principal: rule.principal,
            host: rule.host,
            operation: AclOperation::from_code(rule.operation),
            allows: rule.permission_type == ALLOW,
        }));
    }
    rules.sort();
    Ok(rules)
}

/// Rules, each with something that goes with it.
type With<T> = Vec<(Acl, T)>;

/// Parts the rules that can be sent from the answers for those that cannot.
fn sift<V>(rules: Vec<(Acl, ())>, version: i16) -> (With<create_acls::Creation>, With<Result<V>>) {
    let (mut sendable, mut refused) = (Vec::new(), Vec::new());
    for (rule, ()) in rules {
        match rule.wire(version) {
            Ok(wire) => sendable.push((rule, wire)),
            Err(error) => refused.push((rule, Err(error))),
        }
    }
    (sendable, refused)
}

async fn create(call: Call, rules: Vec<(Acl, ())>) -> Answers<Acl> {
    let (sendable, mut answers) = sift(rules, call.version::<CreateAclsRequest>()?);
    let (rules, creations): (Vec<_>, _) = sendable.into_iter().unzip();
    if !rules.is_empty() {
        let reply = call
            .send(&CreateAclsRequest { creations })
            .await?
            .results
            .into_iter();
        answers.extend(
            rules
                .into_iter()
                .zip(reply.map(|r| check_with(r.error_code, r.error_message))),
        );
    }
    Ok(answers)
}

async fn delete(call: Call, rules: Vec<(Acl, ())>) -> Answers<Acl, bool> {
    // The versions of the two requests differ in the same ways.
    let (sendable, mut answers) = sift(rules, call.version::<DeleteAclsRequest>()?);
    let filter = |rule: create_acls::Creation| delete_acls::Filter {
        resource_type_filter: rule.resource_type,
        resource_name_filter: Some(rule.resource_name),
        pattern_type_filter: rule.resource_pattern_type,
        principal_filter: Some(rule.principal),
        host_filter: Some(rule.host),
        operation: rule.operation,
        permission_type: rule.permission_type,
    };
    let (rules, filters): (Vec<_>, _) = sendable
        .into_iter()
        .map(|(rule, wire)| (rule, filter(wire)))
        .unzip();
    let existed = |mut result: delete_acls::FilterResult| {
        check_with(result.error_code, result.error_message)?;
        let matched = result.matching_acls.pop();
        matched.map_or(Ok(false), |m| {
            check_with(m.error_code, m.error_message).map(|()| true)
        })
    };
    if !rules.is_empty() {
        let reply = call.send(&DeleteAclsRequest { filters }).await?;
        answers.extend(
            rules
                .into_iter()
                .zip(reply.filter_results.into_iter().map(existed)),
        );
    }
    Ok(answers)
}
