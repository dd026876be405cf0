use std::io;

use futures::future::BoxFuture;
use tokio::io::AsyncReadExt;

use super::*;
use crate::environment::Connector;
use crate::net::Address;
use crate::{Client, ClientBuilder};

/// Hangs up after a delay, counted from the connection or from the client's first byte.
#[derive(Clone, Copy)]
struct Closer {
    waits_for_client: bool,
    delay: Duration,
}

impl Connector for Closer {
    fn connect(&self, _: &Address) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let ((near, mut far), closer) = (tokio::io::duplex(4096), *self);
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

/// The error, and how much of the paused time it took.
async fn verdict(
    mut builder: ClientBuilder,
    waits_for_client: bool,
    millis: u64,
) -> (Error, Duration) {
    let closer = Closer {
        waits_for_client,
        delay: Duration::from_millis(millis),
    };
    builder.environment = Environment::new(closer, || 0, 1);
    let began = Instant::now();
    (builder.connect().await.unwrap_err(), began.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_hangs_up_on_the_first_request_is_a_mistake() {
    for builder in builders() {
        for millis in [0, 100, 400] {
            let (error, took) = verdict(builder.clone(), true, millis).await;
            assert!(error.to_string().contains("security.protocol"), "{error}");
            assert!(
                !error.is_retriable() && took < Duration::from_secs(15),
                "{took:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_connect_timeout_too_short_to_be_sure_still_names_the_likely_mistake() {
    for builder in builders() {
        let (error, _) = verdict(builder.connect_timeout(Duration::from_secs(3)), true, 0).await;
        assert!(error.to_string().contains("security.protocol"), "{error}");
        assert!(error.is_retriable(), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_proxy_without_a_backend_is_waited_for() {
    for builder in builders() {
        for millis in [0, 100, 499, 501, 1000, 2900, 5000] {
            let (error, took) = verdict(builder.clone(), false, millis).await;
            assert!(
                error.is_retriable() && took >= Duration::from_secs(30),
                "{error}"
            );
        }
    }
}
