//! A table's task: it loads the table, keeps it current, and loads it anew after a gap.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, Result};
use tokio::sync::Notify;

use super::checkpoint::{Checkpoints, Moment, persist};
use super::progress;
use super::shared::SharedTable;
use super::source::{Incarnation, Source};
use crate::reader::Reader;

/// One reading of the topic from its beginning.
pub(super) struct Load {
    pub(super) reader: Reader,
    incarnation: Incarnation,
    began: Moment,
}

impl Load {
    pub(super) async fn begin(source: &Source) -> Result<Self> {
        let began = Moment::now(source);
        let (reader, incarnation) = source.open().await?;
        Ok(Self {
            reader,
            incarnation,
            began,
        })
    }

    /// Applies records and takes checkpoints, until either fails. They share a task, so a checkpoint
    /// never finds a record that the reader has returned and the table has not applied.
    async fn follow(mut self, shared: &SharedTable, source: &Source, interval: Duration) -> Error {
        let caught_up = Notify::new();
        let checkpoints = Checkpoints {
            shared,
            source,
            reader: self.reader.control(),
            incarnation: self.incarnation,
            caught_up: &caught_up,
            interval,
        };
        let Err(error) = tokio::select! {
            biased;
            ended = checkpoints.run(self.began) => ended,
            ended = apply(&mut self.reader, shared, &caught_up) => ended,
        };
        error
    }
}

async fn apply(
    reader: &mut Reader,
    shared: &SharedTable,
    caught_up: &Notify,
) -> Result<Infallible> {
    loop {
        match progress::next_batch(reader).await? {
            Some(batch) => shared.write().apply(&batch)?,
            None => caught_up.notify_one(),
        }
    }
}

pub(super) async fn run(
    shared: Arc<SharedTable>,
    source: Source,
    mut load: Load,
    interval: Duration,
) {
    let error = loop {
        match load.follow(&shared, &source, interval).await {
            gap if gap.kind() == ErrorKind::Gap => shared.write().reset(&gap),
            error => break error,
        }
        load = match persist(&shared, || Load::begin(&source)).await {
            Ok(load) => load,
            Err(error) => break error,
        };
        shared.write().reader = load.reader.control();
    };
    let error = error.context(format_args!(
        "the table of topic {:?} has stopped",
        shared.topic
    ));
    tracing::error!(
        target: "steady_kafka::table",
        event = "table_stopped",
        topic = &*shared.topic,
        "{error}",
    );
    shared.fail(error);
}
