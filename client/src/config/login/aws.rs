//! Amazon MSK's IAM access control, from the options of AWS's library for Java or from `sasl.aws.*`.
//!
//! A setting that chooses an identity is honoured or refused. It is never passed over, since the
//! default credentials would then log in as somebody else.

use super::{JAAS, LoginProperties, classes, oauth};
use crate::error::{Error, Result};
use crate::sasl::{AwsCredentials, AwsRole, MskIam, Sasl};

/// A property, and the JAAS option that means the same.
type Setting = (&'static str, &'static str);

const PROFILE: Setting = ("sasl.aws.profile", "awsProfileName");
const KEY_ID: Setting = ("sasl.aws.access.key.id", "awsRoleAccessKeyId");
pub(super) const SECRET: Setting = ("sasl.aws.secret.access.key", "awsRoleSecretAccessKey");
const TOKEN: Setting = ("sasl.aws.session.token", "awsRoleSessionToken");
const ROLE: Setting = ("sasl.aws.role.arn", "awsRoleArn");
const SESSION: Setting = ("sasl.aws.role.session.name", "awsRoleSessionName");
const EXTERNAL_ID: Setting = ("sasl.aws.role.external.id", "awsRoleExternalId");
const STS_REGION: Setting = ("sasl.aws.sts.region", "awsStsRegion");
const SETTINGS: [Setting; 8] = [
    PROFILE,
    KEY_ID,
    SECRET,
    TOKEN,
    ROLE,
    SESSION,
    EXTERNAL_ID,
    STS_REGION,
];

const REGION: &str = "sasl.aws.region";
const REGION_PROVIDER: &str = "awsMskRegionProvider";
const FIPS: &str = "awsShouldUseFips";
const DEFAULT_PROVIDERS: &str = "awsAddDefaultProviders";
/// These tune Java's logging and retries.
const WITHOUT_EFFECT: [&str; 3] = ["awsDebugCreds", "awsMaxRetries", "awsMaxBackOffTimeMs"];

pub(super) const MODULE: &str = "IAMLoginModule";
const CLIENT_HANDLER: &str = "software.amazon.msk.auth.iam.IAMClientCallbackHandler";
const BEARER_HANDLER: &str = "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";
pub(super) const HANDLERS: [&str; 2] = [CLIENT_HANDLER, BEARER_HANDLER];
const METHOD: &str = "aws_msk_iam";

/// The login, if `mechanism` and the other properties ask for IAM.
pub(super) fn resolve(login: &LoginProperties, mechanism: &str) -> Result<Option<Sasl>> {
    let methods = [("oidc", false), ("default", false), (METHOD, true)];
    let method = (login.properties).choice("sasl.oauthbearer.method", &methods)?;
    let has_iam_tokens = method == Some(true) || classes::is_named(login, BEARER_HANDLER);
    match mechanism {
        "AWS-MSK-IAM" => Ok(Some(Sasl::aws_msk_iam(settings(login)?))),
        "OAUTHBEARER" if has_iam_tokens => {
            Ok(Some(Sasl::aws_msk_iam_oauth_bearer(settings(login)?)))
        }
        _ if has_iam_tokens || is_meant(login) => Err(login.cause.refuse(format_args!(
            "other settings are for MSK IAM. That needs sasl.mechanism=AWS_MSK_IAM, or \
             OAUTHBEARER with sasl.oauthbearer.method={METHOD} or AWS's login callback handler"
        ))),
        _ => Ok(None),
    }
}

fn is_meant(login: &LoginProperties) -> bool {
    login.jaas.module == MODULE
        || classes::is_named(login, CLIENT_HANDLER)
        || SETTINGS.iter().any(|&it| value(login, it).is_some())
}

fn value<'a>(login: &'a LoginProperties, (property, option): Setting) -> Option<&'a str> {
    login.optional(property, option)
}

fn settings(login: &LoginProperties) -> Result<MskIam> {
    check_options(login)?;
    let others = ["sasl.username", "sasl.password", oauth::ENDPOINT];
    if let Some(given) = others.iter().find_map(|name| login.properties.filled(name)) {
        return Err(given.refuse("MSK IAM does not use it. Remove it, or choose another mechanism"));
    }
    let mut iam = match (value(login, PROFILE), access_key(login)?) {
        (Some(_), Some(_)) => {
            let why = "an AWS profile and an access key are both given. Keep one of the two";
            return Err(login.cause.refuse(why));
        }
        (Some(profile), None) => MskIam::new().profile(profile),
        (None, Some(key)) => MskIam::new().credentials(key),
        (None, None) => MskIam::new(),
    };
    if let Some(role) = role(login)? {
        iam = iam.assume_role(role);
    }
    if let Some(region) = login.text(REGION) {
        iam = iam.region(region);
    }
    Ok(iam)
}

fn access_key(login: &LoginProperties) -> Result<Option<AwsCredentials>> {
    let token = value(login, TOKEN);
    match (value(login, KEY_ID), value(login, SECRET)) {
        (Some(id), Some(secret)) => {
            let key = AwsCredentials::new(id, secret);
            Ok(Some(key.session_token(token.unwrap_or_default())))
        }
        (None, None) if token.is_none() => Ok(None),
        (None, _) => Err(needs(login, "an AWS access key", KEY_ID)),
        (_, None) => Err(needs(login, "an AWS access key", SECRET)),
    }
}

fn role(login: &LoginProperties) -> Result<Option<AwsRole>> {
    let (session, external_id) = (value(login, SESSION), value(login, EXTERNAL_ID));
    let Some(arn) = value(login, ROLE) else {
        // Java uses the keys in these options only to assume a role, and otherwise ignores them.
        let has_keys_for_a_role = login.jaas.options.contains_key(KEY_ID.1);
        return match session.or(external_id).is_some() || has_keys_for_a_role {
            true => Err(needs(login, "a setting for an AWS role", ROLE)),
            false => Ok(None),
        };
    };
    let mut role = AwsRole::new(arn);
    role.use_fips = option(login, FIPS) == Some("true");
    if let Some(name) = session {
        role = role.session_name(name);
    }
    if let Some(id) = external_id {
        role = role.external_id(id);
    }
    if let Some(region) = value(login, STS_REGION) {
        role = role.sts_region(region);
    }
    Ok(Some(role))
}

fn option<'a>(login: &'a LoginProperties, name: &str) -> Option<&'a str> {
    login.jaas.options.get(name).map(String::as_str)
}

/// Refuses the JAAS options that cannot mean here what they mean to Java.
fn check_options(login: &LoginProperties) -> Result<()> {
    let Some(jaas) = login.properties.filled(JAAS) else {
        return Ok(());
    };
    let mut known = SETTINGS.map(|(_, option)| option).to_vec();
    known.extend([FIPS, DEFAULT_PROVIDERS, REGION_PROVIDER]);
    known.extend(WITHOUT_EFFECT);
    let identities = [PROFILE, ROLE];
    let is_unknown = |name: &String| !known.contains(&name.as_str());
    let why = if login.jaas.options.keys().any(is_unknown) {
        format!("MSK IAM takes only the options {}", known.join(", "))
    } else if let Some((_, name)) = (identities.iter()).find(|it| option(login, it.1) == Some("")) {
        format!("{name} is empty. Give it a value, or remove it to use the default credentials")
    } else if identities.iter().all(|it| option(login, it.1).is_some()) {
        format!(
            "given {} and {}, Java logs in with the profile and not with the role. Keep one of \
             the two, or set {} to assume the role with the profile's credentials",
            PROFILE.1, ROLE.1, PROFILE.0
        )
    } else if option(login, DEFAULT_PROVIDERS).is_some_and(|value| value != "true")
        && [PROFILE, ROLE, KEY_ID].map(|it| value(login, it)) == [None; 3]
    {
        format!("{DEFAULT_PROVIDERS} turns the default credentials off, and no others are named")
    } else if option(login, REGION_PROVIDER).is_some() && login.text(REGION).is_none() {
        format!("{REGION_PROVIDER} names a Java class, which cannot be loaded. Set {REGION}")
    } else {
        return Ok(());
    };
    Err(jaas.refuse(why))
}

fn needs(login: &LoginProperties, what: &str, (property, option): Setting) -> Error {
    let why = format!("{what} needs {property}, or {option}=\"...\" in {JAAS}");
    login.cause.refuse(why)
}
