use bytes::BufMut;
use proptest::prelude::*;
use tokio::sync::oneshot::Receiver;

use super::*;
use crate::ProblemKind;
use crate::net::RequestError;
use crate::net::throttle::tests::tracker;

const TIMEOUT: Duration = Duration::from_secs(30);
const SECOND: Duration = Duration::from_secs(1);

type Reply = Receiver<Result<Bytes, RequestError>>;

fn pipeline() -> Pipeline {
    Pipeline::new(Link::default(), tracker(), TIMEOUT)
}

/// Writes a Produce request of a megabyte, whose reply will carry `throttle_ms`.
fn produce(pipeline: &mut Pipeline, version: i16, throttle_ms: i32, now: Instant) {
    let throttle = ThrottleTime::new(throttle_ms, ProduceRequest::client_throttles(version));
    let request = Outgoing {
        key: ApiKey::PRODUCE,
        version,
        correlation_id: Some(1),
        chunks: vec![vec![0; 1 << 20].into()],
        wait: Duration::ZERO,
        recipient: Recipient::whole(move |frame| Ok((frame, throttle))).0,
        span: tracing::Span::none(),
    };
    pipeline.push(request, now);
    pipeline.handle_written(1 << 20, now);
}

/// A pipeline that has measured a fast link, and the size of request that fits that link.
fn on_a_fast_link(now: Instant) -> (Pipeline, usize) {
    let mut pipeline = pipeline();
    produce(&mut pipeline, 9, 0, now);
    feed(&mut pipeline, frame(1, b""), now).unwrap();
    let size = pipeline.link.uplink().request_size();
    (pipeline, size)
}

fn ask(pipeline: &mut Pipeline, id: i32, throttle_ms: i32, now: Instant) -> Reply {
    let (recipient, reply) =
        Recipient::whole(move |frame| Ok((frame, ThrottleTime::new(throttle_ms, true))));
    let request = Outgoing {
        key: ApiKey::METADATA,
        version: 12,
        correlation_id: Some(id),
        chunks: vec![Bytes::from_static(&[0; 10]); 2],
        wait: Duration::ZERO,
        recipient,
        span: tracing::Span::none(),
    };
    pipeline.push(request, now);
    reply
}

fn frame(id: i32, body: &[u8]) -> BytesMut {
    let mut frame = BytesMut::new();
    frame.put_u32(body.len() as u32 + 4);
    frame.put_i32(id);
    frame.put_slice(body);
    frame
}

fn feed(pipeline: &mut Pipeline, mut bytes: BytesMut, now: Instant) -> Result<()> {
    let count = bytes.len();
    pipeline.handle_read(&mut bytes, count, now)
}

#[test]
fn a_queued_request_starts_its_clock_at_the_head_of_the_line() {
    let (mut pipeline, start) = (pipeline(), Instant::now());
    let _replies = [1, 2].map(|id| ask(&mut pipeline, id, 0, start));
    pipeline.handle_written(40, start);
    feed(&mut pipeline, frame(1, b""), start + 29 * SECOND).unwrap();
    pipeline.handle_timeout(start + 58 * SECOND).unwrap();
    let error = pipeline.handle_timeout(start + 60 * SECOND).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
}

#[test]
fn writing_later_requests_does_not_keep_a_silent_broker_alive() {
    let (mut pipeline, start) = (pipeline(), Instant::now());
    for id in 0..1000 {
        let now = start + SECOND * id as u32 / 40;
        ask(&mut pipeline, id, 0, now);
        pipeline.handle_written(20, now);
    }
    assert!(pipeline.handle_timeout(start + 31 * SECOND).is_err());
}

#[test]
fn only_a_request_that_was_written_whole_may_have_landed() {
    let (mut pipeline, now) = (pipeline(), Instant::now());
    let replies = [1, 2, 3].map(|id| ask(&mut pipeline, id, 0, now));
    pipeline.handle_written(39, now);
    pipeline.fail(&Error::new(ErrorKind::Network, "cut"));
    let written = replies.map(|mut reply| reply.try_recv().unwrap().unwrap_err().written);
    assert_eq!(written, [true, false, false]);
}

#[test]
fn nothing_is_written_and_nothing_expires_while_the_broker_throttles() {
    let (mut pipeline, start) = (pipeline(), Instant::now());
    ask(&mut pipeline, 1, 40_000, start);
    pipeline.handle_written(20, start);
    feed(&mut pipeline, frame(1, b""), start).unwrap();
    ask(&mut pipeline, 2, 0, start);
    pipeline.handle_timeout(start + 39 * SECOND).unwrap();
    assert_eq!(pipeline.unwritten().count(), 0);
    pipeline.handle_timeout(start + 40 * SECOND).unwrap();
    assert_eq!(pipeline.unwritten().count(), 2);
}

#[test]
fn a_reply_ends_the_throttle_of_the_reply_before_it() {
    let (mut pipeline, now) = (pipeline(), Instant::now());
    let _replies = [(1, 40_000), (2, 0)].map(|(id, millis)| ask(&mut pipeline, id, millis, now));
    pipeline.handle_written(40, now);
    feed(&mut pipeline, frame(1, b""), now).unwrap();
    feed(&mut pipeline, frame(2, b""), now).unwrap();
    ask(&mut pipeline, 3, 0, now);
    assert_eq!(pipeline.unwritten().count(), 2);
}

#[test]
fn a_reply_that_an_old_broker_delayed_for_a_quota_is_not_a_slow_link() {
    let start = Instant::now();
    let (mut pipeline, size) = on_a_fast_link(start);
    produce(&mut pipeline, 3, 20_000, start);
    feed(&mut pipeline, frame(1, b""), start + 20 * SECOND).unwrap();
    assert_eq!(pipeline.link.uplink().request_size(), size);
}

#[test]
fn an_old_broker_that_delays_past_the_timeout_gets_longer_on_the_next_connection() {
    for (version, waits_longer) in [(3, true), (9, false)] {
        let start = Instant::now();
        let (mut first, _) = on_a_fast_link(start);
        produce(&mut first, version, 0, start);
        let timed_out = start + 31 * SECOND;
        first.handle_timeout(timed_out).unwrap_err();
        let (mut second, _) = on_a_fast_link(timed_out);
        second.throttles.inherit(&first.throttles);
        produce(&mut second, version, 0, timed_out);
        let waiting = second.handle_timeout(timed_out + 55 * SECOND);
        assert_eq!(waiting.is_ok(), waits_longer);
    }
}

#[test]
fn a_connection_that_is_muted_for_an_hour_ends_with_the_quota_as_its_cause() {
    let (mut pipeline, start) = (pipeline(), Instant::now());
    produce(&mut pipeline, 9, 3_600_000, start);
    feed(&mut pipeline, frame(1, b""), start).unwrap();
    let due = pipeline.next_timeout().unwrap();
    assert_eq!(due, start + 300 * SECOND);
    let error = pipeline.handle_timeout(due).unwrap_err();
    assert_eq!(ProblemKind::of(&error), ProblemKind::Throttled);
    assert!(error.is_retriable());
}

#[test]
fn a_pause_of_this_process_is_neither_silence_nor_a_slow_link() {
    let start = Instant::now();
    let (mut pipeline, size) = on_a_fast_link(start);
    produce(&mut pipeline, 9, 0, start);
    pipeline.handle_pause(70 * SECOND);
    pipeline.handle_timeout(start + 99 * SECOND).unwrap();
    assert!(pipeline.next_timeout().unwrap() < start + 101 * SECOND);
    feed(&mut pipeline, frame(1, b""), start + 99 * SECOND).unwrap();
    assert_eq!(pipeline.link.uplink().request_size(), size);
}

#[test]
fn a_reply_that_piled_up_during_a_pause_does_not_measure_the_link() {
    let (mut pipeline, start) = (pipeline(), Instant::now());
    let mut reply = ask(&mut pipeline, 1, 0, start);
    pipeline.handle_written(20, start);
    let mut rest = frame(1, &[0; 100_000]);
    let mut buffer = rest.split_to(1000);
    pipeline.handle_read(&mut buffer, 1000, start).unwrap();
    pipeline.handle_pause(70 * SECOND);
    buffer.put_slice(&rest);
    let thawed = start + 70 * SECOND;
    pipeline
        .handle_read(&mut buffer, rest.len(), thawed)
        .unwrap();
    assert!(reply.try_recv().unwrap().is_ok());
    assert_eq!(pipeline.link.download_rate(), None);
}

#[test]
fn a_reply_over_256_mib_is_refused_by_its_length() {
    let announce = |size: usize| {
        let (mut pipeline, now) = (pipeline(), Instant::now());
        let _reply = ask(&mut pipeline, 1, 0, now);
        pipeline.handle_written(20, now);
        let prefix = [size as u32 + 4, 1].map(u32::to_be_bytes);
        feed(&mut pipeline, prefix.as_flattened().into(), now)
    };
    announce(MAX_FRAME).unwrap();
    let error = announce(MAX_FRAME + 1).unwrap_err();
    assert!(error.to_string().contains("over 256 MiB"), "{error}");
}

#[test]
fn other_protocols_are_named() {
    let greetings: [(&[u8], _); 4] = [
        (b"\x15\x03\x03\x00\x02\x02\x50", "TLS"),
        (b"HTTP/1.1 400 Bad Request", "HTTP"),
        (b"SSH-2.0-OpenSSH", "SSH-2.0"),
        (b"\0\0\0\x09\0\0\0\x07", "not Kafka's"),
    ];
    for (greeting, named) in greetings {
        let (mut pipeline, now) = (pipeline(), Instant::now());
        ask(&mut pipeline, 1, 0, now);
        pipeline.handle_written(20, now);
        let error = feed(&mut pipeline, greeting.into(), now).unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn replies_reach_their_requests_however_they_are_split(
        bodies in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..50), 1..6),
        step in 1usize..70,
    ) {
        let (mut pipeline, now) = (pipeline(), Instant::now());
        let replies: Vec<_> = (0..bodies.len()).map(|id| ask(&mut pipeline, id as i32, 0, now)).collect();
        pipeline.handle_written(20 * bodies.len(), now);
        let wire: Vec<u8> = (0..).zip(&bodies).flat_map(|(id, body)| frame(id, body)).collect();
        let mut buffer = BytesMut::new();
        for chunk in wire.chunks(step) {
            buffer.put_slice(chunk);
            pipeline.handle_read(&mut buffer, chunk.len(), now).unwrap();
        }
        for (mut reply, body) in replies.into_iter().zip(bodies) {
            prop_assert_eq!(reply.try_recv().unwrap().unwrap(), body);
        }
        prop_assert_eq!(pipeline.next_timeout(), None);
    }
}
