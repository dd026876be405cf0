//! Kerberos, against MIT's KDC.

use std::path::Path;
use std::time::Duration;

use steady_kafka::admin::{Admin, NewToken};
use steady_kafka::{Client, ClientBuilder, Consumer, ErrorKind, Kerberos, Sasl, Start};
use steady_kafka::{Producer, Record};
use steady_kafka_integration_tests::{
    Cluster, Kdc, SecureBroker, V0_9, V0_10_0, Version, in_time, soon, unique,
};
use tokio::net::{TcpListener, TcpSocket};

use super::{credentials, patient, refused, store, trusting};

/// The shared broker's Kerberos listener, on which a login lasts 2 s, and its KDC.
async fn listener() -> (String, &'static Kdc) {
    let address = SecureBroker::shared().await.address("KERBEROS");
    (address, Kdc::shared().await)
}

fn with(address: &str, kdc: &Kdc, settings: Kerberos) -> ClientBuilder {
    patient(address).sasl(Sasl::kerberos(settings.config_file(kdc.config_file())))
}

/// A new cache, filled by `kinit` with these options.
async fn kinit(kdc: &Kdc, keytab: &Path, principal: &str, options: &str) -> String {
    let (cache, keytab) = (kdc.path(&unique("cache")), keytab.display());
    let cache = cache.display().to_string();
    kdc.run(&format!(
        "kinit {options} -c {cache} -k -t {keytab} {principal}"
    ))
    .await;
    cache
}

async fn is_valid(kdc: &Kdc, cache: &str) -> bool {
    let look_up = format!("kvno -c {cache} --cached-only krbtgt/STEADY.TEST");
    kdc.try_run(&look_up).await.is_ok()
}

/// Whom the broker takes a new connection of `client` for. It names that as a token's owner.
async fn principal_of(client: &Client) -> String {
    let admin = Admin::new(client);
    let token = admin.create_delegation_token(NewToken::new()).await;
    token.unwrap().owner().into()
}

#[tokio::test]
async fn a_keytab_and_a_cache_log_in_from_java_and_librdkafka_files() {
    let (address, kdc) = listener().await;
    let keytab = kdc.add("files/host.example", "").await;
    let cache = kinit(kdc, &keytab, "files/host.example", "").await;
    let (keytab, module) = (
        keytab.display(),
        "com.sun.security.auth.module.Krb5LoginModule",
    );
    let files = [
        format!(
            "sasl.kerberos.service.name=kafka\r\nsasl.jaas.config={module} required \\\r\n  \
             useKeyTab=true storeKey=true keyTab=\"{keytab}\" \\\r\n  \
             principal=\"files/host.example@STEADY.TEST\";\r\n"
        ),
        format!(
            "sasl.mechanism=GSSAPI\nsasl.jaas.config={module} required useTicketCache=true \
             ticketCache=\"{cache}\" serviceName=kafka principal=\"files/host.example\";"
        ),
        format!(
            "sasl.mechanisms=GSSAPI\nsasl.kerberos.keytab={keytab}\n\
             sasl.kerberos.principal=files/host.example"
        ),
    ];
    let kafka = &SecureBroker::shared().await.kafka;
    let topic = kafka.fresh_topic("kerberos", 1).await;
    for (number, file) in files.iter().enumerate() {
        let config = kdc.config_file();
        let file = format!(
            "security.protocol=SASL_PLAINTEXT\nsasl.kerberos.config={}\n{file}",
            config.display()
        );
        let builder = patient(&address).properties(file).unwrap();
        store(builder, &topic, &number.to_string()).await;
    }
    assert_eq!(kafka.kcat().values(&topic).await, ["0", "1", "2"]);
    let issued = kdc.tickets_issued("files/host.example");
    assert_eq!(issued, 3, "a client's connections share a ticket");
}

#[tokio::test]
async fn two_clients_of_one_process_are_two_principals() {
    let (broker, kdc) = (SecureBroker::shared().await, Kdc::shared().await);
    let mut clients = Vec::new();
    for name in ["first", "second"] {
        let settings = Kerberos::keytab(kdc.add(name, "").await, name);
        let builder = with(&broker.address("KERBEROSTLS"), kdc, settings);
        clients.push(builder.tls(trusting(broker)).connect().await.unwrap());
    }
    let principals = tokio::join!(principal_of(&clients[0]), principal_of(&clients[1]));
    assert_eq!(principals, ("User:first".into(), "User:second".into()));
}

#[tokio::test]
async fn every_aes_session_key_logs_in() {
    let (address, kdc) = listener().await;
    let keytab = kdc.add("ciphers", "").await;
    for cipher in ["aes128-sha1", "aes256-sha1", "aes128-sha2", "aes256-sha2"] {
        let cache = kinit(kdc, &keytab, "ciphers", "").await;
        // The client finds this ticket in the cache, and so asks for no other.
        kdc.run(&format!("kvno -c {cache} -e {cipher} -S kafka localhost"))
            .await;
        let connecting = with(&address, kdc, Kerberos::cache(cache)).connect();
        connecting.await.expect(cipher);
    }
    assert_eq!(kdc.tickets_issued("ciphers"), 4);
}

#[tokio::test]
async fn a_client_outlives_its_ticket() {
    let (address, kdc) = listener().await;
    let mut keytabs = Vec::new();
    for name in ["by-keytab", "by-cache"] {
        keytabs.push(kdc.add(name, "-maxlife 12s -maxrenewlife 1h").await);
    }
    let renewable = kinit(kdc, &keytabs[1], "by-cache", "-r 1h").await;
    let sources = [
        Kerberos::keytab(&keytabs[0], "by-keytab"),
        Kerberos::cache(&renewable),
    ];
    let mut clients = Vec::new();
    for settings in sources {
        clients.push(with(&address, kdc, settings).connect().await.unwrap());
    }
    let producer = Producer::builder(&clients[0]).build().unwrap();
    let kafka = &SecureBroker::shared().await.kafka;
    let topic = kafka.fresh_topic("outlives", 1).await;
    producer
        .send(Record::to(&topic).value("before"))
        .await
        .unwrap();
    let (issued, cached) = (
        kdc.tickets_issued("by-keytab"),
        kdc.tickets_issued("by-cache"),
    );

    // Nobody renews this one, and it ends no sooner than the clients' tickets.
    let expiring = kinit(kdc, &keytabs[1], "by-cache", "").await;
    while is_valid(kdc, &expiring).await {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let error = refused(
        with(&address, kdc, Kerberos::cache(expiring)),
        "Ticket expired",
    )
    .await;
    assert_eq!(error.kind(), ErrorKind::Authentication);

    producer
        .send(Record::to(&topic).value("after"))
        .await
        .unwrap();
    assert_eq!(principal_of(&clients[0]).await, "User:by-keytab");
    assert_eq!(principal_of(&clients[1]).await, "User:by-cache");
    assert!(kdc.tickets_issued("by-keytab") > issued && kdc.tickets_issued("by-cache") > cached);
    assert!(is_valid(kdc, &renewable).await);
}

#[tokio::test]
async fn a_mistake_is_named_and_not_waited_out() {
    let (address, kdc) = listener().await;
    let outdated = kdc.add("mistaken", "").await;
    let keytab = kdc.change_key("mistaken").await;
    let cache = kinit(kdc, &keytab, "mistaken", "").await;
    let deleted = kdc.add("deleted", "").await;
    kdc.administer("delprinc deleted").await;
    kdc.add("other/localhost", "").await;
    let right = || Kerberos::keytab(&keytab, "mistaken");
    let mistakes = [
        (
            Kerberos::keytab(kdc.path("absent"), "mistaken"),
            "cannot read the keytab",
        ),
        (
            Kerberos::keytab(kdc.config_file(), "mistaken"),
            "the file is a keytab",
        ),
        (
            Kerberos::keytab(kdc.path(""), "mistaken"),
            "the path of a file",
        ),
        (Kerberos::keytab(outdated, "mistaken"), "current key"),
        (Kerberos::keytab(deleted, "deleted"), "Check the principal"),
        (
            right().principal("nobody"),
            "no suitable keys for nobody@STEADY.TEST",
        ),
        (
            right().principal("-V"),
            "no suitable keys for -V@STEADY.TEST",
        ),
        (
            right().service_name("unknown"),
            "unknown/localhost@STEADY.TEST not found",
        ),
        (
            right().service_name("other"),
            "GSSAPI authentication failed",
        ),
        (
            Kerberos::cache(kdc.path("absent").to_str().unwrap()),
            "Run kinit",
        ),
        (
            Kerberos::cache(cache).principal("nobody"),
            "belongs to \"mistaken@STEADY.TEST\"",
        ),
    ];
    for (settings, named) in mistakes {
        let error = refused(with(&address, kdc, settings), named).await;
        assert_eq!(error.kind(), ErrorKind::Authentication, "{error}");
    }
    let unconfigured = Sasl::kerberos(right().config_file(kdc.path("absent")));
    refused(
        patient(&address).sasl(unconfigured),
        "cannot read the Kerberos configuration",
    )
    .await;
    let broker = SecureBroker::shared().await;
    let without_sasl = broker.kafka.bootstrap().replace("127.0.0.1", "localhost");
    refused(with(&broker.address("CLEAR"), kdc, right()), "only PLAIN").await;
    refused(with(&without_sasl, kdc, right()), "expects no SASL").await;
}

#[tokio::test]
async fn a_kdc_that_is_down_or_silent_is_waited_for() {
    let (address, kdc) = listener().await;
    let keytab = kdc.add("patient", "").await;
    let facing = |port| {
        let settings = Kerberos::keytab(&keytab, "patient");
        Sasl::kerberos(settings.config_file(kdc.config_file_for_port(port)))
    };
    // A socket that is bound and does not listen refuses connections.
    let down = TcpSocket::new_v4().unwrap();
    down.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let give_up = async |port, seconds, named| {
        let builder = patient(&address).sasl(facing(port));
        let error = refused(builder.connect_timeout(Duration::from_secs(seconds)), named).await;
        assert!(error.is_retriable(), "{error:?}");
    };
    tokio::join!(
        give_up(
            down.local_addr().unwrap().port(),
            10,
            "Cannot contact any KDC"
        ),
        give_up(
            silent.local_addr().unwrap().port(),
            16,
            "no ticket came from the KDC"
        ),
    );
}

/// A broker of `version` with Kerberos, its address, and a login. A record has been through them.
async fn old_broker_takes_kerberos(version: Version) -> (Cluster, String, Kerberos) {
    let kdc = Kdc::shared().await;
    let plan = kdc.listener(
        Cluster::builder(version),
        "SASL_PLAINTEXT",
        "SASL_PLAINTEXT",
    );
    // The shared broker has Java's default, which is to make no key of its own.
    let plan = plan.jvm_flag("-Dsun.security.krb5.acceptor.subkey=true");
    let kafka = plan.start().await;
    let address = format!("localhost:{}", kafka.listener_port(0, "SASL_PLAINTEXT"));
    let (name, topic) = (unique("old"), kafka.fresh_topic("old", 1).await);
    let settings = Kerberos::keytab(kdc.add(&name, "").await, name);
    let builder = with(&address, kdc, settings.clone());
    store(builder.clone(), &topic, "by ticket").await;

    let client = builder.connect().await.unwrap();
    let joining = Consumer::builder(&client, "group", Start::Earliest).topic(&topic);
    let mut consumer = joining.join().await.unwrap();
    let delivery = in_time("the record", consumer.recv()).await;
    let delivery = delivery.unwrap().unwrap();
    assert_eq!(delivery.value().unwrap(), b"by ticket");
    delivery.ack();
    consumer.close(Duration::from_secs(60)).await.unwrap();
    assert_eq!(kafka.committed("group", &topic).await, [Some(1)]);
    (kafka, address, settings)
}

#[tokio::test]
async fn a_0_10_broker_takes_bare_kerberos_tokens_after_a_handshake() {
    let (kafka, address, settings) = old_broker_takes_kerberos(V0_10_0).await;
    // With this there is no other opening to fall back on.
    let builder = with(&address, Kdc::shared().await, settings);
    let builder = builder.property("broker.version.min", "0.10").unwrap();
    store(builder, &kafka.fresh_topic("old", 1).await, "by handshake").await;
}

#[tokio::test]
async fn a_0_9_broker_takes_kerberos_and_no_login_harms_it() {
    /// What 0.9 logs when it drops the requests of other clients.
    const HARM: &str = "Processor got uncaught exception";
    let (kafka, address, settings) = old_broker_takes_kerberos(V0_9).await;
    let kdc = Kdc::shared().await;
    let without_sasl = with(&kafka.bootstrap(), kdc, settings.clone());
    refused(without_sasl.clone(), "expects no SASL").await;

    kdc.add("stranger/localhost", "").await;
    let hurried = |builder: ClientBuilder| builder.connect_timeout(Duration::from_secs(8));
    let by_password = |sasl| {
        refused(
            hurried(patient(&address).sasl(sasl)),
            "any login but Kerberos",
        )
    };
    let unreadable = with(&address, kdc, settings.service_name("stranger"));
    tokio::join!(
        by_password(Sasl::plain(credentials())),
        by_password(Sasl::scram_sha_512(credentials())),
        refused(hurried(unreadable), "refuses a Kerberos ticket"),
    );
    assert!(!kafka.log(0).contains(HARM), "{}", kafka.log(0));

    // The log does show harm, if the client is promised a newer broker.
    let misled = without_sasl.property("broker.version.min", "0.10").unwrap();
    tokio::select! {
        result = misled.connect() => panic!("{result:?}"),
        () = soon("the harm", async || kafka.log(0).contains(HARM)) => {}
    }
}
