//! Keeps one process running, and during the storm makes things happen to it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use steady_kafka_client::internal::Latest;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::plug::Plug;
use super::process::Process;
use super::{Stage, World, member, pipe, producer, transactor};
use crate::history::{Actor, Event, Role};

/// A process that is running. Dropping this crashes it, unless it has ended.
struct Life {
    world: Arc<World>,
    actor: Actor,
    plug: Plug,
    leave: Latest<bool>,
    /// Says whether the process has done all its work.
    task: JoinHandle<bool>,
}

impl Life {
    fn begin(world: &Arc<World>, actor: Actor, rng: Rng) -> Self {
        let (plug, leave) = (Plug::default(), Latest::new(false));
        let mut process = Process::new(world.clone(), actor, plug.clone(), leave.clone(), rng);
        let task = tokio::spawn(async move {
            let result = match actor.role {
                Role::Producer => producer::run(&mut process).await,
                Role::Transactor => transactor::run(&mut process).await,
                Role::Member => member::run(&mut process).await,
                Role::Pipe => pipe::run(&mut process).await,
                Role::Nemesis => pending().await,
            };
            if let Err(error) = result {
                process.note(&error);
            }
            process.has_recovered
        });
        Self {
            world: world.clone(),
            actor,
            plug,
            leave,
            task,
        }
    }

    fn suffer(&self, kind: &'static str) {
        let fault = Event::Fault(kind, String::new());
        self.world.history.record(self.actor, fault);
    }

    /// A panic counts as an end. The checker finds a process that has left its records unanswered.
    async fn ended(&mut self) -> bool {
        (&mut self.task).await.unwrap_or(false)
    }

    fn vanish(&self) {
        if !self.task.is_finished() {
            self.world.history.record(self.actor, Event::Vanished);
            self.task.abort();
        }
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.plug.pull();
        self.vanish();
    }
}

pub(super) async fn run(world: Arc<World>, role: Role, index: usize, mut rng: Rng) {
    let (plan, mut ghosts) = (&world.plan, Vec::new());
    let predecessor = world.history.read(|entries| {
        let actors = entries.iter().map(|entry| entry.actor);
        actors
            .filter(|actor| (actor.role, actor.index) == (role, index))
            .max()
    });
    for life in predecessor.map_or(0, |actor| actor.life + 1).. {
        let mut life = Life::begin(&world, Actor { role, index, life }, rng.fork());
        loop {
            let next_mishap = plan.mishap_every.map(|mean| mean.mul_f64(2.0 * rng.f64()));
            let mishap = async {
                match next_mishap {
                    Some(wait) if during_storm(&world, wait).await => {}
                    _ => pending().await,
                }
            };
            tokio::select! {
                biased;
                is_done = life.ended() => if is_done { return } else { break },
                () = world.reached(Stage::Stop) => {
                    life.leave.set(true);
                    let _ = timeout(plan.timeout * 10, life.ended()).await;
                    return;
                }
                () = mishap => {}
            }
            let while_ = plan.timeout.mul_f64(10.0 * rng.f64().powi(2));
            match rng.u8(..10) {
                0..2 => life.suffer("crash"),
                2..5 => {
                    life.suffer("cut_off");
                    life.plug.pull();
                    during_storm(&world, while_).await;
                    life.plug.restore();
                    continue;
                }
                5..8 => {
                    life.suffer("close_and_restart");
                    life.leave.set(true);
                    if timeout(plan.timeout * 10, life.ended()).await == Ok(true) {
                        return;
                    }
                }
                8 => {
                    life.suffer("drop_without_close");
                    life.vanish();
                    ghosts.push(Ghost(tokio::spawn(linger(life, Duration::ZERO))));
                }
                _ => {
                    life.suffer("zombie");
                    life.plug.pull();
                    ghosts.push(Ghost(tokio::spawn(linger(life, while_))));
                }
            }
            break;
        }
        ghosts.retain(|ghost| !ghost.0.is_finished());
        sleep(plan.timeout.mul_f64(rng.f64() / 2.0)).await;
        if world.stage.get() == Stage::Stop {
            return;
        }
    }
}

/// A process that lives on beside its successor, and no longer than its supervisor.
struct Ghost(JoinHandle<()>);

impl Drop for Ghost {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn linger(life: Life, silence: Duration) {
    if during_storm(&life.world, silence).await {
        life.plug.restore();
        during_storm(&life.world, life.world.plan.timeout * 3).await;
    }
}

/// Waits that long or until the storm ends, and says whether it still goes on.
async fn during_storm(world: &World, time: Duration) -> bool {
    timeout(time, world.reached(Stage::Calm)).await.is_err()
}
