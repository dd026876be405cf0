//! Keeps one process running, and during the storm makes things happen to it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use steady_kafka_client::internal::Latest;
use steady_kafka_testkit::TestProcess;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::plug::Plug;
use super::process::Process;
use super::{Stage, World, member, pipe, producer, service, share_member, transactor};
use crate::history::{Actor, Event, Role};

/// Longer than a session of either group protocol.
const LONGEST_FREEZE: Duration = Duration::from_secs(70);

/// Far more than the tasks of any process have reason to run at one instant.
const MAX_POLLS_AT_ONCE: u64 = 200_000;

/// Something that happens to one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// It ends at once, without a word to the brokers.
    Crash,
    /// Its network is gone for a time.
    CutOff,
    /// It closes in good order, and a successor starts.
    Restart,
    /// Its handles are dropped without being closed.
    Drop,
    /// It is cut off and replaced, and later comes back beside its successor.
    Zombie,
    /// None of its tasks runs for a time.
    Freeze,
}

impl Mishap {
    /// Every mishap, each as often as it is to happen.
    pub const ALL: &[Self] = {
        use Mishap::*;
        &[
            Freeze, Crash, Crash, CutOff, CutOff, CutOff, Restart, Restart, Restart, Drop, Zombie,
        ]
    };
    /// Those that end with the storm, which a freeze does not.
    pub const BRIEF: &[Self] = Self::ALL.split_at(1).1;
}

/// A process that is running. Dropping this crashes it, unless it has ended.
struct Life {
    world: Arc<World>,
    actor: Actor,
    plug: Plug,
    tasks: TestProcess,
    leave: Latest<bool>,
    /// Says whether the process has done all its work.
    task: JoinHandle<bool>,
}

impl Life {
    fn begin(world: &Arc<World>, actor: Actor, rng: Rng) -> Self {
        let (plug, leave) = (Plug::default(), Latest::new(false));
        let tasks = TestProcess::with_poll_limit(MAX_POLLS_AT_ONCE);
        let mut process = Process::new(
            world.clone(),
            actor,
            plug.clone(),
            tasks.clone(),
            leave.clone(),
            rng,
        );
        let task = tokio::spawn(tasks.run(async move {
            let result = match actor.role {
                Role::Producer => producer::run(&mut process).await,
                Role::Transactor => transactor::run(&mut process).await,
                Role::Member => member::run(&mut process).await,
                Role::Pipe => pipe::run(&mut process).await,
                Role::Service if let Some(plan) = process.plan().services => {
                    service::run(&mut process, plan).await
                }
                Role::ShareMember if let Some(plan) = process.plan().share_group => {
                    share_member::run(&mut process, plan).await
                }
                Role::Service | Role::ShareMember | Role::Nemesis => pending().await,
            };
            if let Err(error) = result {
                process.note(&error);
            }
            process.has_recovered
        }));
        Self {
            world: world.clone(),
            actor,
            plug,
            tasks,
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
            match plan.mishaps[rng.usize(..plan.mishaps.len())] {
                Mishap::Freeze => {
                    let time = LONGEST_FREEZE.mul_f64(rng.f64().powi(2));
                    let fault = Event::Fault("freeze", format!("for {time:.3?}"));
                    world.history.record(life.actor, fault);
                    life.tasks.freeze_for(time).await;
                    continue;
                }
                Mishap::Crash => life.suffer("crash"),
                Mishap::CutOff => {
                    life.suffer("cut_off");
                    life.plug.pull();
                    during_storm(&world, while_).await;
                    life.plug.restore();
                    continue;
                }
                Mishap::Restart => {
                    life.suffer("close_and_restart");
                    life.leave.set(true);
                    if timeout(plan.timeout * 10, life.ended()).await == Ok(true) {
                        return;
                    }
                }
                Mishap::Drop => {
                    life.suffer("drop_without_close");
                    life.vanish();
                    ghosts.push(Ghost(tokio::spawn(linger(life, Duration::ZERO))));
                }
                Mishap::Zombie => {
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
