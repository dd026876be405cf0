//! Amazon MSK's IAM logins, on a broker whose plug-in checks their signatures. The command's tests
//! have the credentials that come from the environment.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use steady_kafka::{AwsCredentials, ErrorKind, MskIam, Sasl};
use steady_kafka_integration_tests::{MskBroker, soon};

use super::renewal::{connection, no_topics};
use super::{WRONG, patient, refused, store};

type Login = fn(MskIam) -> Sasl;

const MECHANISMS: [(&str, Login); 2] = [
    ("AWS_MSK_IAM", Sasl::aws_msk_iam),
    ("OAUTHBEARER", Sasl::aws_msk_iam_oauth_bearer),
];

fn in_region() -> MskIam {
    MskIam::new().region(MskBroker::REGION)
}

fn key(id: &str) -> AwsCredentials {
    AwsCredentials::new(id, MskBroker::secret(id))
}

/// Gives a new temporary key of `principal` at each call, and counts the calls.
fn rotating(principal: &str, lifetime: Duration) -> (MskIam, Arc<AtomicU32>) {
    let (principal, calls) = (principal.to_owned(), Arc::new(AtomicU32::new(0)));
    let counter = calls.clone();
    let iam = in_region().credentials(move || {
        let id = format!("{principal}-{}", counter.fetch_add(1, Relaxed) + 1);
        let key = key(&id).session_token(MskBroker::token(&id));
        async move { std::io::Result::Ok(key.expires_at(SystemTime::now() + lifetime)) }
    });
    (iam, calls)
}

#[tokio::test]
async fn both_mechanisms_log_in_from_code_and_from_properties() {
    let broker = MskBroker::shared().await;
    let topic = broker.kafka.fresh_topic("iam", 1).await;
    let builder = || patient(&broker.address("IAM"));
    for (mechanism, sasl) in MECHANISMS {
        let fixed = in_region().credentials(key("FIXED"));
        store(builder().sasl(sasl(fixed)), &topic, "fixed").await;

        let (temporary, calls) = rotating("SHARED", Duration::from_secs(3600));
        store(builder().sasl(sasl(temporary)), &topic, "temporary").await;
        assert_eq!(calls.load(Relaxed), 1, "connections share credentials");

        let file = format!(
            "\u{feff}security.protocol=SASL_PLAINTEXT\r\nsasl.mechanisms={mechanism}\r\n\
             sasl.oauthbearer.method=aws_msk_iam\r\nsasl.aws.region=eu-west-1 \r\n\
             sasl.aws.access.key.id=FILE-1\r\nsasl.aws.secret.access.key={}\r\n\
             sasl.aws.session.token={}\r\n",
            MskBroker::secret("FILE-1"),
            MskBroker::token("FILE-1"),
        );
        store(builder().properties(file).unwrap(), &topic, "file").await;
        for id in ["FIXED", "SHARED-1", "FILE-1"] {
            assert!(broker.has_admitted(mechanism, id), "{mechanism} {id}");
        }
    }
    let stored = broker.kafka.kcat().values(&topic).await;
    assert_eq!(stored, ["fixed", "temporary", "file"].repeat(2));
}

#[tokio::test]
async fn a_wrong_secret_token_or_region_is_refused_at_once() {
    let broker = MskBroker::shared().await;
    let mistakes = [
        (
            in_region().credentials(AwsCredentials::new("A", WRONG)),
            "wrong signature",
        ),
        (
            in_region().credentials(key("A-1").session_token(WRONG)),
            "wrong session token",
        ),
        (
            MskIam::new().region("us-east-1").credentials(key("A")),
            "Access denied",
        ),
    ];
    for (_, sasl) in MECHANISMS {
        for (iam, named) in mistakes.clone() {
            let error = refused(patient(&broker.address("IAM")).sasl(sasl(iam)), named).await;
            assert_eq!(error.kind(), ErrorKind::Authentication);
        }
    }
}

#[tokio::test]
async fn a_login_is_renewed_in_place_with_rotated_credentials() {
    let broker = MskBroker::shared().await;
    let renew = async |(mechanism, sasl): (&str, Login)| {
        let (iam, calls) = rotating("ROTATING", Duration::from_secs(1));
        let builder = patient(&broker.address("BRIEF")).sasl(sasl(iam));
        let client = builder.connect().await.unwrap();
        // A machine that stalls can make a renewal late, and then another connection is watched.
        let mut watched = (connection(&client).await, calls.load(Relaxed));
        soon("a connection that outlives two logins", async || {
            let key = calls.load(Relaxed);
            if watched.0.call(&no_topics()).await.is_err() {
                watched = (connection(&client).await, calls.load(Relaxed));
            }
            key >= watched.1 + 3 && broker.has_admitted(mechanism, &format!("ROTATING-{key}"))
        })
        .await;
    };
    futures::future::join_all(MECHANISMS.map(renew)).await;
}
