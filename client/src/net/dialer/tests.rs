//! What a client and the doctor make of a peer that closes every connection.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::io::AsyncReadExt;
use tokio::time::sleep;

use super::*;
use crate::doctor::{Doctor, Step};
use crate::environment::Network;
use crate::net::Address;
use crate::{Client, ClientBuilder};

/// Hangs up after a delay, counted from the connection or from the client's first byte.
#[derive(Clone)]
struct Closer {
    waits_for_client: bool,
    delay: Duration,
    connections: Arc<AtomicUsize>,
}

impl Network for Closer {
    fn connect(&self, _: &Address) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let ((near, mut far), closer) = (tokio::io::duplex(4096), self.clone());
        self.connections.fetch_add(1, Ordering::Relaxed);
        tokio::spawn(async move {
            if closer.waits_for_client {
                let _ = far.read_u8().await;
            }
            sleep(closer.delay).await;
            drop(far);
        });
        Box::pin(async { Ok(Box::new(near) as _) })
    }
}

/// A plaintext client, and one with TLS.
fn builders() -> impl Iterator<Item = ClientBuilder> {
    let plain = Client::builder().bootstrap("broker:9092");
    let ca = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    let tls = plain.clone().tls(crate::Tls::new().ca_pem(ca));
    [plain]
        .into_iter()
        .chain(cfg!(feature = "tls").then_some(tls))
}

fn closer(waits_for_client: bool, millis: u64) -> Closer {
    Closer {
        waits_for_client,
        delay: Duration::from_millis(millis),
        connections: Arc::default(),
    }
}

fn facing(mut builder: ClientBuilder, closer: Closer) -> ClientBuilder {
    builder.environment = Environment::new(closer, || 0, 1);
    builder
}

/// The doctor's first failure, and its step.
async fn diagnosis(builder: ClientBuilder) -> (Step, Error) {
    let report = Doctor::new(builder).run().await.unwrap();
    let step = report.first_failure().unwrap().step();
    (step, report.require_no_failure().unwrap_err())
}

#[tokio::test(start_paused = true)]
async fn one_dial_opens_one_socket_and_its_error_has_the_hint() {
    for builder in builders() {
        let closer = closer(true, 0);
        let builder = facing(builder, closer.clone());
        let broker = Broker::advertised(BrokerId(1), "broker", 9092, None).unwrap();
        let dialer = Dialer::new(builder.settings, builder.environment);
        let error = dialer.dial(&broker, Lane::General).await.unwrap_err();
        assert!(error.to_string().contains("security.protocol"), "{error}");
        assert_eq!(closer.connections.load(Ordering::Relaxed), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_connect_that_times_out_names_the_likely_mistake() {
    for builder in builders() {
        let builder = facing(builder, closer(true, 0)).connect_timeout(Duration::from_secs(3));
        let error = builder.connect().await.unwrap_err();
        assert!(error.to_string().contains("security.protocol"), "{error}");
        assert!(error.is_retriable(), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_proxy_without_a_backend_is_waited_for() {
    for builder in builders() {
        for millis in [0, 100, 499, 501, 1000, 2900, 5000] {
            let (builder, began) = (
                facing(builder.clone(), closer(false, millis)),
                Instant::now(),
            );
            let error = builder.connect().await.unwrap_err();
            assert!(
                error.is_retriable() && began.elapsed() >= Duration::from_secs(30),
                "{error}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_doctor_calls_a_listener_that_closes_on_the_first_request_a_mistake() {
    for builder in builders() {
        for millis in [0, 100, 400] {
            let began = Instant::now();
            let (step, error) = diagnosis(facing(builder.clone(), closer(true, millis))).await;
            assert!(error.to_string().contains("security.protocol"), "{error}");
            assert_eq!((step, error.kind()), (Step::Tls, ErrorKind::Config));
            assert!(!error.is_retriable() && began.elapsed() < Duration::from_secs(15));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_doctor_does_not_blame_the_settings_for_a_proxy_without_a_backend() {
    for builder in builders() {
        for millis in [0, 100, 499, 501, 1000, 2900] {
            let (step, error) = diagnosis(facing(builder.clone(), closer(false, millis))).await;
            let message = error.to_string();
            assert!(
                message.contains("proxy") && !message.contains("security.protocol"),
                "{error}"
            );
            assert_eq!((step, error.kind()), (Step::Tcp, ErrorKind::Network));
        }
    }
}
