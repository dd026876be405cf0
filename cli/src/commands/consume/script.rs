//! Running a shell command on one record, or on a batch.
//!
//! Records reach it through stdin and the environment, and never through the command line.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};
use steady_kafka::{Client, HandlerError, Message, MessageRef};
use tokio::process::{Child, Command};

use super::decode::{Decoder, Undecoded};
use super::environment;
use super::exec::Args;
use super::filter::Filter;
use super::style::write_json;
use crate::exit::{Failure, Result};
use crate::partitions::PartitionCounts;

const START_AGAIN: Duration = Duration::from_secs(1);

/// `EX_TEMPFAIL` of sysexits.h, by which a command says that something it needs is down.
const UNAVAILABLE: i32 = 75;

// By these a shell says that it could not run a program, which would fail every record alike.
const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;

pub struct Script {
    text: OsString,
    not_to_inherit: Vec<OsString>,
    filter: Filter,
    decoder: Decoder,
    /// With `--batch`, what the JSON lines need.
    lines: Option<PartitionCounts>,
}

impl Script {
    pub fn new(
        text: &OsStr,
        args: &Args,
        filter: Filter,
        decoder: Decoder,
        client: &Client,
    ) -> Self {
        Self {
            text: text.into(),
            not_to_inherit: environment::not_to_inherit(),
            filter,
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
    ) -> Result<Result<(), HandlerError>> {
        let mut records = Vec::with_capacity(messages.len());
        let messages = messages.iter().map(Message::borrowed).enumerate();
        for (index, message) in messages {
            if !self.filter.admits(&message) {
                continue;
            }
            match self.decoder.decode(message).await {
                Ok(shown) => records.push(shown),
                Err(Undecoded::Invalid(error)) => {
                    return Ok(Err(HandlerError::permanent(error).at(index)));
                }
                Err(Undecoded::Outage(error)) => return Ok(Err(HandlerError::unavailable(error))),
                Err(Undecoded::Setup(error)) => return Err(error.into()),
            }
        }
        let (mut command, mut lines) = (self.command(attempt), Vec::new());
        let input = match (&self.lines, &records[..]) {
            (_, []) => return Ok(Ok(())),
            (None, [record]) => match environment::describe(record, &mut command) {
                Ok(()) => record.value().unwrap_or_default(),
                unfit => return Ok(unfit),
            },
            (Some(counts), _) => {
                command.env("KAFKA_BATCH_SIZE", records.len().to_string());
                for record in &records {
                    write_json(record, counts.known(record.message.topic()), &mut lines);
                }
                &lines
            }
            (None, _) => unreachable!("without --batch, a call has one record"),
        };
        verdict(
            feed_patiently(&mut command, input).await,
            &records[0].message,
        )
    }

    fn command(&self, attempt: u32) -> Command {
        let mut command = Command::new("sh");
        command
            .arg("-c")
            .arg(&self.text)
            .env("KAFKA_ATTEMPT", attempt.to_string())
            // Out of reach of Ctrl-C, which would fail a record that the shutdown waits for.
            .process_group(0);
        for name in &self.not_to_inherit {
            command.env_remove(name);
        }
        crate::connection::withhold_secrets(&mut command);
        command
    }
}

fn verdict(status: ExitStatus, first: &MessageRef<'_>) -> Result<Result<(), HandlerError>> {
    let why = format!("the command ended with {status}");
    let fault = match status.code() {
        Some(0) => return Ok(Ok(())),
        Some(UNAVAILABLE) => return Ok(Err(HandlerError::unavailable(why))),
        Some(NOT_EXECUTABLE) => "may not be executed. Check its mode",
        Some(NOT_FOUND) => "was not found. Check its name, and PATH",
        _ => return Ok(Err(why.into())),
    };
    let (topic, partition, offset) = (first.topic(), first.partition(), first.offset());
    Err(Failure::failed(format!(
        "at {topic} partition {partition} offset {offset} {why}, by which a shell says that a \
         program of --exec {fault}. No record was given up for it"
    )))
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
                        "cannot run sh: {why}. Trying again. Check PATH, TMPDIR, and the limits on processes and open files"
                    );
                }
                tokio::time::sleep(START_AGAIN).await;
            }
        }
    }
}

async fn feed(command: &mut Command, input: &[u8]) -> io::Result<ExitStatus> {
    let input = input.to_vec();
    let stdin = tokio::task::spawn_blocking(move || file_holding(&input)).await??;
    let spawned = command.stdin(stdin).spawn();
    // This closes our copy of the file.
    command.stdin(Stdio::null());
    Family(spawned?).0.wait().await
}

/// A file without a name. It is complete before the command starts, whereas a pipe would end early
/// if this process were killed, and the command would take part of its input for all of it.
fn file_holding(input: &[u8]) -> io::Result<File> {
    let mut file = file_in_memory().or_else(|_| tempfile::tempfile())?;
    file.write_all(input)?;
    file.rewind()?;
    Ok(file)
}

/// This keeps records off the disk, and needs no writable directory.
#[cfg(target_os = "linux")]
fn file_in_memory() -> io::Result<File> {
    use rustix::fs::{MemfdFlags, memfd_create};
    Ok(memfd_create("steady-stdin", MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn file_in_memory() -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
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
