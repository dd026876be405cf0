//! Runs the binary.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use steady_kafka_integration_tests::{CLUSTER_VARIABLE, in_time};
use steady_kafka_testkit::TestCluster;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

/// An embedded cluster on loopback, with the topic `t`.
pub fn cluster(partitions: i32) -> TestCluster {
    TestCluster::builder()
        .topic("t", partitions)
        .listen(0)
        .build()
}

/// The command with these space-separated arguments, and pipes all round.
pub fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_steady"));
    command
        .args(arguments.split_whitespace())
        .env_remove(CLUSTER_VARIABLE)
        .kill_on_drop(true);
    without_default_cluster(&mut command);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// Keeps the profiles and the default cluster of whoever runs the tests from `command`.
pub fn without_default_cluster(command: &mut Command) {
    command.env("XDG_CONFIG_HOME", env!("CARGO_TARGET_TMPDIR"));
    for (name, _) in std::env::vars_os() {
        if name == "STEADY_PROFILE" || name.to_string_lossy().starts_with("STEADY_DEFAULT_") {
            command.env_remove(name);
        }
    }
}

/// Starts a command on the topic `t` of `cluster`.
pub fn on(cluster: &TestCluster, arguments: &str) -> Run {
    Run::start(&format!("{arguments} -b {} -t t", cluster.bootstrap()))
}

/// A running command, which is killed when this is dropped.
pub struct Run {
    child: Child,
    stdout: Option<BufReader<ChildStdout>>,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ended {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn start(arguments: &str) -> Self {
        Self::of(&mut command(arguments))
    }

    pub fn of(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let stdout = child.stdout.take().map(BufReader::new);
        Self { child, stdout }
    }

    pub async fn write(&mut self, input: impl AsRef<[u8]>) {
        let stdin = self.child.stdin.as_mut().unwrap();
        in_time("stdin to be read", stdin.write_all(input.as_ref()))
            .await
            .unwrap();
    }

    /// The next line of stdout, without its newline.
    pub async fn line(&mut self) -> String {
        let (stdout, mut line) = (self.stdout.as_mut().unwrap(), String::new());
        in_time("a line", stdout.read_line(&mut line))
            .await
            .unwrap();
        line.strip_suffix('\n').expect("a whole line").into()
    }

    /// Reads stderr up to the first line that holds `words`. What is read is not in [`Ended`].
    pub async fn says(&mut self, words: &str) -> String {
        let (stderr, mut said) = (self.child.stderr.as_mut().unwrap(), Vec::new());
        while !(said.ends_with(b"\n") && String::from_utf8_lossy(&said).contains(words)) {
            match in_time(words, stderr.read_u8()).await {
                Ok(byte) => said.push(byte),
                Err(_) => panic!("no {words:?} in {}", String::from_utf8_lossy(&said)),
            }
        }
        String::from_utf8(said).unwrap()
    }

    pub fn close_stdout(&mut self) {
        self.stdout = None;
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.child.id().unwrap() as i32).unwrap();
        kill_process(pid, signal).unwrap();
    }

    /// Waits for the end, with stdin open and stdout unread.
    pub async fn exited(&mut self) {
        let stdin = self.child.stdin.take();
        in_time("the command to end", self.child.wait())
            .await
            .unwrap();
        drop(stdin);
    }

    /// Gives it the whole of its input, and waits for the end.
    pub async fn fed(mut self, input: impl AsRef<[u8]>) -> Ended {
        let mut stdin = self.child.stdin.take().unwrap();
        // A command may end before it has read everything.
        let feed = async move { drop(stdin.write_all(input.as_ref()).await) };
        tokio::join!(feed, self.end()).1
    }

    /// Closes stdin, and waits for the end.
    pub async fn end(self) -> Ended {
        let mut stdout = String::new();
        let read = async {
            if let Some(mut pipe) = self.stdout {
                pipe.read_to_string(&mut stdout).await.unwrap();
            }
        };
        let both = async { tokio::join!(read, self.child.wait_with_output()).1 };
        let output = in_time("the command to end", both).await.unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        Ended {
            code: output.status.code().expect("an exit code"),
            stdout,
            stderr,
        }
    }
}

impl Ended {
    /// The output of a command that must have succeeded without a word.
    #[track_caller]
    pub fn quiet(self) -> String {
        // A busy machine can be slow enough to connect for that to be mentioned.
        let mut said = self.stderr.lines();
        let is_quiet = said.all(|line| line.contains("no broker reached yet"));
        assert!(
            self.code == 0 && is_quiet,
            "exit code {}: {}",
            self.code,
            self.stderr
        );
        self.stdout
    }

    #[track_caller]
    pub fn expect(&self, code: i32, said: &str) {
        assert!(self.code == code && self.stderr.contains(said), "{self:?}");
    }
}

/// The numbers of `range`, a line each.
pub fn numbers(range: std::ops::Range<usize>) -> String {
    range.map(|n| format!("{n}\n")).collect()
}
