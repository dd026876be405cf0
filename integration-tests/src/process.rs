//! Child processes and directories that cannot outlive this process.
//!
//! `Drop` does not run on SIGKILL, on Ctrl-C or for a static. So each server has a shell beside it
//! that waits on a pipe from us, which the kernel closes however we end.
//!
//! This runs only on Unix. It compiles for Windows, so that the embedded tests can run there.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use tokio::io::AsyncWriteExt;

use crate::PATIENCE;

/// The server replaces the shell, so it keeps the pid. The watcher kills its own process group
/// rather than that pid, which may have been reused by then. It ignores the SIGHUP that an orphaned
/// group gets when it has a frozen member.
const WATCHED: &str =
    r#"exec 3<&0; (trap '' HUP; read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-"#;

/// A server that runs until it is dropped or this process ends.
pub(crate) struct Server(Child);

impl Server {
    pub(crate) fn spawn(line: &[OsString], log: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log).unwrap();
        Self::spawn_to(line, log.try_clone().unwrap(), log)
    }

    pub(crate) fn spawn_to(line: &[OsString], stdout: File, stderr: File) -> Self {
        let mut command = shell(WATCHED);
        command.args(line).stdout(stdout).stderr(stderr);
        Self(command.spawn().expect("sh runs"))
    }

    pub(crate) fn pid(&self) -> u32 {
        self.0.id()
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.exit_status().is_some()
    }

    pub(crate) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().unwrap()
    }

    /// Sends the signal of this name, such as `TERM`.
    pub(crate) fn signal(&mut self, name: &str) {
        if !self.has_ended() {
            let mut kill = shell(r#"kill -s "$1" "$2""#);
            let status = kill.args([name, &self.pid().to_string()]).status();
            assert!(status.expect("sh runs").success(), "cannot send SIG{name}");
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A directory that is removed when it is dropped or this process ends.
pub(crate) struct Scratch {
    path: PathBuf,
    sweeper: Child,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let path = tempfile::Builder::new()
            .prefix("steady-kafka-")
            .tempdir()
            .unwrap()
            .keep();
        // The pause lets the servers that write here die first.
        let mut command = shell(r#"read -r _; sleep 1; rm -rf -- "$1""#);
        command
            .arg(&path)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Self {
            path,
            sweeper: command.spawn().expect("sh runs"),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
        let _ = self.sweeper.kill();
        let _ = self.sweeper.wait();
    }
}

/// A shell in a process group of its own, where the terminal's Ctrl-C does not reach it.
fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]).stdin(Stdio::piped());
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command
}

/// Runs a tool to its end. Gives its standard output, or everything it printed if it failed.
pub(crate) async fn run(line: &[OsString], input: &[u8]) -> Result<Vec<u8>, String> {
    let mut child = tokio::process::Command::new(&line[0])
        .args(&line[1..])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap_or_else(|e| panic!("cannot run {:?}: {e}. scripts/test installs it", line[0]));
    let mut stdin = child.stdin.take().unwrap();
    // A tool that stops reading has failed, and its own output says why.
    let feed = async move { drop(stdin.write_all(input).await) };
    let finish = async { tokio::join!(feed, child.wait_with_output()).1.unwrap() };
    let output = tokio::time::timeout(PATIENCE, finish).await;
    let output = output.map_err(|_| format!("still running after {PATIENCE:?}"))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    Err(format!("{}\n{stdout}{stderr}", output.status))
}
