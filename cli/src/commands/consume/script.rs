//! Running a shell command on one record.
//!
//! The record reaches it through stdin and the environment, and never through the command line.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitStatus;
use std::sync::{Arc, Once};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};
use steady_kafka::{HandlerError, Message};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

/// In base64 this is still below the 128 KiB that Linux allows one variable.
const KEY_MAX: usize = 64 << 10;
const START_AGAIN: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Script(Arc<OsStr>);

impl Script {
    pub fn new(text: OsString) -> Self {
        Self(text.into())
    }

    /// Succeeds if the command exits with 0. Cancelling kills it, and what it has started.
    pub async fn run(&self, message: &Message) -> Result<(), HandlerError> {
        let mut failures = 0u64;
        loop {
            match feed(self.command(message)?, message.value().unwrap_or_default()).await {
                Ok(status) if status.success() => return Ok(()),
                Ok(status) => return Err(format!("the command ended with {status}").into()),
                // The fault is not the record's, so this must not use up its attempts.
                Err(why) => {
                    failures += 1;
                    if failures.is_power_of_two() {
                        tracing::warn!(
                            "cannot run sh: {why}. Trying again. Check PATH, and the limits on processes and open files"
                        );
                    }
                    tokio::time::sleep(START_AGAIN).await;
                }
            }
        }
    }

    fn command(&self, message: &Message) -> Result<Command, HandlerError> {
        let size = message.value().map_or(-1, |value| value.len() as i64);
        let mut command = Command::new("sh");
        command
            .arg("-c")
            .arg(&*self.0)
            .env("KAFKA_TOPIC", message.topic())
            .env("KAFKA_PARTITION", message.partition().to_string())
            .env("KAFKA_OFFSET", message.offset().to_string())
            .env("KAFKA_VALUE_SIZE", size.to_string())
            .env_remove("KAFKA_KEY")
            .env_remove("KAFKA_KEY_BASE64")
            // Out of reach of Ctrl-C, which would fail a record that the shutdown waits for.
            .process_group(0);
        let Some(key) = message.key() else {
            return Ok(command);
        };
        if key.len() > KEY_MAX {
            let size = key.len();
            return Err(HandlerError::permanent(format!(
                "its key has {size} bytes, and at most {KEY_MAX} fit in the command's environment"
            )));
        }
        command.env("KAFKA_KEY_BASE64", BASE64_STANDARD.encode(key));
        if key.contains(&0) {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                tracing::warn!("KAFKA_KEY is unset for keys with a NUL byte. Use KAFKA_KEY_BASE64");
            });
        } else {
            command.env("KAFKA_KEY", OsStr::from_bytes(key));
        }
        Ok(command)
    }
}

async fn feed(mut command: Command, value: &[u8]) -> io::Result<ExitStatus> {
    let (mut stdin, theirs) = pipe::pipe()?;
    // What fits goes in first, so that a command that outlives us does not see half a value.
    let written = stdin.write(value).await?;
    let mut child = Family(command.stdin(theirs.into_blocking_fd()?).spawn()?);
    drop(command);
    let write_rest = async move {
        // A command need not read its input.
        let _ = stdin.write_all(&value[written..]).await;
        drop(stdin);
        std::future::pending().await
    };
    tokio::select! {
        biased;
        status = child.0.wait() => status,
        never = write_rest => never,
    }
}

/// A shell that is killed with its whole process group, if it is dropped before it has ended.
struct Family(Child);

impl Drop for Family {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// Whether the commands' output goes to a pipe that nobody reads any more.
pub fn is_stdout_closed() -> bool {
    let stdout = io::stdout();
    let mut asked = [PollFd::new(&stdout, PollFlags::OUT)];
    let is_answered = poll(&mut asked, Some(&Timespec::default())).is_ok();
    is_answered
        && asked[0]
            .revents()
            .intersects(PollFlags::ERR | PollFlags::HUP)
}
