//! Delegation tokens, from their creation to their end.

use std::time::Duration;

use steady_kafka::admin::{Admin, DelegationToken, NewToken};
use steady_kafka::{ClientBuilder, Credentials, ErrorKind, Sasl, code};
use steady_kafka_integration_tests::{Cluster, SecureBroker, V4_4, soon};

use super::{USER, credentials, patient, refused, store, trusting};

const MINUTE: Duration = Duration::from_secs(60);

fn secure(broker: &SecureBroker) -> ClientBuilder {
    patient(&broker.address("SASL")).tls(trusting(broker))
}

async fn admin(builder: ClientBuilder) -> Admin {
    Admin::new(&builder.connect().await.unwrap())
}

/// The token with that id, as the broker describes it.
async fn described(admin: &Admin, id: &str) -> Option<DelegationToken> {
    let tokens = admin.describe_delegation_tokens().await.unwrap();
    tokens.into_iter().find(|token| token.id() == id)
}

/// A new token that the broker accepts.
async fn created(broker: &SecureBroker, admin: &Admin, new: NewToken) -> DelegationToken {
    let token = admin.create_delegation_token(new).await.unwrap();
    let login = secure(broker).sasl(Sasl::scram_sha_512(token.credentials()));
    let is_accepted = async || login.clone().connect().await.is_ok();
    soon("the broker to learn the token", is_accepted).await;
    token
}

#[tokio::test]
async fn a_token_logs_in_from_code_and_from_both_kinds_of_file() {
    let broker = SecureBroker::shared().await;
    let owner = admin(secure(broker).sasl(Sasl::plain(credentials()))).await;
    let token = created(broker, &owner, NewToken::new()).await;
    let (id, hmac) = (token.id(), token.hmac().expose());
    assert!(!format!("{token:?} {:?}", token.credentials()).contains(hmac));

    let topic = broker.kafka.fresh_topic("delegation", 1).await;
    let from_code = secure(broker).sasl(Sasl::scram_sha_256(token.credentials()));
    store(from_code.clone(), &topic, "code").await;
    let java = format!(
        "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
         username=\"{id}\" password=\"{hmac}\" tokenauth=\"true\";"
    );
    let keys = format!("sasl.username={id}\nsasl.password={hmac}\nsasl.tokenauth=true");
    for (name, login) in [("Java", java), ("keys", keys)] {
        let file = format!("security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\n{login}");
        store(secure(broker).properties(file).unwrap(), &topic, name).await;
    }
    let stored = broker.kafka.kcat().values(&topic).await;
    assert_eq!(stored, ["code", "Java", "keys"]);

    let unmarked = Sasl::scram_sha_256(Credentials::new(id, hmac));
    refused(secure(broker).sasl(unmarked), "authentication failed").await;
    refused(
        secure(broker).sasl(Sasl::plain(token.credentials())),
        "not PLAIN",
    )
    .await;
    let by_token = admin(from_code).await;
    let error = by_token.create_delegation_token(NewToken::new()).await;
    let error = error.unwrap_err();
    assert_eq!(
        error.code(),
        Some(code::DELEGATION_TOKEN_REQUEST_NOT_ALLOWED)
    );
}

#[tokio::test]
async fn a_token_is_renewed_and_expired_by_its_renewer_and_by_nobody_else() {
    let broker = SecureBroker::shared().await;
    let (other, password) = SecureBroker::OTHER;
    let requester = admin(secure(broker).sasl(Sasl::plain(credentials()))).await;
    let renewer = admin(secure(broker).sasl(Sasl::plain(Credentials::new(other, password)))).await;
    let new = NewToken::new().owner("User:job").max_lifetime(60 * MINUTE);
    let guarded = created(broker, &requester, new.clone()).await;
    let error = renewer.expire_delegation_token(guarded.hmac()).await;
    assert_eq!(
        error.unwrap_err().code(),
        Some(code::DELEGATION_TOKEN_OWNER_MISMATCH)
    );

    let token = created(broker, &requester, new.renewer(format!("User:{other}"))).await;
    for token in [&token, &described(&renewer, token.id()).await.unwrap()] {
        assert_eq!(
            (token.owner(), token.requester()),
            ("User:job", &*format!("User:{USER}"))
        );
        assert_eq!(token.renewers(), [format!("User:{other}")]);
        assert_eq!(token.max_expiry_millis() - token.issue_millis(), 3_600_000);
        assert_eq!(token.expiry_millis(), token.max_expiry_millis());
    }

    let hmac = token.hmac().expose().parse().unwrap();
    let renew = async |period| renewer.renew_delegation_token(&hmac, period).await;
    let expiry = renew(Some(10 * MINUTE)).await.unwrap();
    assert!((600_000..1_200_000).contains(&(expiry - token.issue_millis())));
    let expiry_now = async || Some(described(&renewer, token.id()).await?.expiry_millis());
    soon("the new expiry", async || {
        expiry_now().await == Some(expiry)
    })
    .await;
    for period in [None, Some(Duration::MAX)] {
        assert_eq!(renew(period).await.unwrap(), token.max_expiry_millis());
    }

    renewer.expire_delegation_token(&hmac).await.unwrap();
    soon("the token to go", async || expiry_now().await.is_none()).await;
    let login = secure(broker).sasl(Sasl::scram_sha_512(token.credentials()));
    let error = refused(login, "authentication failed").await;
    assert_eq!(error.kind(), ErrorKind::Authentication);
    let error = renew(None).await.unwrap_err();
    assert_eq!(error.code(), Some(code::DELEGATION_TOKEN_NOT_FOUND));
}

#[tokio::test]
async fn a_client_without_a_login_is_told_that_tokens_need_one() {
    let anonymous = admin(patient(&Cluster::shared(V4_4).await.bootstrap())).await;
    let error = anonymous.describe_delegation_tokens().await.unwrap_err();
    assert!(error.to_string().contains("Log in with SASL"), "{error}");
}
