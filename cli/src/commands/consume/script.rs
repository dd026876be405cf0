//! Running a shell command on one record, or on a batch.
//!
//! Records reach it through stdin and the environment, and never through the command line.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::{ExitStatus, Stdio};
use std::sync::Once;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};
use steady_kafka::{Client, Error, HandlerError, Message};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::decode::{Decoder, Undecoded};
use super::exec::Args;
use super::print::write_json;
use super::shown::Shown;
use crate::partitions::PartitionCounts;

/// In base64 this is still below the 128 KiB that Linux allows one variable.
const KEY_MAX: usize = 64 << 10;
const START_AGAIN: Duration = Duration::from_secs(1);

/// `EX_TEMPFAIL` of sysexits.h, by which a command says that something it needs is down.
const UNAVAILABLE: i32 = 75;

/// Every variable that says something of the input. None is inherited, as from an outer `--exec`.
const VARIABLES: [&str; 7] = [
    "KAFKA_TOPIC",
    "KAFKA_PARTITION",
    "KAFKA_OFFSET",
    "KAFKA_KEY",
    "KAFKA_KEY_BASE64",
    "KAFKA_VALUE_SIZE",
    "KAFKA_BATCH_SIZE",
];

pub struct Script {
    text: OsString,
    decoder: Decoder,
    /// With `--batch`, what the JSON lines need.
    lines: Option<PartitionCounts>,
}

impl Script {
    pub fn new(text: &OsStr, args: &Args, decoder: Decoder, client: &Client) -> Self {
        Self {
            text: text.into(),
            decoder,
            lines: args.batch.map(|_| PartitionCounts::new(client)),
        }
    }

    /// The verdict on one record, or with `--batch` on several. The outer error is no verdict on
    /// them, and must end the program. Cancelling kills the command, and what it has started.
    pub async fn run(
        &self,
        messages: &[Message],
        attempt: u32,
    ) -> Result<Result<(), HandlerError>, Error> {
        let mut records = Vec::with_capacity(messages.len());
        for (index, message) in messages.iter().enumerate() {
            match self.decoder.decode(message).await {
                Ok(shown) => records.push(shown),
                Err(Undecoded::Invalid(error)) => {
                    return Ok(Err(HandlerError::permanent(error).at(index)));
                }
                Err(Undecoded::Outage(error)) => return Ok(Err(HandlerError::unavailable(error))),
                Err(Undecoded::Setup(error)) => return Err(error),
            }
        }
        Ok(self.run_decoded(&records, attempt).await)
    }

    async fn run_decoded(&self, records: &[Shown<'_>], attempt: u32) -> Result<(), HandlerError> {
        let mut command = self.command(attempt);
        let mut lines = Vec::new();
        let input = match (&self.lines, records) {
            (None, [record]) => {
                describe(record, &mut command)?;
                record.value().unwrap_or_default()
            }
            (Some(counts), _) => {
                command.env("KAFKA_BATCH_SIZE", records.len().to_string());
                for record in records {
                    write_json(record, counts, &mut lines);
                }
                &lines
            }
            (None, _) => unreachable!("without --batch, a call has one record"),
        };
        let status = feed_patiently(&mut command, input).await;
        let why = || format!("the command ended with {status}");
        match status.code() {
            Some(0) => Ok(()),
            Some(UNAVAILABLE) => Err(HandlerError::unavailable(why())),
            _ => Err(why().into()),
        }
    }

    fn command(&self, attempt: u32) -> Command {
        let mut command = Command::new("sh");
        command
            .arg("-c")
            .arg(&self.text)
            .env("KAFKA_ATTEMPT", attempt.to_string())
            // Out of reach of Ctrl-C, which would fail a record that the shutdown waits for.
            .process_group(0);
        for name in VARIABLES {
            command.env_remove(name);
        }
        crate::connection::withhold_secrets(&mut command);
        command
    }
}

/// Puts a record's place and key into the command's environment.
fn describe(record: &Shown<'_>, command: &mut Command) -> Result<(), HandlerError> {
    let message = record.message;
    let size = record.value().map_or(-1, |value| value.len() as i64);
    command
        .env("KAFKA_TOPIC", message.topic())
        .env("KAFKA_PARTITION", message.partition().to_string())
        .env("KAFKA_OFFSET", message.offset().to_string())
        .env("KAFKA_VALUE_SIZE", size.to_string());
    let Some(key) = record.key() else {
        return Ok(());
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
    Ok(())
}

/// A shell that cannot be started is not the record's fault, so it must not use up its attempts.
async fn feed_patiently(command: &mut Command, input: &[u8]) -> ExitStatus {
    let mut failures = 0u64;
    loop {
        match feed(command, input).await {
            Ok(status) => return status,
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

async fn feed(command: &mut Command, value: &[u8]) -> io::Result<ExitStatus> {
    let (mut stdin, theirs) = pipe::pipe()?;
    // What fits goes in first, so that a command that outlives us does not see half a value.
    let written = stdin.write(value).await?;
    let spawned = command.stdin(theirs.into_blocking_fd()?).spawn();
    // This closes our copy of the child's end of the pipe.
    command.stdin(Stdio::null());
    let mut child = Family(spawned?);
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
