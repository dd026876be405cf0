//! Storing copies together with the offsets that follow their dead letters.

use steady_kafka_client::internal::{Annotate, DEFAULT_SHUTDOWN};
use steady_kafka_client::{
    ErrorKind, Outcome, Producer, ProducerBuilder, Result, TransactionalProducer,
};

use super::place::{Offsets, Place};
use super::router::Letter;

pub(super) struct Output {
    place: Place,
    sender: Sender,
}

enum Sender {
    DryRun,
    Transactional(TransactionalProducer),
    Plain(Producer),
}

impl Output {
    pub(super) fn dry_run(place: Place) -> Self {
        Self {
            place,
            sender: Sender::DryRun,
        }
    }

    pub(super) async fn open(
        place: Place,
        producer: ProducerBuilder,
        transactional_id: Option<String>,
    ) -> Result<Self> {
        let transactional = match transactional_id {
            Some(id) => Some(producer.clone().transactional(id).await),
            None => None,
        };
        let sender = match transactional {
            Some(Ok(producer)) => Sender::Transactional(producer),
            Some(Err(error)) if error.kind() != ErrorKind::Unsupported => return Err(error),
            lacking => {
                let producer = producer.build()?;
                if let Some(Err(error)) = lacking {
                    tracing::warn!(
                        target: "steady_kafka::redrive",
                        event = "no_transactions",
                        "this re-drive cannot be exact: if it is interrupted, the next may send one \
                         record again. The cluster has no transactions: {error}",
                    );
                }
                Sender::Plain(producer)
            }
        };
        Ok(Self { place, sender })
    }

    pub(super) fn place(&self) -> &Place {
        &self.place
    }

    /// Whether a commit takes effect whole or not at all.
    pub(super) fn is_atomic(&self) -> bool {
        !matches!(self.sender, Sender::Plain(_))
    }

    pub(super) async fn commit(&mut self, letters: &[Letter], offsets: Offsets) -> Result<()> {
        let copies = letters
            .iter()
            .filter_map(|letter| letter.copy().transpose());
        match &mut self.sender {
            Sender::DryRun => Ok(()),
            Sender::Transactional(producer) => {
                let transaction = producer.begin().await?;
                for copy in copies {
                    drop(transaction.enqueue(copy?).await?);
                }
                transaction.add_offsets(self.place.for_transaction(offsets));
                transaction.commit().await
            }
            Sender::Plain(producer) => {
                for copy in copies {
                    producer.send(copy?).await?;
                }
                match self.place.commit(offsets).await {
                    Err(error) if letters.iter().any(Letter::is_sent) => Err(error
                        .advice("The last copy is stored, and the next run may send it again")
                        .with_outcome(Outcome::Unknown)),
                    committed => committed,
                }
            }
        }
    }

    /// Waits for an abort that is under way, which would otherwise hold up the topics' readers.
    pub(super) async fn close(self) -> Result<()> {
        match self.sender {
            Sender::Transactional(producer) => producer.close(DEFAULT_SHUTDOWN).await,
            Sender::DryRun | Sender::Plain(_) => Ok(()),
        }
    }
}
