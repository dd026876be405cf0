//! What lies just past each limit of `docs/limits.md` that no other test reaches.

use steady_kafka::{
    Compression, Error, ErrorKind, LoginContext, Oidc, Producer, Reader, Record, Sasl, Tls,
};
use steady_kafka_client::fuzzing;
use steady_kafka_testkit::TestCluster;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const MIB: usize = 1 << 20;

fn file_of(size: usize) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(size as u64).unwrap();
    file
}

#[track_caller]
fn assert_says(error: &Error, words: &str) {
    assert!(error.to_string().contains(words), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_inflates_past_the_limit_halts_its_partition_and_is_read_at_a_higher_one() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let client = cluster.client().await;
    let producer = Producer::builder(&client).compression(Compression::Zstd);
    let record = Record::to("t").value(&[0; 100_000]);
    producer.build().unwrap().send(record).await.unwrap();

    let read = async |limit| {
        let builder = cluster.client_builder();
        let client = builder
            .property("inflated.max.bytes", limit)?
            .connect()
            .await?;
        Reader::builder(&client)
            .topic("t")
            .open()
            .await?
            .recv()
            .await
    };
    let error = read("100000").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert_says(&error, "the limit of 100000 bytes");
    assert!(read("100100").await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_record_over_99_mib_is_refused_whatever_the_budget() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let builder = cluster
        .client_builder()
        .property("memory.max.bytes", "1000000000");
    let client = builder.unwrap().connect().await.unwrap();
    let (producer, value) = (
        Producer::builder(&client).build().unwrap(),
        vec![0; 99 * MIB + 1],
    );
    let error = producer
        .send(Record::to("t").value(&value))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert_says(&error, "over the limit");
}

#[tokio::test(start_paused = true)]
async fn a_record_may_have_a_hundred_thousand_headers() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let client = cluster.client().await;
    let record = (0..100_000).fold(Record::to("t"), |record, _| record.header("h", "v"));
    let producer = Producer::builder(&client).build().unwrap();
    producer.send(record).await.unwrap();
    let mut reader = Reader::builder(&client).topic("t").open().await.unwrap();
    let message = reader.recv().await.unwrap().unwrap();
    assert_eq!(message.headers().count(), 100_000);
}

#[tokio::test]
async fn a_certificate_file_over_4_mib_is_refused() {
    let (cluster, file) = (TestCluster::builder().build(), file_of(4 * MIB + 1));
    let builder = cluster
        .client_builder()
        .tls(Tls::new().ca_file(file.path()));
    assert_says(&builder.connect().await.unwrap_err(), "over 4 MiB");
}

async fn login_error(sasl: &Sasl) -> Error {
    let mechanism = fuzzing::mechanism(sasl).unwrap();
    mechanism
        .start(LoginContext::new("host"))
        .await
        .err()
        .unwrap()
}

#[tokio::test]
async fn a_token_file_over_512_kib_is_refused() {
    let file = file_of(MIB / 2 + 1);
    let properties = format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n\
         sasl.oauthbearer.token.endpoint.url=file:{}",
        file.path().to_str().unwrap().replace('\\', "/")
    );
    let settings = fuzzing::read_properties(properties.as_bytes()).unwrap();
    assert_says(
        &login_error(&settings.client.sasl.unwrap()).await,
        "over 512 KiB",
    );
}

#[tokio::test]
async fn a_token_endpoints_endless_reply_is_refused_at_1_mib() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let _ = socket.read(&mut [0; 4096]).await;
            let _ = socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await;
            while socket.write_all(&[b' '; 4096]).await.is_ok() {}
        }
    });
    let error = login_error(&Sasl::oidc(Oidc::new(url, "id", "secret"))).await;
    assert_says(&error, "over 1 MiB");
}
