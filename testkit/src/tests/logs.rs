use proptest::prelude::*;
use steady_kafka_protocol::LeaderEpoch;
use steady_kafka_protocol::record::RawBatch;
use tokio::time::sleep;

use super::*;

#[tokio::test(start_paused = true)]
async fn an_append_ends_a_long_poll() {
    let cluster = one_topic();
    let mut peer = Peer::to(&cluster, 0).await;
    let append = async {
        sleep(Duration::from_secs(7)).await;
        cluster.partition("t", 0).append(["late"]);
    };
    let ((part, time), ()) = tokio::join!(timed(peer.fetch(0)), append);
    assert_eq!((part.high_watermark, time), (1, Duration::from_secs(7)));
}

#[tokio::test(start_paused = true)]
async fn a_corrupted_batch_fails_its_checksum_until_it_is_repaired() {
    let cluster = one_topic();
    let mut peer = Peer::to(&cluster, 0).await;
    cluster.partition("t", 0).append(["a", "b"]);
    for intact in [false, true] {
        cluster.partition("t", 0).corrupt(1);
        let batch = RawBatch::split(&mut peer.fetch(0).await.records.unwrap())
            .unwrap()
            .unwrap();
        assert_eq!(batch.verify().is_ok(), intact);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_past_a_truncation_is_told_where_the_logs_diverge() {
    let cluster = one_topic();
    let partition = cluster.partition("t", 0);
    partition.append_in_batches(2, ["a", "b", "c", "d"]);
    partition.truncate(3);
    partition.append(["C", "D", "E"]);
    assert_eq!(partition.values(), ["a", "b", "C", "D", "E"]);

    let mut request = fetch_from(4);
    request.topics[0].partitions[0].last_fetched_epoch = LeaderEpoch(0);
    let response = Peer::to(&cluster, 0).await.call(&request, 12).await;
    let diverging = &response.responses[0].partitions[0].diverging_epoch;
    assert_eq!((diverging.epoch, diverging.end_offset), (LeaderEpoch(0), 2));
}

#[tokio::test(start_paused = true)]
async fn an_old_fetch_gets_an_old_format() {
    let cluster = TestCluster::builder()
        .release(crate::Release::V2_8)
        .topic("t", 1)
        .build();
    cluster
        .partition("t", 0)
        .append([TestRecord::new("a").with_header("h", "1")]);
    let mut peer = Peer::to(&cluster, 0).await;
    for (version, format) in [(1, 0), (3, 1), (4, 2)] {
        let mut response = peer.call(&fetch_from(0), version).await;
        let records = response.responses[0].partitions[0]
            .records
            .as_mut()
            .unwrap();
        assert_eq!(RawBatch::split(records).unwrap().unwrap().magic(), format);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_log_is_a_list_whatever_is_done_to_it(
        release in prop::sample::select(vec![crate::Release::V0_9, crate::Release::V0_10_2, crate::Release::V4_4]),
        steps in prop::collection::vec((0..4u8, 0..8usize), 0..30),
    ) {
        let cluster = TestCluster::builder().release(release).topic("t", 1).build();
        let partition = cluster.partition("t", 0);
        let (mut list, mut start) = (Vec::new(), 0);
        for (step, (action, n)) in steps.into_iter().enumerate() {
            let offset = (start + n).min(list.len());
            match action {
                0 => {
                    partition.delete_records_before(offset as i64);
                    start = offset;
                }
                1 => {
                    partition.truncate(offset as i64);
                    let end = partition.end_offset() as usize;
                    prop_assert!(end <= offset && offset < end + 3, "at most one batch more is lost");
                    list.truncate(end);
                    start = start.min(end);
                }
                _ => {
                    let values: Vec<_> = (0..n).map(|i| format!("{step}.{i}")).collect();
                    partition.append_in_batches(3, values.clone());
                    list.extend(values);
                }
            }
            let stored: Vec<_> = partition.records().iter().map(|r| (r.offset as usize, r.text())).collect();
            prop_assert_eq!(stored, list.iter().cloned().enumerate().skip(start).collect::<Vec<_>>());
        }
    }
}
