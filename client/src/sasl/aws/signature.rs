//! The request that MSK takes as a login: `kafka-cluster:Connect`, presigned with AWS Signature
//! Version 4. It is never sent over HTTP. A broker checks its signature.

use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};
use time::UtcDateTime;
use zeroize::Zeroizing;

use super::AwsCredentials;
use crate::sasl::USER_AGENT;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const SERVICE: &str = "kafka-cluster";
const PAYLOAD_VERSION: &str = "2020_10_22";
const EXPIRES_SECONDS: &str = "900";
/// All but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

type Parameter = (&'static str, String);

/// What signs the logins to one cluster at one moment.
pub(super) struct Signer<'a> {
    pub credentials: &'a AwsCredentials,
    pub region: &'a str,
    pub time: SystemTime,
}

impl Signer<'_> {
    /// The one message of `AWS_MSK_IAM`: the request to the broker at `host`, as a JSON object.
    pub fn payload(&self, host: &str) -> String {
        let fixed = [
            ("version", PAYLOAD_VERSION.into()),
            ("host", host.into()),
            ("user-agent", USER_AGENT.into()),
        ];
        let members = (self.presign(host).into_iter().chain(fixed))
            .map(|(name, value)| (name.to_ascii_lowercase(), value));
        serde_json::Value::from_iter(members).to_string()
    }

    /// The token for OAUTHBEARER: the request to the region's endpoint, as a URL in Base64.
    pub fn token(&self) -> String {
        let host = format!("kafka.{}.amazonaws.com", self.region);
        let mut parameters = self.presign(&host);
        parameters.push(("User-Agent", USER_AGENT.into()));
        URL_SAFE_NO_PAD.encode(format!("https://{host}/?{}", query(&parameters)))
    }

    /// The parameters of the request, with the signature last.
    fn presign(&self, host: &str) -> Vec<Parameter> {
        let time = UtcDateTime::from(self.time);
        let (year, month, day) = time.to_calendar_date();
        let (hour, minute, second) = time.as_hms();
        let date = format!("{year:04}{:02}{day:02}", u8::from(month));
        let timestamp = format!("{date}T{hour:02}{minute:02}{second:02}Z");
        let scope_parts = [&date, self.region, SERVICE, "aws4_request"];
        let scope = scope_parts.join("/");

        let key_id = self.credentials.access_key_id.expose();
        let mut parameters = vec![
            ("Action", "kafka-cluster:Connect".into()),
            ("X-Amz-Algorithm", ALGORITHM.into()),
            ("X-Amz-Credential", format!("{key_id}/{scope}")),
            ("X-Amz-Date", timestamp.clone()),
            ("X-Amz-Expires", EXPIRES_SECONDS.into()),
            ("X-Amz-SignedHeaders", "host".into()),
        ];
        if let Some(token) = &self.credentials.session_token {
            parameters.push(("X-Amz-Security-Token", token.expose().into()));
        }

        let mut sorted = parameters.clone();
        sorted.sort();
        let (query, empty_body) = (query(&sorted), hex(&Sha256::digest("")));
        let canonical_request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{empty_body}");
        let digest = hex(&Sha256::digest(canonical_request));
        let string_to_sign = format!("{ALGORITHM}\n{timestamp}\n{scope}\n{digest}");

        let secret = self.credentials.secret_access_key.expose();
        let first_key = Zeroizing::new(["AWS4", secret].concat().into_bytes());
        let signing_key = (scope_parts.iter()).fold(first_key, |key, part| hmac(&key, part));
        parameters.push(("X-Amz-Signature", hex(&hmac(&signing_key, &string_to_sign))));
        parameters
    }
}

fn query(parameters: &[Parameter]) -> String {
    let pair =
        |(name, value): &Parameter| format!("{name}={}", utf8_percent_encode(value, ESCAPED));
    Vec::from_iter(parameters.iter().map(pair)).join("&")
}

fn hmac(key: &[u8], message: &str) -> Zeroizing<Vec<u8>> {
    match Hmac::<Sha256>::new_from_slice(key) {
        Ok(mac) => mac
            .chain_update(message)
            .finalize()
            .as_bytes()
            .to_vec()
            .into(),
        Err(_) => unreachable!("HMAC takes a key of any length"),
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The `AWS_MSK_IAM` message and the OAUTHBEARER token for the broker at `host`, as at `time`.
#[cfg(feature = "simulation")]
pub fn sign_for_msk(
    credentials: &AwsCredentials,
    host: &str,
    time: SystemTime,
) -> crate::Result<(String, String)> {
    let signer = Signer {
        credentials,
        region: &super::region::of_broker(None, host)?,
        time,
    };
    Ok((signer.payload(host), signer.token()))
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    /// The URLs are those of `aws-msk-iam-sasl-signer-python` 1.0.2, with its clock set to the same
    /// times. The integration tests compare both forms with AWS's signer for Java, which they run.
    #[test]
    fn a_token_is_that_of_the_python_signer_but_for_the_user_agent() {
        let key = AwsCredentials::new("MADEUPKEYID", "made/up+secret");
        let cases = [
            (
                key.clone(),
                "eu-west-1",
                1_709_251_199,
                "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect\
                 &X-Amz-Algorithm=AWS4-HMAC-SHA256\
                 &X-Amz-Credential=MADEUPKEYID%2F20240229%2Feu-west-1%2Fkafka-cluster%2Faws4_request\
                 &X-Amz-Date=20240229T235959Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host\
                 &X-Amz-Signature=57f2ad2bc8a48a4e8f5f74f6dbb1286fbe7e2d53066a16e4e63407434086fa17",
            ),
            (
                key.session_token("made/up+token=~*_.-"),
                "cn-north-1",
                1_767_323_045,
                "https://kafka.cn-north-1.amazonaws.com/?Action=kafka-cluster%3AConnect\
                 &X-Amz-Algorithm=AWS4-HMAC-SHA256\
                 &X-Amz-Credential=MADEUPKEYID%2F20260102%2Fcn-north-1%2Fkafka-cluster%2Faws4_request\
                 &X-Amz-Date=20260102T030405Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host\
                 &X-Amz-Security-Token=made%2Fup%2Btoken%3D~%2A_.-\
                 &X-Amz-Signature=9f6cdb655679d73f2fee173c239ca0491661fbcf3ef41b48ed5646e25968fefb",
            ),
        ];
        for (credentials, region, seconds, url) in &cases {
            let signer = Signer {
                credentials,
                region,
                time: UNIX_EPOCH + Duration::from_secs(*seconds),
            };
            let url = format!("{url}&User-Agent={}", USER_AGENT.replace('/', "%2F"));
            assert_eq!(signer.token(), URL_SAFE_NO_PAD.encode(url));
        }
    }
}
