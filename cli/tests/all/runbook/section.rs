//! The `sh` blocks under one heading of the runbook, and a shell to run them in.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Stdio;

use steady_kafka_integration_tests::CLUSTER_VARIABLE;
use tempfile::TempDir;
use tokio::process::Command;

use crate::run::{Ended, Run, without_default_cluster};

pub struct Section {
    heading: &'static str,
    /// The blocks that have yet to run.
    blocks: VecDeque<String>,
    replacements: Vec<(String, String)>,
    folder: TempDir,
}

impl Section {
    /// Splits a page at its `## ` headings. The text before the first is a section without a name.
    pub fn all(page: &'static str) -> Vec<Self> {
        let (mut sections, mut lines) = (vec![Self::new("")], page.lines());
        while let Some(line) = lines.next() {
            if let Some(heading) = line.strip_prefix("## ") {
                sections.push(Self::new(heading));
            } else if let Some(language) = line.trim_start().strip_prefix("```") {
                let block = lines.by_ref().take_while(|line| line.trim() != "```");
                let block = block.map(|line| format!("{line}\n")).collect();
                match language {
                    "sh" => sections.last_mut().unwrap().blocks.push_back(block),
                    "text" | "json" | "properties" => {}
                    other => panic!("a block of {other:?} would not be run"),
                }
            }
        }
        sections
    }

    fn new(heading: &'static str) -> Self {
        Self {
            heading,
            blocks: VecDeque::new(),
            replacements: Vec::new(),
            folder: TempDir::new().unwrap(),
        }
    }

    pub fn heading(&self) -> &'static str {
        self.heading
    }

    /// Where the blocks run. It starts empty.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Has `actual` stand for `written` from now on, such as a cluster's address for `localhost:9092`.
    pub fn replace(&mut self, written: &str, actual: impl Into<String>) {
        self.replacements.push((written.into(), actual.into()));
    }

    /// Takes the next block, which must hold `words`, for a scenario that runs it in its own way.
    #[track_caller]
    pub fn take(&mut self, words: &str) -> String {
        let block = self.blocks.pop_front().unwrap_or_default();
        assert!(
            block.contains(words),
            "the next block of {:?} lacks {words:?}:\n{block}",
            self.heading
        );
        self.replaced(&block)
    }

    /// Runs the next block, which must hold `words`, up to its first command that fails.
    pub async fn run(&mut self, words: &str) -> Ended {
        let block = self.take(words);
        self.spawn(&block).end().await
    }

    /// Starts a script that is not on the page, to set the scene or to look at a result.
    pub fn shell(&self, script: &str) -> Run {
        self.spawn(&self.replaced(script))
    }

    pub fn finish(self) {
        let (heading, left) = (self.heading, self.blocks);
        assert!(
            left.is_empty(),
            "nothing ran these of {heading:?}: {left:#?}"
        );
    }

    fn replaced(&self, script: &str) -> String {
        let replace = |script: String, (old, new): &(String, String)| script.replace(old, new);
        let script = self.replacements.iter().fold(script.into(), replace);
        // Whatever listens there is not this test's.
        assert!(!script.contains(":9092"), "replace the address in {script}");
        script
    }

    fn spawn(&self, script: &str) -> Run {
        let steady = Path::new(env!("CARGO_BIN_EXE_steady")).parent().unwrap();
        let path = format!("{}:{}", steady.display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        without_default_cluster(&mut shell);
        Run::of(
            shell
                .args(["-euc", script])
                .current_dir(self.folder())
                .env("PATH", path)
                .env("HOME", self.folder())
                .env_remove("XDG_CONFIG_HOME")
                .env_remove(CLUSTER_VARIABLE)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .kill_on_drop(true),
        )
    }
}
