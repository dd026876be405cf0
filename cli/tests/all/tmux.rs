//! A real terminal to run the command in: a tmux server of the test's own.

use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use steady_kafka_integration_tests::PATIENCE;
use tempfile::TempDir;
use tokio::time::{Duration, Instant, sleep};

pub struct Terminal {
    folder: TempDir,
}

impl Terminal {
    /// Runs one command of `steady` in 80 columns by 24 lines.
    pub fn start(command: &str) -> Self {
        let terminal = Self {
            folder: TempDir::new().unwrap(),
        };
        let steady = Path::new(env!("CARGO_BIN_EXE_steady")).parent().unwrap();
        let script = format!(
            "PATH='{}':$PATH; before=$(stty -g); echo the shell
             sh -c 'echo $$ > pid; exec \"$@\"' - {}
             code=$?; [ \"$(stty -g)\" = \"$before\" ] && echo exit $code, restored; sleep 120",
            steady.display(),
            command.trim(),
        );
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            "80",
            "-y",
            "24",
            "sh",
            "-c",
            &script,
        ]);
        terminal
    }

    fn command(&self) -> Command {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S", "socket"])
            .current_dir(self.folder.path())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.folder.path());
        tmux
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        let output = self.command().args(arguments).output();
        let output = output.expect("tmux, which scripts/test installs");
        assert!(output.status.success(), "{arguments:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Presses keys, in tmux's names for them and separated by spaces.
    pub fn press(&self, keys: &str) {
        self.tmux(&Vec::from_iter(
            ["send-keys"].into_iter().chain(keys.split(' ')),
        ));
    }

    pub fn resize(&self, columns: u16, lines: u16) {
        self.tmux(&[
            "resize-window",
            "-x",
            &columns.to_string(),
            "-y",
            &lines.to_string(),
        ]);
    }

    pub fn signal(&self, signal: Signal) {
        let pid = std::fs::read_to_string(self.folder.path().join("pid")).unwrap();
        kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), signal).unwrap();
    }

    /// Waits for a screen of which `holds` is true.
    pub async fn until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if holds(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "no {what} in\n{screen}");
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Waits for a line that has all of `words`, and gives the screen.
    pub async fn shows(&self, words: &[&str]) -> String {
        let has_all = |line: &str| words.iter().all(|word| line.contains(word));
        self.until(&format!("{words:?}"), |screen| screen.lines().any(has_all))
            .await
    }

    /// Waits until the command has succeeded, and has left the terminal as it found it.
    pub async fn is_restored(&self) {
        let screen = self.shows(&["exit 0, restored"]).await;
        assert_eq!(screen.trim(), "the shell\nexit 0, restored");
        let modes = self.tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]);
        assert_eq!(modes, "0 1\n");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}
