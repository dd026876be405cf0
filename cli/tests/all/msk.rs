//! Amazon MSK's IAM logins with credentials from the environment, on a real broker that checks the
//! signatures. The command gets only made-up keys, and files and servers of the test's own.

use std::fs;

use steady_kafka_integration_tests::{MskBroker, aws_sandbox};
use tempfile::TempDir;
use tokio::process::Command;

use crate::run::{Ended, Run, command};

const JAVA: &str = "security.protocol=SASL_PLAINTEXT
sasl.mechanism=AWS_MSK_IAM
sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required OPTIONS;
sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler
";
const JAVA_BEARER: &str = "security.protocol=SASL_PLAINTEXT
sasl.mechanism=OAUTHBEARER
sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required OPTIONS;
sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler
sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler
";
const FILES: [(&str, &str); 2] = [("AWS_MSK_IAM", JAVA), ("OAUTHBEARER", JAVA_BEARER)];

/// A command that lists the topics, with all of its logs on.
struct Attempt {
    command: Command,
    dir: TempDir,
}

impl Attempt {
    /// `id` is the key in the environment, and `options` go into the file's JAAS module.
    fn new(broker: &MskBroker, id: &str, file: &str, options: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("client.properties");
        fs::write(&path, file.replace("OPTIONS", options)).unwrap();
        let mut command = command(&format!("topics list -vvv -b {} -F", broker.address("IAM")));
        command
            .arg(path)
            .env_clear()
            .envs(aws_sandbox(id, dir.path()));
        command.env("AWS_REGION", MskBroker::REGION);
        Self { command, dir }
    }

    fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    async fn run(mut self) -> Ended {
        let ended = Run::of(&mut self.command).end().await;
        drop(self.dir);
        let shows_a_secret = ended.stderr.contains("/of+") || ended.stderr.contains("%2Fof%2B");
        assert!(!shows_a_secret, "{}", ended.stderr);
        ended
    }
}

#[tokio::test]
async fn the_files_that_aws_documents_log_in_with_the_environments_keys() {
    let broker = MskBroker::shared().await;
    for (mechanism, file) in FILES {
        let temporary = Attempt::new(broker, "ENV-1", file, "");
        let temporary = temporary.env("AWS_SESSION_TOKEN", &MskBroker::token("ENV-1"));
        temporary.run().await.expect(0, "");
        assert!(broker.has_admitted(mechanism, "ENV-1"));
    }
    let nowhere = Attempt::new(broker, "ENV", JAVA, "").env("AWS_REGION", "");
    nowhere.run().await.expect(2, "sasl.aws.region");
}

#[cfg(not(feature = "aws-config"))]
#[tokio::test]
async fn credentials_that_need_the_sdk_name_its_feature() {
    let broker = MskBroker::shared().await;
    let profile = Attempt::new(broker, "UNWANTED", JAVA, "awsProfileName=\"build\"");
    let no_key = Attempt::new(broker, "", JAVA, "");
    for attempt in [profile, no_key] {
        let ended = attempt.run().await;
        assert!(ended.code != 0 && ended.stderr.contains("\"aws-config\" feature"));
    }
    assert!(!broker.has_admitted("AWS_MSK_IAM", "UNWANTED"));
}

#[cfg(feature = "aws-config")]
mod sdk {
    use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufStream};
    use tokio::net::TcpListener;

    use super::*;

    const ROLE: &str = "awsRoleArn=\"arn:aws:iam::123456789012:role/orders\"";

    impl Attempt {
        fn with_profiles(self) -> Self {
            let (filed, printed) = (MskBroker::secret("FILED"), MskBroker::secret("PRINTED"));
            let credentials =
                format!("[filed]\naws_access_key_id=FILED\naws_secret_access_key={filed}\n");
            let output = format!(
                r#"{{"Version": 1, "AccessKeyId": "PRINTED", "SecretAccessKey": "{printed}"}}"#
            );
            let config = format!("[profile printed]\ncredential_process=echo '{output}'\n");
            fs::write(self.dir.path().join("credentials"), credentials).unwrap();
            fs::write(self.dir.path().join("config"), config).unwrap();
            self.env("PATH", "/bin:/usr/bin")
        }

        /// Runs with a stand-in for STS, which is also the proxy for any other endpoint. Gives the
        /// first request too.
        async fn run_with_sts(self, variable: &str, status: u16, body: &str) -> (Ended, String) {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let run = self.env("HTTPS_PROXY", &url).env(variable, &url).run();
            let mut requests = Vec::new();
            let serve = async {
                loop {
                    requests.push(answer(&listener, status, body).await);
                }
            };
            let ended = tokio::select! { ended = run => ended, () = serve => unreachable!() };
            let request = requests.first().unwrap_or_else(|| panic!("{ended:?}"));
            (ended, request.clone())
        }
    }

    async fn answer(listener: &TcpListener, status: u16, body: &str) -> String {
        let mut stream = BufStream::new(listener.accept().await.unwrap().0);
        let mut head = String::new();
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        let length = (head.lines()).find_map(|line| line.strip_prefix("content-length: "));
        let mut form = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut form).await.unwrap();
        let reply = format!(
            "HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(reply.as_bytes()).await.unwrap();
        stream.flush().await.unwrap();
        head + &String::from_utf8(form).unwrap()
    }

    fn granted(id: &str) -> String {
        format!(
            "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>{id}</AccessKeyId>\
             <SecretAccessKey>{}</SecretAccessKey><SessionToken>{}</SessionToken>\
             <Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult>\
             </AssumeRoleResponse>",
            MskBroker::secret(id),
            MskBroker::token(id),
        )
    }

    #[tokio::test]
    async fn a_named_profile_is_used_and_the_environments_key_never_takes_its_place() {
        let broker = MskBroker::shared().await;
        let attempt = |file, name| {
            let options = format!("awsProfileName=\"{name}\"");
            Attempt::new(broker, "UNWANTED", file, &options).with_profiles()
        };
        for ((mechanism, file), name) in FILES.into_iter().zip(["filed", "printed"]) {
            attempt(file, name).run().await.expect(0, "");
            assert!(broker.has_admitted(mechanism, &name.to_uppercase()));
            let missing = attempt(file, "missing").run().await;
            missing.expect(1, "the AWS profile \"missing\" failed");
            assert!(!broker.has_admitted(mechanism, "UNWANTED"));
        }
    }

    #[tokio::test]
    async fn a_role_is_assumed_with_the_credentials_that_are_named() {
        let broker = MskBroker::shared().await;
        let java = format!("{ROLE} awsRoleExternalId=\"e1\" awsStsRegion=\"us-west-2\"");
        let flat = "security.protocol=SASL_PLAINTEXT\nsasl.mechanisms=AWS_MSK_IAM\n\
                    sasl.aws.profile=filed\nsasl.aws.role.session.name=nightly\n\
                    sasl.aws.role.arn=arn:aws:iam::123456789012:role/orders";
        let keys = format!("{ROLE} awsRoleAccessKeyId=\"GIVEN\" awsRoleSecretAccessKey=\"s\"");
        let cases = [
            (
                JAVA,
                &*java,
                ["=CALLER/", "/us-west-2/sts/", "ExternalId=e1"],
            ),
            (
                flat,
                "",
                ["=FILED/", "/eu-west-1/sts/", "SessionName=nightly"],
            ),
            (
                JAVA,
                &keys,
                ["=GIVEN/", "role%2Forders", "=aws-msk-iam-auth"],
            ),
        ];
        for (n, (file, options, expected)) in cases.into_iter().enumerate() {
            let id = format!("ROLE-{n}");
            let attempt = Attempt::new(broker, "CALLER", file, options).with_profiles();
            let (ended, request) =
                (attempt.run_with_sts("AWS_ENDPOINT_URL_STS", 200, &granted(&id))).await;
            ended.expect(0, "");
            assert!(expected.iter().all(|it| request.contains(it)), "{request}");
            assert!(broker.has_admitted("AWS_MSK_IAM", &id));
        }
        assert!(!broker.has_admitted("AWS_MSK_IAM", "CALLER"));
    }

    #[tokio::test]
    async fn a_web_identity_is_exchanged_for_credentials() {
        let broker = MskBroker::shared().await;
        let attempt = Attempt::new(broker, "UNWANTED", JAVA, "awsProfileName=\"pod\"");
        let token = attempt.dir.path().join("token");
        let config = format!(
            "[profile pod]\nrole_arn=arn:aws:iam::123456789012:role/orders\n\
             web_identity_token_file={}\n",
            token.display()
        );
        fs::write(&token, "made.up.token").unwrap();
        fs::write(attempt.dir.path().join("config"), config).unwrap();
        let reply = granted("POD-1").replace("AssumeRole", "AssumeRoleWithWebIdentity");
        let (ended, request) = (attempt.run_with_sts("AWS_ENDPOINT_URL_STS", 200, &reply)).await;
        ended.expect(0, "");
        assert!(
            request.contains("WebIdentityToken=made.up.token"),
            "{request}"
        );
        assert!(broker.has_admitted("AWS_MSK_IAM", "POD-1"));
    }

    #[tokio::test]
    async fn a_role_that_is_denied_ends_the_login() {
        let broker = MskBroker::shared().await;
        let denied = "<ErrorResponse><Error><Code>AccessDenied</Code>\
                      <Message>not for you</Message></Error></ErrorResponse>";
        let attempt = Attempt::new(broker, "DENIED", JAVA, ROLE);
        let (ended, _) = (attempt.run_with_sts("AWS_ENDPOINT_URL_STS", 403, denied)).await;
        ended.expect(1, "not for you");
        assert!(!broker.has_admitted("AWS_MSK_IAM", "DENIED"));
    }

    #[tokio::test]
    async fn sts_is_asked_at_the_endpoint_that_the_options_name() {
        let broker = MskBroker::shared().await;
        let options = format!("{ROLE} awsStsRegion=\"us-west-2\" awsShouldUseFips=\"true\"");
        let attempt = Attempt::new(broker, "CALLER", JAVA, &options);
        let (ended, request) = attempt.run_with_sts("HTTPS_PROXY", 403, "").await;
        ended.expect(1, "the proxy answered HTTP 403");
        let expected = "CONNECT sts-fips.us-west-2.amazonaws.com:443 ";
        assert!(request.starts_with(expected), "{request}");
    }
}
