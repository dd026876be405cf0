//! A broker that advertises names which cannot be reached, and the ways to it.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka::doctor::{Doctor, Step};
use steady_kafka::{
    BoxFuture, Client, ClientBuilder, Connector, Consumer, ErrorKind, Problem, Producer, Record,
    ShareConsumer, Start, Transport,
};
use steady_kafka_integration_tests::{Authority, Cluster, SocksProxy, V4_4, in_time, soon, unique};
use tokio::net::TcpStream;
use tokio_util::compat::TokioAsyncReadCompatExt;

/// The only name in the broker's certificate. No test asks a resolver for it.
const SECURE: &str = "kafka.invalid:9093";
const LOGIN: &str = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=orders\n\
    config.providers=dir\n\
    config.providers.dir.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider\n\
    sasl.password=${dir:@:password}\nssl.ca.location=@/ca.pem\n";

struct Hidden {
    kafka: Cluster,
    dir: tempfile::TempDir,
}

impl Hidden {
    async fn start() -> Self {
        let (dir, ca) = (tempfile::tempdir().unwrap(), Authority::new("test-ca"));
        let (certificate, key) = ca.issue("kafka.invalid");
        for (name, text) in [
            ("ca.pem", ca.pem()),
            ("broker.pem", key + &certificate),
            ("password", "hunter2\n".into()),
        ] {
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        let jaas =
            "org.apache.kafka.common.security.plain.PlainLoginModule required user_orders=hunter2;";
        let plan = Cluster::builder(V4_4)
            .listener("OPEN", "PLAINTEXT")
            // DNS has no labels this long, so the look-up fails without leaving this machine.
            .advertise("OPEN", &format!("{}.invalid:9092", "k".repeat(64)))
            .listener("SECURE", "SASL_SSL")
            .advertise("SECURE", SECURE)
            .property("ssl.keystore.type", "PEM")
            .property(
                "ssl.keystore.location",
                dir.path().join("broker.pem").display(),
            )
            .property("sasl.enabled.mechanisms", "PLAIN")
            .property("listener.name.secure.plain.sasl.jaas.config", jaas);
        let kafka = plan.start().await;
        Self { kafka, dir }
    }

    fn port(&self, listener: &str) -> u16 {
        self.kafka.listener_port(0, listener)
    }

    fn open(&self) -> ClientBuilder {
        Client::builder().bootstrap(format!(":{}", self.port("OPEN")))
    }

    fn secure(&self, more: &str) -> ClientBuilder {
        let text = LOGIN.replace('@', self.dir.path().to_str().unwrap()) + more;
        Client::builder()
            .bootstrap(SECURE)
            .properties(text)
            .unwrap()
    }

    /// A record goes to a leader and comes back through a group, and the doctor finds no failure.
    async fn works(&self, settings: ClientBuilder) {
        let topic = self.kafka.fresh_topic("hidden", 1).await;
        let client = settings.clone().connect().await.unwrap();
        let (producer, value) = (
            Producer::builder(&client).build().unwrap(),
            vec![7; 300_000],
        );
        producer
            .send(Record::to(&topic).value(&value))
            .await
            .unwrap();
        let joining = Consumer::builder(&client, unique("g"), Start::Earliest).topic(&topic);
        let mut consumer = joining.join().await.unwrap();
        let delivery = in_time("the record", consumer.recv())
            .await
            .unwrap()
            .unwrap();
        assert_eq!(delivery.value(), Some(&value[..]));
        let doctor = Doctor::new(settings).step_timeout(Duration::from_secs(60));
        doctor.run().await.unwrap().require_no_failure().unwrap();
    }
}

/// Goes to one port whatever it is asked for, and notes what that was.
struct Tunnel(u16, Arc<Mutex<Vec<String>>>);

impl Connector for Tunnel {
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Transport>>> {
        self.1.lock().unwrap().push(format!("{host}:{port}"));
        Box::pin(async {
            Ok(Box::new(TcpStream::connect(("127.0.0.1", self.0)).await?.compat()) as _)
        })
    }
}

async fn is_blamed_on_advertised_listeners(broker: &Hidden) {
    let topic = broker.kafka.fresh_topic("hidden", 1).await;
    let client = broker.open().connect().await.unwrap();
    let producer = Producer::builder(&client).build().unwrap();
    producer
        .enqueue(Record::to(&topic).value("a"))
        .await
        .unwrap();
    let is_named = |it: &Problem| it.to_string().contains("advertised.listeners");
    soon("health to name the setting", async || {
        producer.health().problems().iter().any(is_named)
    })
    .await;
    let hurried = broker.open().connect_timeout(Duration::from_secs(15));
    let joining = ShareConsumer::builder(&hurried.connect().await.unwrap(), unique("s"));
    let joined = joining.topic(&topic).join().await;
    let report = Doctor::new(broker.open()).run().await.unwrap();
    assert_eq!(report.first_failure().unwrap().step(), Step::Dns);
    for error in [
        joined.unwrap_err(),
        report.require_no_failure().unwrap_err(),
    ] {
        assert_eq!(
            error.to_string().matches("advertised.listeners").count(),
            1,
            "{error}"
        );
    }
}

async fn is_reached_by_rewriting(broker: &Hidden) {
    let to = format!("127.0.0.1:{}", broker.port("OPEN"));
    broker
        .works(broker.open().rewrite_address("*.invalid", to))
        .await;
    let rule = format!(
        "broker.address.rewrite={SECURE}=127.0.0.1:{}",
        broker.port("SECURE")
    );
    broker.works(broker.secure(&rule)).await;
}

async fn is_reached_by_a_connector(broker: &Hidden) {
    let asked = Arc::<Mutex<_>>::default();
    let tunnel = Tunnel(broker.port("SECURE"), Arc::clone(&asked));
    broker.works(broker.secure("").connector(tunnel)).await;
    let mut asked = asked.lock().unwrap();
    asked.dedup();
    assert_eq!(*asked, [SECURE]);
}

async fn is_reached_through_a_proxy(broker: &Hidden) {
    // A name to SOCKS5, which a resolver turns into the loopback address by itself.
    let target = format!("127.1:{}", broker.port("SECURE"));
    let through = |proxy: &SocksProxy, login: &str| {
        let proxy = proxy.address();
        broker.secure(&format!(
            "broker.address.rewrite=*={target}\nsocks5.proxy={proxy}\n{login}"
        ))
    };
    let (open, guarded) = (
        SocksProxy::start(None).await,
        SocksProxy::start(Some(("me", "s3cret"))).await,
    );
    broker.works(through(&open, "")).await;
    broker
        .works(through(
            &guarded,
            "socks5.username=me\nsocks5.password=s3cret",
        ))
        .await;
    assert!(guarded.log().contains(&target), "{}", guarded.log());

    let without_login = || through(&guarded, "").connect_timeout(Duration::from_secs(3600));
    for settings in [
        without_login(),
        without_login().socks5_login("me", "hunter2"),
    ] {
        let error = in_time("a refusal", settings.connect()).await.unwrap_err();
        let said = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Authentication);
        assert!(
            said.contains("socks5.password") && !said.contains("hunter2"),
            "{said}"
        );
    }
    let settings = through(&open, "");
    drop(open);
    let report = Doctor::new(settings).run().await.unwrap();
    let error = report.require_no_failure().unwrap_err();
    assert!(
        error.to_string().contains("the proxy cannot be reached"),
        "{error}"
    );
}

#[tokio::test]
async fn a_broker_that_advertises_an_unreachable_name() {
    let broker = Hidden::start().await;
    is_reached_by_rewriting(&broker).await;
    tokio::join!(
        is_blamed_on_advertised_listeners(&broker),
        is_reached_by_a_connector(&broker),
        is_reached_through_a_proxy(&broker),
    );
}
