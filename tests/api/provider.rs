//! TLS with a provider that the program has installed, as in a build without C.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use steady_kafka::rustls::crypto::{CryptoProvider, GetRandomFailed, SecureRandom};
use steady_kafka::{Client, Tls};
use steady_kafka_integration_tests::SecureBroker;

#[derive(Debug)]
struct Counted(AtomicUsize);

impl SecureRandom for Counted {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        self.0.fetch_add(1, Relaxed);
        rustls_graviola::default_provider()
            .secure_random
            .fill(bytes)
    }
}

#[tokio::test]
async fn an_installed_provider_does_mutual_tls_with_a_broker() {
    static RANDOM: Counted = Counted(AtomicUsize::new(0));
    crate::log::start();
    let provider = CryptoProvider {
        secure_random: &RANDOM,
        ..rustls_graviola::default_provider()
    };
    provider.install_default().unwrap();

    let broker = SecureBroker::shared().await;
    let (certificate, key) = broker.ca.issue("client");
    let tls = Tls::new().ca_file(broker.ca_file());
    let builder = Client::builder().bootstrap(broker.address("MUTUAL"));
    let kafka = builder.tls(tls.identity_pem(certificate, key)).connect();
    assert!(kafka.await.unwrap().cluster_id().is_some());
    assert!(RANDOM.0.load(Relaxed) > 0);
}
