//! The relay does what it says. Both of its ends are in the test's hands.

use std::time::Duration;

use steady_kafka_integration_tests::{Fault, Relay, in_time, key, soon};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

/// Long enough for a perfect link to deliver. A slow machine can only make these tests pass.
const A_WHILE: Duration = Duration::from_millis(200);
const NEVER: Duration = Duration::from_secs(3600);

async fn link() -> (Relay, TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relay = Relay::to(listener.local_addr().unwrap().port());
    let client = TcpStream::connect(("127.0.0.1", relay.port()))
        .await
        .unwrap();
    (relay, client, listener.accept().await.unwrap().0)
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&u32::try_from(body.len()).unwrap().to_be_bytes(), body].concat()
}

fn request(key: i16, correlation_id: u8) -> Vec<u8> {
    framed(&[
        0,
        key.try_into().unwrap(),
        0,
        7,
        0,
        0,
        0,
        correlation_id,
        0,
        2,
        b'm',
        b'e',
    ])
}

fn reply(correlation_id: u8, size: usize) -> Vec<u8> {
    framed(&[vec![0, 0, 0, correlation_id], vec![b'x'; size - 8]].concat())
}

async fn receives(stream: &mut TcpStream, expected: &[u8]) {
    let mut got = vec![0; expected.len()];
    in_time("bytes", stream.read_exact(&mut got)).await.unwrap();
    assert_eq!(got, expected);
}

async fn until_closed(stream: &mut TcpStream) -> Vec<u8> {
    let mut got = Vec::new();
    in_time("the close", stream.read_to_end(&mut got))
        .await
        .unwrap();
    got
}

async fn is_silent(stream: &mut TcpStream) -> bool {
    timeout(A_WHILE, stream.read_u8()).await.is_err()
}

#[tokio::test]
async fn requests_and_bytes_are_recorded() {
    let (relay, mut client, mut broker) = link().await;
    client.write_all(&request(key::FETCH, 1)).await.unwrap();
    receives(&mut broker, &request(key::FETCH, 1)).await;
    broker.write_all(&reply(1, 100)).await.unwrap();
    receives(&mut client, &reply(1, 100)).await;

    let seen = &relay.requests()[0];
    assert_eq!(
        (seen.key, seen.version, seen.client_id.as_str()),
        (key::FETCH, 7, "me")
    );
    assert_eq!((relay.bytes_up(), relay.bytes_down()), (16, 100));
}

#[tokio::test]
async fn a_rate_changes_in_mid_response() {
    let (relay, mut client, mut broker) = link().await;
    let response = reply(1, 50_000);
    relay.set_rate(Some(100));
    broker.write_all(&response).await.unwrap();
    receives(&mut client, &response[..20]).await;
    assert!(relay.bytes_down() < 25_000);
    relay.set_rate(None);
    receives(&mut client, &response[20..]).await;
}

#[tokio::test]
async fn a_stall_loses_nothing() {
    let (relay, mut client, mut broker) = link().await;
    relay.stall();
    client.write_all(&request(key::FETCH, 1)).await.unwrap();
    assert!(is_silent(&mut broker).await);
    relay.resume();
    receives(&mut broker, &request(key::FETCH, 1)).await;
}

#[tokio::test]
async fn delays_keep_bytes_back() {
    let (relay, mut client, mut broker) = link().await;
    relay.on_next(key::FETCH, Fault::DelayReply(NEVER));
    client.write_all(&request(key::FETCH, 1)).await.unwrap();
    receives(&mut broker, &request(key::FETCH, 1)).await;
    broker.write_all(&reply(1, 10)).await.unwrap();
    assert!(is_silent(&mut client).await);

    relay.set_delay(NEVER);
    client.write_all(&request(key::FETCH, 2)).await.unwrap();
    assert!(is_silent(&mut broker).await);
}

#[tokio::test]
async fn a_cut_falls_on_the_exact_byte() {
    let (relay, mut client, mut broker) = link().await;
    relay.cut_after(Some(123));
    broker.write_all(&reply(1, 1000)).await.unwrap();
    assert_eq!(until_closed(&mut client).await, reply(1, 1000)[..123]);
}

#[tokio::test]
async fn only_the_chosen_reply_is_lost() {
    let (relay, mut client, mut broker) = link().await;
    relay.on_each(|request| (request.key == key::PRODUCE).then_some(Fault::LoseReply));
    let requests = [request(key::METADATA, 1), request(key::PRODUCE, 2)].concat();
    client.write_all(&requests).await.unwrap();
    receives(&mut broker, &requests).await;
    broker
        .write_all(&[reply(1, 10), reply(2, 10)].concat())
        .await
        .unwrap();
    assert_eq!(until_closed(&mut client).await, reply(1, 10));
}

#[tokio::test]
async fn a_lost_request_never_arrives() {
    let (relay, mut client, mut broker) = link().await;
    relay.on_next(key::PRODUCE, Fault::LoseRequest);
    client.write_all(&request(key::PRODUCE, 1)).await.unwrap();
    assert_eq!(until_closed(&mut broker).await, b"");
}

#[tokio::test]
async fn a_held_request_arrives_after_its_client_has_gone() {
    let (relay, mut client, mut broker) = link().await;
    let mut held = relay.hold_next(key::PRODUCE);
    client.write_all(&request(key::PRODUCE, 1)).await.unwrap();
    held.caught().await;
    drop(client);
    assert!(is_silent(&mut broker).await);
    held.release();
    assert_eq!(until_closed(&mut broker).await, request(key::PRODUCE, 1));
    soon("the count", async || relay.bytes_up() == 16).await;
}
