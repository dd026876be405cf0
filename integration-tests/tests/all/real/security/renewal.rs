//! Logins that expire, and credentials that change, while a client is at work.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka::{Consumer, GroupProtocol, Problem, ProblemKind, ShareConsumer, Start};
use steady_kafka_client::internal::{self, Connection, Lane};
use steady_kafka_client::{Client, Credentials, ErrorKind, Oidc, Producer, Record, Sasl};
use steady_kafka_integration_tests::{SecureBroker, in_time, soon, unique};
use steady_kafka_protocol::messages::{FetchRequest, MetadataRequest, fetch};
use tokio::time::{Instant, sleep};

use super::token_server::TokenServer;
use super::{PASSWORD, USER, WRONG, credentials, patient, trusting};
use crate::consuming::{DEADLINE, numbers, take};

/// Longer than a login to the `BRIEF` listener lasts.
pub(super) const PAST_EXPIRY: Duration = Duration::from_millis(2500);

/// Credentials that a test can change, and how often they were asked for.
#[derive(Clone)]
struct Vault {
    current: Arc<Mutex<(&'static str, &'static str)>>,
    reads: Arc<AtomicU32>,
}

impl Vault {
    fn new() -> Self {
        let current = Arc::new(Mutex::new((USER, PASSWORD)));
        Self {
            current,
            reads: Arc::default(),
        }
    }

    fn set(&self, credentials: (&'static str, &'static str)) {
        *self.current.lock().unwrap() = credentials;
    }

    fn credentials(&self) -> Credentials {
        let vault = self.clone();
        Credentials::from_provider(move || {
            vault.reads.fetch_add(1, Relaxed);
            let (user, password) = *vault.current.lock().unwrap();
            async move { std::io::Result::Ok((user.into(), password.into())) }
        })
    }
}

async fn brief(broker: &SecureBroker, sasl: Sasl) -> Client {
    let builder = patient(&broker.address("BRIEF")).tls(trusting(broker));
    builder.sasl(sasl).connect().await.unwrap()
}

/// On a machine that stalls, a login can expire before it is first used.
pub(super) async fn connection(client: &Client) -> Connection {
    let cluster = internal::cluster(client);
    let broker = cluster.view().brokers.values().next().unwrap().clone();
    let mut connected = None;
    soon("a connection", async || {
        connected = cluster.pool(Lane::General).connect(&broker).await.ok();
        connected.is_some()
    })
    .await;
    connected.unwrap()
}

pub(super) fn no_topics() -> MetadataRequest {
    MetadataRequest {
        topics: Some(Vec::new()),
        ..Default::default()
    }
}

/// Produces without a pause until `is_done`, and checks that the topic has each record once.
async fn under_load(
    broker: &SecureBroker,
    client: &Client,
    mut is_done: impl AsyncFnMut() -> bool,
) {
    let topic = broker.kafka.fresh_topic("renewal", 1).await;
    let (producer, mut sent) = (Producer::builder(client).build().unwrap(), Vec::new());
    in_time("the renewals", async {
        while !is_done().await {
            for _ in 0..20 {
                let value = sent.push_mut(sent.len().to_string());
                drop(
                    producer
                        .enqueue(Record::to(&topic).value(value))
                        .await
                        .unwrap(),
                );
            }
            sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
    producer.flush().await.unwrap();
    assert!(broker.kafka.kcat().values(&topic).await == sent);
}

/// Produces until one connection, with several requests always in flight, has outlived two logins.
/// A machine that stalls can make a request or a token late, so a connection that is lost is replaced.
async fn outlives_two_logins(broker: &SecureBroker, client: &Client, life: Duration) {
    let mut watched = (connection(client).await, Instant::now());
    under_load(broker, client, async || {
        let is_old = watched.1.elapsed() > 2 * life;
        let send = || watched.0.send(&no_topics(), 4, Duration::ZERO);
        let Err(failure) = tokio::try_join!(send(), send(), send(), send()) else {
            return is_old;
        };
        let kinds = [ErrorKind::Network, ErrorKind::Authentication];
        assert!(kinds.contains(&failure.error.kind()), "{failure:?}");
        watched = (connection(client).await, Instant::now());
        false
    })
    .await;
}

#[tokio::test]
async fn a_login_is_renewed_in_place_under_load() {
    let broker = SecureBroker::shared().await;
    let client = brief(broker, Sasl::scram_sha_256(credentials())).await;
    outlives_two_logins(broker, &client, PAST_EXPIRY).await;
}

#[tokio::test]
async fn a_group_consumer_reads_and_commits_each_record_once_across_renewals() {
    let broker = SecureBroker::shared().await;
    let writer = patient(&broker.kafka.bootstrap()).connect().await.unwrap();
    let producer = &Producer::builder(&writer).build().unwrap();
    let consume = async |protocol| {
        let (vault, group) = (Vault::new(), unique("renewing"));
        let topic = broker.kafka.fresh_topic("renewing", 1).await;
        let client = brief(broker, Sasl::scram_sha_512(vault.credentials())).await;
        let consumer = Consumer::builder(&client, &group, Start::Earliest).topic(&topic);
        let mut consumer = consumer.protocol(protocol).join().await.unwrap();
        // Each round outlasts a login, so its fetch and its commit need new ones.
        for round in 0..4 {
            let (values, logins) = (
                numbers(round * 50..(round + 1) * 50),
                vault.reads.load(Relaxed),
            );
            sleep(PAST_EXPIRY).await;
            for value in &values {
                drop(
                    producer
                        .enqueue(Record::to(&topic).value(value))
                        .await
                        .unwrap(),
                );
            }
            assert_eq!(take(&mut consumer, values.len()).await, values);
            let end = [Some((round as i64 + 1) * 50)];
            soon("the commit", async || {
                broker.kafka.committed(&group, &topic).await == end
            })
            .await;
            assert!(vault.reads.load(Relaxed) >= logins + 2);
        }
        consumer.close(DEADLINE).await.unwrap();
    };
    tokio::join!(
        consume(GroupProtocol::Classic),
        consume(GroupProtocol::Consumer)
    );
}

#[tokio::test]
async fn a_token_is_replaced_before_it_expires() {
    let (broker, life) = (SecureBroker::shared().await, Duration::from_secs(5));
    let server = TokenServer::start(None, life).await;
    let sasl = Sasl::oidc(Oidc::new(&server.url, USER, PASSWORD).scope("kafka"));
    let builder = patient(&broker.address("SASL")).tls(trusting(broker));
    let client = builder.sasl(sasl).connect().await.unwrap();
    outlives_two_logins(broker, &client, life).await;
    assert!(server.issued.load(Relaxed) >= 3);
}

#[tokio::test]
async fn a_connection_outlives_its_login_while_idle_or_in_a_long_poll() {
    let broker = SecureBroker::shared().await;
    let topic = broker.kafka.fresh_topic("empty", 1).await;
    let client = brief(broker, Sasl::plain(credentials())).await;
    let partitions = vec![fetch::RequestPartition {
        partition_max_bytes: 1000,
        ..Default::default()
    }];
    let poll = FetchRequest {
        max_wait_ms: PAST_EXPIRY.as_millis() as i32,
        min_bytes: 1,
        topics: vec![fetch::RequestTopic {
            topic,
            partitions,
            ..Default::default()
        }],
        ..Default::default()
    };
    soon("a connection that lasts", async || {
        let connection = connection(&client).await;
        sleep(PAST_EXPIRY).await;
        let polling = connection.send(&poll, 11, PAST_EXPIRY);
        let behind_it = connection.send(&no_topics(), 4, Duration::ZERO);
        tokio::try_join!(polling, behind_it).is_ok()
    })
    .await;
}

#[tokio::test]
async fn credentials_can_rotate_to_another_user() {
    let (broker, vault) = (SecureBroker::shared().await, Vault::new());
    let client = brief(broker, Sasl::plain(vault.credentials())).await;
    let (watched, mut rounds) = (connection(&client).await, 0);
    let mut reads_at_close = None;
    under_load(broker, &client, async || {
        rounds += 1;
        if rounds == 50 {
            vault.set(SecureBroker::OTHER);
        }
        // A broker lets no connection change its user, so each is replaced.
        if let Err(error) = watched.call(&no_topics()).await {
            assert!(error.is_retriable(), "{error}");
            reads_at_close.get_or_insert(vault.reads.load(Relaxed));
        }
        reads_at_close.is_some_and(|reads| vault.reads.load(Relaxed) >= reads + 3)
    })
    .await;
}

#[tokio::test]
async fn a_password_that_goes_bad_is_reported_and_rarely_tried_until_it_is_mended() {
    let (broker, vault) = (SecureBroker::shared().await, Vault::new());
    let topic = broker.kafka.fresh_topic("mended", 1).await;
    let client = brief(broker, Sasl::plain(vault.credentials())).await;
    let producer = Producer::builder(&client).build().unwrap();
    producer
        .send(Record::to(&topic).value("before"))
        .await
        .unwrap();

    vault.set((USER, WRONG));
    sleep(PAST_EXPIRY).await;
    let receipt = producer
        .enqueue(Record::to(&topic).value("after"))
        .await
        .unwrap();
    soon("health to name the login", || {
        let problems = producer.health().problems().to_vec();
        std::future::ready(
            problems
                .iter()
                .any(|p| p.cause().kind() == ErrorKind::Authentication),
        )
    })
    .await;
    let (cluster, reads) = (internal::cluster(&client), vault.reads.load(Relaxed));
    let target = cluster.view().brokers.values().next().unwrap().clone();
    for _ in 0..1000 {
        let error = cluster
            .pool(Lane::General)
            .connect(&target)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Authentication);
    }
    assert!(vault.reads.load(Relaxed) < reads + 100);

    vault.set((USER, PASSWORD));
    in_time("the record", receipt).await.unwrap();
    assert_eq!(
        broker.kafka.kcat().values(&topic).await,
        ["before", "after"]
    );
}

#[tokio::test]
async fn a_refused_login_is_the_same_problem_for_every_handle() {
    let (broker, vault) = (SecureBroker::shared().await, Vault::new());
    let topic = broker.kafka.fresh_topic("refused", 1).await;
    let client = brief(broker, Sasl::plain(vault.credentials())).await;
    let producer = Producer::builder(&client).build().unwrap();
    let record = || Record::to(&topic).value("x");
    producer.send(record()).await.unwrap();
    let consumer = Consumer::builder(&client, unique("group"), Start::Earliest).topic(&topic);
    let consumer = consumer.join().await.unwrap();
    let share = ShareConsumer::builder(&client, unique("share")).topic(&topic);
    let share = share.join().await.unwrap();

    vault.set((USER, WRONG));
    let is_denied = |problems: &[Problem]| {
        let refused = |problem: &&Problem| problem.cause().kind() == ErrorKind::Authentication;
        let kinds = Vec::from_iter(problems.iter().filter(refused).map(Problem::kind));
        assert!(
            kinds.iter().all(|&kind| kind == ProblemKind::Denied),
            "{problems:?}"
        );
        !kinds.is_empty()
    };
    soon("the producer to report it", async || {
        drop(producer.try_enqueue(record()));
        is_denied(producer.health().problems())
    })
    .await;
    let control = consumer.control();
    soon("the consumer to report it", async || {
        is_denied(control.health().problems())
    })
    .await;
    soon("the share consumer to report it", async || {
        is_denied(share.health().problems())
    })
    .await;
}
