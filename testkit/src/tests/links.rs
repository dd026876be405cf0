use tokio::time::{sleep, timeout};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_million_records_cross_a_thin_link_at_its_rate() {
    let cluster = one_topic();
    cluster
        .partition("t", 0)
        .append((0..1_000_000).map(|_| Bytes::from_static(b"ten bytes!")));
    cluster.broker(0).set_rate(Some(8000));
    let (part, time) = timed(Peer::to(&cluster, 0).await.fetch(0)).await;
    let size = part.records.unwrap().len();
    assert!(size > 17_000_000);
    assert!(
        (time.as_secs_f64() - size as f64 / 8000.0).abs() < 1.0,
        "{size} bytes in {time:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn connections_share_the_rate_and_it_changes_in_mid_response() {
    let cluster = one_topic();
    cluster.partition("t", 0).append([vec![0; 500_000]]);
    cluster.broker(0).set_rate(Some(10_000));
    let (mut one, mut other) = (Peer::to(&cluster, 0).await, Peer::to(&cluster, 0).await);
    let faster = async {
        sleep(Duration::from_secs(50)).await;
        cluster.broker(0).set_rate(Some(100_000));
    };
    let (_, time) = timed(async { tokio::join!(one.fetch(0), other.fetch(0), faster) }).await;
    assert_eq!(time.as_secs_f64().round(), 50.0 + 5.0);
}

#[tokio::test(start_paused = true)]
async fn requests_in_a_pipeline_share_one_round_trip() {
    let cluster = one_topic();
    let mut peer = Peer::to(&cluster, 0).await;
    cluster.broker(0).set_delay(Duration::from_millis(50));
    let pipeline = async {
        for _ in 0..5 {
            peer.send(&produce_to(&[0]), 9).await;
        }
        for _ in 0..5 {
            peer.receive::<ProduceRequest>(9).await.unwrap();
        }
    };
    assert_eq!(timed(pipeline).await.1, Duration::from_millis(100));
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_holds_up_the_request_behind_it() {
    let cluster = one_topic();
    let mut peer = Peer::to(&cluster, 0).await;
    peer.send(&fetch_from(0), 12).await;
    peer.send(&produce_to(&[0]), 9).await;
    let (_, time) = timed(peer.receive::<FetchRequest>(12)).await;
    assert_eq!(time, Duration::from_secs(60));
}

#[tokio::test(start_paused = true)]
async fn a_stall_loses_nothing() {
    let cluster = one_topic();
    cluster.broker(0).stall();
    let mut peer = Peer::to(&cluster, 0).await;
    peer.send(&produce_to(&[0]), 9).await;
    assert!(
        timeout(HOUR, peer.receive::<ProduceRequest>(9))
            .await
            .is_err()
    );
    assert_eq!(cluster.partition("t", 0).end_offset(), 0);
    cluster.broker(0).resume();
    peer.receive::<ProduceRequest>(9).await.unwrap();
    assert_eq!(cluster.partition("t", 0).values(), ["x"]);
}

#[tokio::test(start_paused = true)]
async fn a_cut_falls_on_the_exact_byte() {
    let cluster = one_topic();
    cluster.partition("t", 0).append([vec![0; 5000]]);
    cluster.broker(0).cut_after(Some(1234));
    let mut peer = Peer::to(&cluster, 0).await;
    peer.send(&fetch_from(0), 12).await;
    assert_eq!(peer.0.read_to_end(&mut Vec::new()).await.unwrap(), 1234);
    assert_eq!(cluster.broker(0).connections(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_old_address_refuses() {
    let cluster = one_topic();
    let (old, mut peer) = (cluster.bootstrap(), Peer::to(&cluster, 0).await);
    cluster.broker(0).change_address();
    assert!(peer.receive::<FetchRequest>(12).await.is_none());
    assert!(Peer::at(&cluster, &old).await.is_err());
    assert_eq!(
        Peer::to(&cluster, 0).await.produce(&[0]).await,
        [ErrorCode::NONE]
    );
}

#[tokio::test(start_paused = true)]
async fn another_protocol_is_hung_up_on() {
    let cluster = one_topic();
    let mut peer = Peer::to(&cluster, 0).await;
    peer.0.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    assert!(peer.receive::<FetchRequest>(12).await.is_none());
    assert!(cluster.misunderstood()[0].contains("not Kafka's protocol"));
}
