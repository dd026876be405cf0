//! Readers and both kinds of member, as one source of records to print.

use steady_kafka::{
    Batch, Consumer, Event, MessageRef, Messages, Reader, Result, ShareConsumer, ShareDelivery,
};

pub trait Source {
    /// Consecutive records of one partition, and never none.
    type Run;
    /// What is kept of a run until stdout has taken it.
    type Receipt;

    /// Whether what is not acknowledged of a run comes again once the run is dropped.
    const REDELIVERS: bool = true;

    /// Must be cancel-safe.
    async fn next(&mut self) -> Result<Option<Self::Run>>;
    fn records(run: &Self::Run) -> impl Iterator<Item = MessageRef<'_>>;
    fn receipt(run: Self::Run) -> Self::Receipt;
    fn acknowledge(receipt: Self::Receipt);

    /// Acknowledges a run up to `record`, which is not its last.
    fn acknowledge_through(_: &Self::Run, _record: &MessageRef<'_>) {}

    /// Whether a rebalance waits for the run.
    fn is_revoked(_: &Self::Run) -> bool {
        false
    }
}

impl Source for Reader {
    type Run = Messages;
    /// A reader's records no longer count against its budget, and would keep their batch alive.
    type Receipt = ();

    const REDELIVERS: bool = false;

    async fn next(&mut self) -> Result<Option<Messages>> {
        self.next_batch().await
    }

    fn records(run: &Messages) -> impl Iterator<Item = MessageRef<'_>> {
        run.iter()
    }

    fn receipt(_: Messages) {}

    fn acknowledge((): ()) {}
}

impl Source for Consumer {
    type Run = Batch;
    type Receipt = Batch;

    async fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            match self.next_event().await? {
                Some(Event::Batch(batch)) => return Ok(Some(batch)),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    fn records(batch: &Batch) -> impl Iterator<Item = MessageRef<'_>> {
        batch.iter()
    }

    fn receipt(batch: Batch) -> Batch {
        batch
    }

    fn acknowledge(batch: Batch) {
        batch.ack();
    }

    fn acknowledge_through(batch: &Batch, record: &MessageRef<'_>) {
        batch.ack_through(record);
    }

    fn is_revoked(batch: &Batch) -> bool {
        batch.is_revoked()
    }
}

impl Source for ShareConsumer {
    type Run = ShareDelivery;
    type Receipt = ShareDelivery;

    async fn next(&mut self) -> Result<Option<ShareDelivery>> {
        self.recv().await
    }

    fn records(delivery: &ShareDelivery) -> impl Iterator<Item = MessageRef<'_>> {
        std::iter::once(delivery.message().borrowed())
    }

    fn receipt(delivery: ShareDelivery) -> ShareDelivery {
        delivery
    }

    fn acknowledge(delivery: ShareDelivery) {
        delivery.accept();
    }
}
