//! Checks a runner's settings against its consumer and the cluster, and puts its parts together.

use std::sync::Arc;

use steady_kafka_client::internal::{self, Annotate};
use steady_kafka_client::{Error, Producer, Result};

use super::call::{Handle, Handler};
use super::dispatcher::Dispatcher;
use super::driver;
use super::engine::Engine;
use super::forward::Forwarder;
use super::intake::Intake;
use super::plan::refuse;
use super::retry_topics::RetryTopics;
use super::source::Source;
use super::state::{StateSource, States};
use super::{Runner, Settings};
use crate::Control;
use crate::buffer::ExpectedChange;
use crate::position::OffsetStore;

/// Runs to the end, and closes the consumer.
pub(super) async fn run<S: Send + Sync + 'static>(
    runner: Runner<S>,
    handle: impl Handle<S>,
) -> Result<()> {
    let control = runner.control();
    let result = async {
        let (engine, handler) = tokio::select! {
            biased;
            parts = assemble(runner, handle) => parts?,
            () = out_of_time(&control) => return Ok(()),
        };
        driver::run(engine, handler, &control).await
    };
    let result = result.await;
    control.abandon();
    let closed = control.ended().await;
    result.map_err(Error::fatal).and(closed)
}

/// Completes once the consumer has ended, and the time for its shutdown is over.
async fn out_of_time(control: &Control) {
    let _ = control.ended().await;
    if let Some(by) = control.shared.with(|state| state.lifecycle.shutdown_by()) {
        tokio::time::sleep_until(by).await;
    }
}

async fn assemble<S: Send + Sync + 'static, H: Handle<S>>(
    runner: Runner<S>,
    handle: H,
) -> Result<(Engine<S>, Handler<H>)> {
    validate::<S, H>(&runner)?;
    let Settings {
        source,
        mut plan,
        destinations,
        producer,
        interceptors,
    } = runner.settings;
    let (control, group) = (source.control(), source.group());
    let retry_names = Vec::from_iter(destinations.tiers.iter().map(|it| it.topic.clone()));
    let retry_topics = group
        .clone()
        .filter(|_| !retry_names.is_empty())
        .map(|group| {
            let tiers = destinations.tiers.clone();
            Arc::new(RetryTopics::new(tiers, group, control.cluster.clone()))
        });
    // Without this, a member that stops at the end may get there before it has these topics.
    let expected = (retry_topics.is_some()).then(|| ExpectedChange::new(&control.shared));
    let mut forwarder = None;
    if !destinations.is_empty() {
        // The original is acknowledged once its copy is stored, so that copy must not be lost.
        let mut producer = producer.unwrap_or_else(|| {
            Producer::builder(&internal::client(&control.cluster)).unsafe_leader_only_acks(false)
        });
        for interceptor in &interceptors {
            producer = producer.intercept(interceptor.clone());
        }
        let (retries, owner) = (retry_topics.clone(), (group.clone(), control.clone()));
        forwarder =
            Some(Forwarder::open(producer, retries, destinations.dead_letter, owner).await?);
    }
    if let Some(retry_topics) = &retry_topics {
        plan.retry = plan.retry.or_attempts(1);
        retry_topics.check_settings().await?;
        control.subscribe_from_earliest(retry_names.clone()).await?;
    }
    drop(expected);
    let handler = Handler {
        handle,
        timeout: plan.timeout,
        interceptors,
        group,
    };
    let states = States::new(
        runner.state,
        runner.resume_from,
        plan,
        retry_names,
        &control,
    );
    let dispatcher = Dispatcher::new(plan, forwarder, control.clone());
    let intake = Intake::new(source, plan, retry_topics);
    let engine = Engine::new(intake, states, dispatcher, plan, control);
    Ok((engine, handler))
}

fn validate<S, H: Handle<S>>(runner: &Runner<S>) -> Result<()> {
    let (settings, control) = (&runner.settings, runner.settings.source.control());
    settings.plan.validate(control.timeouts.handler)?;
    settings.destinations.validate(settings.plan.order)?;
    let resumes = runner.resume_from.is_some();
    refuse(if settings.plan.batches.is_some() && !H::TAKES_BATCHES {
        "a runner with batches needs a handler that takes them. Call run_batches"
    } else if settings.producer.is_some() && settings.destinations.is_empty() {
        "a dead-letter producer needs a dead-letter topic or retry topics"
    } else if !settings.destinations.tiers.is_empty() && control.store.is_none() {
        "retry topics need a consumer in a group, whose offsets say which retries are done"
    } else if resumes && matches!(runner.state, StateSource::None(_)) {
        "resume_from reads a partition's state, and so needs partition_state"
    } else if resumes && matches!(&settings.source, Source::Member(it) if it.stops_at_end) {
        "a member stops at the end by its group's offsets, which resume_from overrides. To stop at \
         the end, use Runner::from_reader"
    } else if control.store == Some(OffsetStore::External) && !resumes {
        "with external offsets, a runner must be told where each partition starts. Open the \
         stored offset with partition_state, and name it with resume_from"
    } else {
        return Ok(());
    })
}
