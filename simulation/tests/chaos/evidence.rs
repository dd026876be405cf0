//! What is needed to tell afterwards whether the client, the checker or Kafka was at fault.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once};

use steady_kafka_client::internal::lock;
use steady_kafka_integration_tests::Cluster;
use steady_kafka_simulation::checker::{Aftermath, Rule, Violation};
use steady_kafka_simulation::history::Entry;
use tokio::runtime::{Builder, Runtime};

const WORKER: &str = "workload";

static PANICS: Mutex<Vec<Violation>> = Mutex::new(Vec::new());

/// A runtime whose tasks' panics are noted, since the workload restarts whatever ends.
pub fn runtime() -> Runtime {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if std::thread::current().name() == Some(WORKER) {
                lock(&PANICS).push(Violation {
                    rule: Rule::Sanity,
                    detail: panic.to_string(),
                });
            }
            report(panic);
        }));
    });
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2).thread_name(WORKER);
    builder.enable_all().build().unwrap()
}

/// The panics of every such runtime so far.
pub fn panics() -> Vec<Violation> {
    lock(&PANICS).clone()
}

/// Saves what was judged, and the brokers' logs and segments. Says where.
pub fn keep(
    kafka: &Cluster,
    history: &[Entry],
    aftermath: &Aftermath,
    violations: &[Violation],
) -> PathBuf {
    let name = format!("chaos-{}-{}", kafka.version(), std::process::id());
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    copy_logs(kafka.dir(), &dir);
    write(&dir.join("violations.txt"), violations);
    write(&dir.join("history.txt"), history);
    let records = aftermath.log.iter().map(|record| format!("{record:?}"));
    write(&dir.join("records.txt"), records);
    let commits = aftermath.commits.iter().map(|commit| format!("{commit:?}"));
    write(&dir.join("commits.txt"), commits);
    dir
}

fn write(path: &Path, lines: impl IntoIterator<Item = impl Display>) {
    let text: String = lines.into_iter().map(|line| format!("{line}\n")).collect();
    fs::write(path, text).unwrap();
}

fn copy_logs(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    // The brokers still run, so a file may go at any moment.
    for entry in fs::read_dir(from).into_iter().flatten().flatten() {
        let (path, copy) = (entry.path(), to.join(entry.file_name()));
        if path.is_dir() {
            copy_logs(&path, &copy);
        } else if path
            .extension()
            .is_some_and(|it| it == "log" || it == "txnindex")
        {
            let _ = fs::copy(path, copy);
        }
    }
}
