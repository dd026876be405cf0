//! Batches are decoded outside the member's mutex, one at a time.

use futures::FutureExt;

use super::super::shared::SharedMember;
use super::*;

/// A member that holds offset 0, and has acquired a heavy gzip batch at offset 1.
fn before_a_heavy_batch() -> (World, DeliveryId) {
    let mut noise = vec![0; 300 << 10];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let mut builder = BatchBuilder::new(Vec::new());
    builder.push(0, None, Some(&noise), std::iter::empty());
    let ((plain, summary), mut body) = (builder.finish(), Vec::new());
    Compressor::default()
        .compress(Codec::Gzip, &plain, &mut body)
        .unwrap();
    let mut header = BatchHeader::new(summary, Codec::Gzip);
    header.base_offset = 1;
    let batch = Some([&header.encode(&body)[..], &body].concat());

    let mut world = World::new(1, ConsumerSettings::default());
    world.log.insert(
        1,
        Record {
            batch,
            ..Record::default()
        },
    );
    let held = world.next();
    assert!(world.take().unwrap().is_none());
    world.exchange();
    (world, held)
}

#[test]
fn acknowledgements_and_renewals_go_on_while_one_caller_decodes() {
    let (mut world, held) = before_a_heavy_batch();
    let Some(Next::Decode(job)) = world.member.take(world.now).unwrap() else {
        panic!("the member decoded the batch itself");
    };
    assert!(world.member.take(world.now).unwrap().is_none());
    world.settle(held, AckType::Accept);
    world.pass(2 * LOCK);
    assert_eq!((world.log[&0].done, world.locked()), (Some(1), 1));
    world.member.handle_decoded(job.run(), world.now);
    assert_eq!((world.next().offset, world.log[&1].deliveries), (1, 1));
}

#[test]
fn a_stall_that_has_just_ended_is_not_returned_while_its_records_are_decoded() {
    let mut world = World::new(1, ConsumerSettings::default());
    world.is_down = true;
    assert!(world.recv().unwrap().is_none());
    world.pass(70 * SECOND);
    world.is_down = false;
    world.now += 2 * SECOND;
    world.exchange();
    let Some(Next::Decode(job)) = world.member.take(world.now).unwrap() else {
        panic!("no record was fetched");
    };
    assert!(world.member.take(world.now).unwrap().is_none());
    world.member.handle_decoded(job.run(), world.now);
    assert_eq!(world.next().offset, 0);
}

#[test]
fn a_record_whose_lock_expires_while_it_is_decoded_is_acquired_again_before_its_delivery() {
    let (mut world, held) = before_a_heavy_batch();
    world.settle(held, AckType::Accept);
    world.forbids_renewal = true;
    let Some(Next::Decode(job)) = world.member.take(world.now).unwrap() else {
        panic!("the member decoded the batch itself");
    };
    world.pass(2 * LOCK);
    world.member.handle_decoded(job.run(), world.now);
    let again = world.next();
    assert_eq!((again.offset, again.delivery_count), (1, 2));
    world.settle(again, AckType::Accept);
    assert!(world.recv().unwrap().is_none());
    let budget = ConsumerSettings::default().memory_max_bytes;
    assert_eq!(world.member.memory().available(), budget);
}

#[test]
fn a_heavy_batch_is_decoded_on_a_thread_and_survives_a_cancelled_receive() {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.max_blocking_threads(1).build().unwrap();
    let (free_the_thread, freed) = std::sync::mpsc::channel::<()>();
    runtime.spawn_blocking(move || freed.recv());
    runtime.block_on(async {
        let member = before_a_heavy_batch().0.member;
        let shared = SharedMember::new(member, Some(runtime.handle().clone()));
        assert!(shared.receive().now_or_never().is_none());
        drop(free_the_thread);
        let (message, ..) = shared.receive().await.unwrap().unwrap();
        assert_eq!(message.offset(), 1);
    });
}

#[test]
fn a_job_that_its_runtime_drops_fails_the_callers() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let shared = SharedMember::new(
        before_a_heavy_batch().0.member,
        Some(runtime.handle().clone()),
    );
    drop(runtime);
    let error = shared.receive().now_or_never().unwrap().unwrap_err();
    assert_eq!((error.kind(), error.is_fatal()), (ErrorKind::Closed, true));
}
