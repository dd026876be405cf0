//! The programs in `go/`, `java/` and `node/`, built once per user and state of their sources.
//!
//! A build's directory appears by a rename, so it is either complete or absent.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use tokio::task::spawn_blocking;

use crate::{V4_4, jars, java};

const HOME: &str = env!("CARGO_MANIFEST_DIR");

/// The executable of the member on sarama or franz-go.
pub(super) async fn go() -> PathBuf {
    let mut command = Command::new(Path::new(HOME).join("../scripts/go"));
    command.args(["build", "-buildvcs=false", "-o", "member"]);
    let dir = spawn_blocking(|| built("go", command)).await.unwrap();
    dir.join("member")
}

/// The executable that runs franz-go's kfake.
pub(super) async fn kfake() -> PathBuf {
    go_module("kfake").await
}

/// The executable that runs franz-go's srfake.
pub(crate) async fn srfake() -> PathBuf {
    go_module("srfake").await
}

async fn go_module(name: &'static str) -> PathBuf {
    let mut command = Command::new(Path::new(HOME).join("../scripts/go"));
    command.args(["build", "-buildvcs=false", "-o", name]);
    let dir = spawn_blocking(move || built(&format!("go/{name}"), command));
    dir.await.unwrap().join(name)
}

/// The directory with the class `ReportingMember`, which needs the class path of Kafka 4.4.
pub(super) async fn java() -> PathBuf {
    let compile = || {
        let mut command = Command::new(java::executable("javac"));
        command.args(["-proc:none", "-cp", &jars::classpath(V4_4)]);
        command.arg("ReportingMember.java");
        built("java", command)
    };
    spawn_blocking(compile).await.unwrap()
}

/// The script of the member on kafkajs, with its dependencies beside it.
pub(super) async fn node() -> PathBuf {
    let mut command = Command::new("npm");
    command.args(["ci", "--omit=dev", "--ignore-scripts", "--no-audit"]);
    let dir = spawn_blocking(|| built("node", command)).await.unwrap();
    dir.join("member.js")
}

/// A copy of the files in the directory `name`, in which `command` has run.
fn built(name: &str, mut command: Command) -> PathBuf {
    let sources = files_in(&Path::new(HOME).join(name));
    let name = name.replace('/', "-");
    let mut hasher = DefaultHasher::new();
    sources.hash(&mut hasher);
    let cache = jars::cache();
    let dir = cache.join(format!("{name}-{:016x}", hasher.finish()));

    let lock = File::create(cache.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    if dir.exists() {
        return dir;
    }
    let partial = cache.join(format!("{name}-partial"));
    let _ = fs::remove_dir_all(&partial);
    fs::create_dir(&partial).unwrap();
    for (file, content) in sources {
        fs::write(partial.join(file), content).unwrap();
    }
    let output = command.current_dir(&partial).output();
    let output =
        output.unwrap_or_else(|e| panic!("cannot run {command:?}: {e}. scripts/test installs it"));
    assert!(
        output.status.success(),
        "{command:?} failed:\n{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    fs::rename(partial, &dir).unwrap();
    dir
}

/// Names and contents, sorted.
fn files_in(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    let mut files: Vec<_> = entries
        .filter(|entry| entry.path().is_file())
        .map(|entry| (entry.file_name().into(), fs::read(entry.path()).unwrap()))
        .collect();
    files.sort();
    files
}
