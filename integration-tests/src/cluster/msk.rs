//! A broker that stands in for Amazon MSK: a plug-in makes it check the signatures of IAM logins.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use tokio::sync::OnceCell;

use super::Cluster;
use crate::process::Scratch;
use crate::{V4_4, jars, java};

/// One Kafka 4.4 broker. Its listeners `IAM` and `BRIEF` take `AWS_MSK_IAM` and OAUTHBEARER without
/// TLS, and a login to `BRIEF` lasts 2 s.
///
/// It knows every access key id, with the [`secret`](Self::secret) that follows from it. An id such
/// as `ORDERS-2` is a temporary key of the principal `ORDERS`, and needs its [`token`](Self::token).
pub struct MskBroker {
    /// The broker, whose usual listener is plaintext.
    pub kafka: Cluster,
    dir: Scratch,
}

impl MskBroker {
    /// The only region that it takes signatures for.
    pub const REGION: &str = "eu-west-1";

    /// The one that all tests share, started on first use.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<MskBroker> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    /// The secret access key of an access key id.
    pub fn secret(id: &str) -> String {
        format!("secret/of+{id}")
    }

    /// The session token of a temporary key.
    pub fn token(id: &str) -> String {
        format!("token/of+{id}")
    }

    /// A listener's address.
    pub fn address(&self, listener: &str) -> String {
        format!("localhost:{}", self.kafka.listener_port(0, listener))
    }

    /// Whether a login with this mechanism and this key has succeeded.
    pub fn has_admitted(&self, mechanism: &str, id: &str) -> bool {
        let logins = fs::read_to_string(self.dir.path().join("logins")).unwrap();
        (logins.lines()).any(|line| line.split_once(' ') == Some((mechanism, id)))
    }

    async fn start() -> Self {
        let dir = Scratch::new();
        let path = |name| dir.path().join(name).display().to_string();
        let [source, classes, logins] = ["Msk.java", "classes", "logins"].map(path);
        fs::write(&source, include_str!("Msk.java")).unwrap();
        fs::write(&logins, "").unwrap();
        let compile = ["-proc:none", "-d", &classes, &source];
        java::run(V4_4, "com.sun.tools.javac.Main", &compile, b"").await;

        let mut plan = Cluster::builder(V4_4)
            .listener("IAM", "SASL_PLAINTEXT")
            .listener("BRIEF", "SASL_PLAINTEXT")
            .property("sasl.enabled.mechanisms", "AWS_MSK_IAM,OAUTHBEARER")
            .jvm_flag(&format!("-Dmsk.logins={logins}"))
            .jvm_flag(&format!("--class-path={classes}:{}", jars::classpath(V4_4)));
        let bearer = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule \
                      required unsecuredLoginStringClaim_sub=\"broker\";";
        let of_each_listener = [
            ("aws_msk_iam.sasl.jaas.config", "Msk required;"),
            ("oauthbearer.sasl.jaas.config", bearer),
            (
                "oauthbearer.sasl.server.callback.handler.class",
                "Msk$Validator",
            ),
        ];
        for (key, value) in of_each_listener {
            for listener in ["iam", "brief"] {
                plan = plan.property(&format!("listener.name.{listener}.{key}"), value);
            }
        }
        for mechanism in ["aws_msk_iam", "oauthbearer"] {
            let key = format!("listener.name.brief.{mechanism}.connections.max.reauth.ms");
            plan = plan.property(&key, 2000);
        }
        let kafka = plan.launch(None).await;
        Self { kafka, dir }
    }
}

/// The variables that keep an AWS SDK from looking for real credentials: it finds the made-up key
/// `id` at once, its files are `config` and `credentials` in `dir`, and instance metadata is off.
pub fn aws_sandbox(id: &str, dir: &Path) -> [(&'static str, OsString); 5] {
    [
        ("AWS_ACCESS_KEY_ID", id.into()),
        ("AWS_SECRET_ACCESS_KEY", MskBroker::secret(id).into()),
        ("AWS_CONFIG_FILE", dir.join("config").into()),
        (
            "AWS_SHARED_CREDENTIALS_FILE",
            dir.join("credentials").into(),
        ),
        ("AWS_EC2_METADATA_DISABLED", "true".into()),
    ]
}
