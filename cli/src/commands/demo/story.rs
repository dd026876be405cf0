//! The demo's output.

use std::fmt::Display;

use tokio::sync::mpsc::UnboundedSender;

use crate::exit::{Failure, Result};
use crate::terminal;

const WIDTH: usize = 88;

pub struct Story(UnboundedSender<String>);

impl Story {
    pub fn new(lines: UnboundedSender<String>) -> Self {
        Self(lines)
    }

    pub fn heading(&self, text: &str) {
        let _ = self.0.send(format!("\n{text}\n"));
    }

    pub fn note(&self, text: impl Display) {
        self.entry("", text);
    }

    pub fn fault(&self, text: impl Display) {
        self.entry("fault", text);
    }

    /// Tells `claim` if it holds, and otherwise ends the demo.
    pub fn check(&self, holds: bool, claim: impl Display) -> Result {
        if !holds {
            return Err(Failure::failed(format!(
                "the demo expected better than this: {claim}"
            )));
        }
        self.entry("ok", claim);
        Ok(())
    }

    fn entry(&self, label: &str, text: impl Display) {
        let mut line = format!("  {label:5} ");
        for word in terminal::escaped(&text.to_string()).split(' ') {
            if line.len() + word.len() > WIDTH {
                let _ = self
                    .0
                    .send(std::mem::replace(&mut line, " ".repeat(8)) + "\n");
            }
            line = line + " " + word;
        }
        let _ = self.0.send(line + "\n");
    }
}
