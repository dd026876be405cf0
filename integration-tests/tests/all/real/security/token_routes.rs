//! Token endpoints behind an HTTP proxy, and Google's on this machine.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::prelude::*;
use serde_json::json;
use steady_kafka::{Oidc, Sasl};
use steady_kafka_integration_tests::{Authority, SecureBroker};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufStream};
use tokio::net::{TcpListener, TcpStream};

use super::token_server::{TokenServer, jwt};
use super::{PASSWORD, USER, WRONG, patient, refused, store, trusting};

const HOUR: Duration = Duration::from_secs(3600);

/// The next connection, and the head of its request.
async fn accept(listener: &TcpListener) -> (BufStream<TcpStream>, String) {
    let mut stream = BufStream::new(listener.accept().await.unwrap().0);
    let mut head = String::new();
    while stream.read_line(&mut head).await.unwrap() > 2 {}
    (stream, head)
}

async fn reply(stream: &mut BufStream<TcpStream>, text: &str) {
    stream.write_all(text.as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
}

/// A proxy that opens tunnels to `target` for the user `me` with the password `p@ss`. Gives its
/// address, and the first line of each request that it has granted.
async fn proxy(target: String) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let granted = Arc::<Mutex<Vec<String>>>::default();
    let started = (listener.local_addr().unwrap().to_string(), granted.clone());
    let login = format!(
        "proxy-authorization: Basic {}",
        BASE64_STANDARD.encode("me:p@ss")
    );
    tokio::spawn(async move {
        loop {
            let (mut client, head) = accept(&listener).await;
            if !head.lines().any(|line| line == login) {
                // The connection stays open, as that of a real proxy does for another attempt.
                reply(&mut client, "HTTP/1.1 407 \r\ncontent-length: 2\r\n\r\nno").await;
                tokio::spawn(async move { client.read_line(&mut String::new()).await });
                continue;
            }
            (granted.lock().unwrap()).extend(head.lines().next().map(String::from));
            let mut server = TcpStream::connect(&target).await.unwrap();
            reply(&mut client, "HTTP/1.0 200 Connection established\r\n\r\n").await;
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    started
}

#[tokio::test]
async fn a_token_endpoint_is_reached_and_verified_through_a_proxy() {
    let broker = SecureBroker::shared().await;
    let topic = broker.kafka.fresh_topic("proxied", 1).await;
    let server = TokenServer::start(Some(&broker.ca), HOUR).await;
    let (url, target) = (&server.url, server.url.split('/').nth(2).unwrap());
    let (address, granted) = proxy(target.into()).await;

    let builder = || patient(&broker.address("SASL")).tls(trusting(broker));
    let through = |login: &str, tls| {
        let oidc = Oidc::new(url, USER, PASSWORD).scope("kafka").tls(tls);
        builder().sasl(Sasl::oidc(oidc.proxy(format!("http://{login}{address}"))))
    };
    store(through("me:p%40ss@", trusting(broker)), &topic, "code").await;
    let file = format!(
        "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\nhttps.ca.location={}\n\
         ~token.endpoint.url={url}\n~client.id={USER}\n~client.secret={PASSWORD}\n~scope=kafka\n\
         ~proxy.url=http://me:p%40ss@{address}/",
        broker.ca_file().display(),
    );
    let file = file.replace('~', "sasl.oauthbearer.");
    store(builder().properties(file).unwrap(), &topic, "file").await;
    let line = format!("CONNECT {target} HTTP/1.1");
    assert_eq!(*granted.lock().unwrap(), [&*line; 2]);

    refused(through("", trusting(broker)), "http://user:password@").await;
    refused(through(&format!("me:{WRONG}@"), trusting(broker)), "407").await;
    let stranger = steady_kafka::Tls::new().ca_pem(Authority::new("other").pem());
    refused(through("me:p%40ss@", stranger), "https.ca.location").await;
}

/// Google's server speaks HTTP/1.0, ends its reply by closing, and gives seconds with a fraction.
#[tokio::test]
async fn the_file_for_googles_local_server_logs_in() {
    let broker = SecureBroker::shared().await;
    let topic = broker.kafka.fresh_topic("google", 1).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let file = format!(
        "security.protocol=SASL_SSL\nsasl.mechanisms=OAUTHBEARER\n~method=oidc\n\
         ~token.endpoint.url=localhost:{}\n~client.id=unused\n~client.secret=unused",
        listener.local_addr().unwrap().port(),
    );
    let builder = patient(&broker.address("SASL")).tls(trusting(broker));
    let builder = builder.properties(file.replace('~', "sasl.oauthbearer."));
    let serve_once = async {
        let (mut stream, head) = accept(&listener).await;
        assert!(head.starts_with("POST / "), "{head}");
        let body = json!({"access_token": jwt(SystemTime::now() + HOUR), "expires_in": 3599.25});
        reply(&mut stream, &format!("HTTP/1.0 200 OK\r\n\r\n{body}")).await;
    };
    tokio::join!(serve_once, store(builder.unwrap(), &topic, "google"));
    assert_eq!(broker.kafka.kcat().values(&topic).await, ["google"]);
}
