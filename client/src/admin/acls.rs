//! Listing, adding and deleting access rules.
//!
//! Rules are deleted one by one, as they were listed. The protocol's filters would let one field
//! that was left out delete them all.

use bytes::BytesMut;
use steady_kafka_protocol::Message;
use steady_kafka_protocol::messages::{
    CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest, create_acls, delete_acls,
};

use super::call::{Answers, BrokerCall, check_with, invalid_argument, keys};
use super::operation::{Key, Operation};
use super::route::Route;
use super::{Acl, AclOperation, AclResource, Admin, Results};
use crate::error::{Annotate, Error, ErrorKind, Result};

const LIST: Operation = Operation::reads("list ACLs", "Describe on the cluster");
const CREATE: Operation = Operation::sets("add the ACL", "Alter on the cluster");
const DELETE: Operation = Operation::once("delete the ACL", "Alter on the cluster");

const ANY: i8 = 1;
const DENY: i8 = 2;
const ALLOW: i8 = 3;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;

impl Acl {
    /// Refuses a rule that would make the broker reject a whole request of this version.
    fn wire(&self, version: i16) -> Result<create_acls::Creation> {
        if self.resource.code() <= ANY || self.operation.code() <= ANY {
            return Err(invalid_argument(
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

impl Key for Acl {
    fn add_context(&self, verb: &str, error: Error) -> Error {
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

async fn list(call: BrokerCall) -> Result<Vec<Acl>> {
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

/// Rules, each paired with its request entry or its result.
type With<T> = Vec<(Acl, T)>;

/// Separates the rules that can be sent from those that cannot, which get their errors at once.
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

async fn create(call: BrokerCall, rules: Vec<(Acl, ())>) -> Answers<Acl> {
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

async fn delete(call: BrokerCall, rules: Vec<(Acl, ())>) -> Answers<Acl, bool> {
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
