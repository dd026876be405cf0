//! The programs that serve HTTP.

use super::*;

const TRACE: &str = "00-0123456789abcdef0123456789abcdef-";

/// The status of an HTTP request, which carries a trace context.
async fn status_of(address: &str, request: &str) -> u16 {
    let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
    let request = format!(
        "{request} HTTP/1.0\r\ntraceparent: {TRACE}00000000000000aa-01\r\ncontent-length: 4\r\n\r\npaid"
    );
    stream.write_all(request.as_bytes()).await.unwrap();
    in_time("an answer", stream.read_to_string(&mut reply))
        .await
        .unwrap();
    reply.split(' ').nth(1).unwrap().parse().unwrap()
}

#[tokio::test]
async fn the_http_service_answers_truly_while_its_broker_is_frozen_or_away() {
    let kafka = Cluster::builder(V4_4).start().await;
    let topic = kafka.fresh_topic("orders", 2).await;
    let mut service = Command::new(built("http_orders"))
        .args([&topic, "0"])
        .env_clear()
        .env(CLUSTER_VARIABLE, kafka.bootstrap())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let (mut output, mut url) = (
        BufReader::new(service.stdout.take().unwrap()),
        String::new(),
    );
    in_time("a line", output.read_line(&mut url)).await.unwrap();
    let address = url.trim().trim_start_matches("http://");
    let spans = tokio::spawn(async move {
        let mut spans = String::new();
        output.read_to_string(&mut spans).await.map(|_| spans)
    });

    // An order's id is its index here.
    let mut answers = Vec::new();
    let mut order_until = async |status: u16| {
        soon("a round of orders with that status", async || {
            let ids = answers.len()..answers.len() + 20;
            let post = async |id| status_of(address, &format!("POST /orders/{id}")).await;
            let round = futures::future::join_all(ids.map(post)).await;
            answers.extend_from_slice(&round);
            round.iter().all(|it| *it == status)
        })
        .await;
    };
    let is_ready = async || status_of(address, "GET /ready").await == 200;

    order_until(201).await;
    soon("readiness", is_ready).await;
    kafka.freeze(0);
    // Orders leave until as many batches are in flight as may be, and then they are withdrawn.
    order_until(503).await;
    assert!(!is_ready().await);
    kafka.thaw(0);
    order_until(201).await;
    kafka.kill(0).await;
    order_until(503).await;
    assert!(!is_ready().await);
    kafka.restart(0).await;
    soon("readiness", is_ready).await;
    order_until(201).await;
    stop(&mut service, Signal::TERM).await;

    let (log, spans) = (
        kafka.kcat().consume(&topic).await,
        spans.await.unwrap().unwrap(),
    );
    assert!(answers.contains(&504));
    for (id, status) in answers.iter().enumerate() {
        let copies = log
            .iter()
            .filter(|it| it.key == Some(id.to_string()))
            .count();
        let is_true = matches!((status, copies), (201, 1) | (503, 0) | (504, 0 | 1));
        assert!(is_true, "order {id} got {status}, and has {copies} copies");
    }
    for record in &log {
        let [(name, Some(value))] = &record.headers[..] else {
            panic!("{:?}", record.headers);
        };
        let span = value.strip_prefix(TRACE).unwrap().trim_end_matches("-01");
        assert!(name == "traceparent" && spans.contains(span), "{value}");
    }
}

#[tokio::test]
async fn prometheus_is_told_what_the_consumer_has_done_on_any_cluster() {
    AnyCluster::lend(async |kafka| {
        let topic = kafka.topic("watched", 2).await;
        kafka.topic("watched.dead", 1).await;
        kafka.produce(&topic, ["a", "b", "c"]).await;
        let group = kafka.group("watched.watched");
        let mut service = example("prometheus", kafka, [&topic, "0"]).spawn().unwrap();
        let mut lines = BufReader::new(service.stdout.take().unwrap()).lines();
        let url = in_time("a line", lines.next_line()).await.unwrap().unwrap();
        let line =
            format!(r#"records_acknowledged_total{{client_id="steady-kafka",group="{group}"}} 3"#);
        soon("the count", async || get(&url).await.contains(&line)).await;
        stop(&mut service, Signal::INT).await;
    })
    .await;
}
