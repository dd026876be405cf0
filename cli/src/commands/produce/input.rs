//! Where the bytes of `produce` come from, and whether they are lines or whole files.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use tokio::sync::mpsc;

use super::fields;
use crate::exit::{Failure, Result};
use crate::lines::{Chunk, Lines, Rules};
use crate::terminal;

pub const DEFAULT_MAX_BYTES: usize = 16 << 20;

const STDIN: &str = "-";

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
#[group(id = "input_flags")]
pub struct Args {
    /// Send each file as one record, and not the lines of stdin. - is stdin
    #[arg(id = "input_files", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Send each line of one FILE, as of stdin. --json implies this
    #[arg(short, long)]
    lines: bool,

    /// Send all of stdin as one record
    #[arg(long, conflicts_with_all = ["lines", "json"])]
    whole: bool,

    /// End each record at DELIM, such as '\r' or '\x00', and not at LF or CRLF
    #[arg(short = 'D', long, value_name = "DELIM", value_parser = delimiter)]
    #[arg(allow_hyphen_values = true)]
    delimiter: Option<Box<[u8]>>,

    /// Keep a CR at the end of a line, and a byte order mark, as data
    #[arg(long, conflicts_with = "json")]
    raw: bool,

    /// Refuse a line or a whole file that is longer than this
    #[arg(long, value_name = "BYTES", default_value_t = DEFAULT_MAX_BYTES)]
    pub max_line_bytes: usize,
}

pub fn delimiter(text: &str) -> Result<Box<[u8]>, &'static str> {
    match terminal::unescape(text) {
        bytes if bytes.is_empty() => Err("give at least one character"),
        bytes => Ok(bytes.into()),
    }
}

impl Args {
    /// Finds the mistakes that need no broker, so that a mistyped name stops every file.
    pub fn check(mut self, fields: &fields::Args) -> Result<Input> {
        let is_whole = self.whole || !(self.files.is_empty() || self.lines || fields.json);
        let (after_key, ending) = (&fields.key_delimiter, self.delimiter.as_deref());
        let holds_ending = |it: &[u8]| memchr::memmem::find(it, ending.unwrap_or(b"\n")).is_some();
        let mistake = if is_whole && (after_key.is_some() || ending.is_some()) {
            "-K and -D split lines, and a FILE or --whole is one record. Give -l to send a file's \
             lines, or -k for a key"
        } else if !is_whole && self.files.len() > 1 {
            "-l and --json take one FILE. For several, pipe them in with cat"
        } else if after_key.as_deref().is_some_and(holds_ending) {
            "-K holds what ends a record, so no record has it. Give another to -K, or to -D"
        } else {
            for (number, path) in (1..).zip(&self.files).filter(|(_, it)| *it != STDIN) {
                check_file(path).map_err(|why| Failure::usage(unreadable(number, path, &why)))?;
            }
            self.files
                .extend(self.files.is_empty().then(|| STDIN.into()));
            // Binary records may start with the bytes of a byte order mark.
            let is_binary = ending.is_some_and(|it| it.contains(&0) || str::from_utf8(it).is_err());
            let rules = Rules {
                max_bytes: self.max_line_bytes,
                raw: self.raw || is_binary,
                delimiter: self.delimiter,
            };
            return Ok(Input {
                files: self.files,
                is_whole,
                rules,
            });
        };
        Err(Failure::usage(mistake))
    }
}

/// A named pipe is not opened, since that waits for its writer.
fn check_file(path: &Path) -> io::Result<()> {
    match path.metadata()? {
        it if it.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        it if it.is_file() => File::open(path).map(drop),
        _ => Ok(()),
    }
}

/// After a property, a stray word may be the second half of a password, and so goes by its number.
fn unreadable(number: usize, path: &Path, why: &io::Error) -> String {
    let is_property = |flag: &str| flag.starts_with("-X") || flag.starts_with("--property");
    let name = match std::env::args_os().any(|it| is_property(&it.to_string_lossy())) {
        true => format!("FILE number {number}"),
        false => format!("{path:?}"),
    };
    format!("cannot read {name}: {why}. Each word that belongs to no flag names a file")
}

#[derive(Clone)]
pub struct Input {
    /// Never empty.
    files: Vec<PathBuf>,
    is_whole: bool,
    rules: Rules,
}

impl Input {
    /// What a record's number counts in messages.
    pub fn unit(&self) -> &'static str {
        if self.is_whole { "file" } else { "line" }
    }

    /// Completes "stopped ...", for a run that has sent up to `number`.
    pub fn how_far(&self, number: u64) -> String {
        let unit = self.unit();
        match number {
            0 => format!("before the first {unit} of the input: nothing was sent"),
            _ => format!("before the end of the input: nothing after {unit} {number} was sent"),
        }
    }

    /// Whether it is taken to be lines of text, with nothing said about their bytes or endings.
    pub fn is_plain_text(&self) -> bool {
        !self.is_whole && !self.rules.raw && self.rules.delimiter.is_none()
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn is_terminal(&self) -> bool {
        self.files.iter().any(|path| path == STDIN) && io::stdin().is_terminal()
    }

    /// Reads on a thread of its own, at most two chunks ahead. An error is the last item.
    pub fn read(&self) -> mpsc::Receiver<Result<Chunk>> {
        let ((sender, receiver), input) = (mpsc::channel(1), self.clone());
        std::thread::spawn(move || {
            for (number, path) in (1..).zip(&input.files) {
                let send = |chunk| sender.blocking_send(Ok(chunk)).is_ok();
                let message = match input.read_one(path, send) {
                    Ok(true) => continue,
                    Ok(false) => return,
                    Err(why) if path == STDIN => format!("cannot read stdin: {why}"),
                    Err(why) => unreadable(number, path, &why),
                };
                return drop(sender.blocking_send(Err(Failure::failed(message))));
            }
        });
        receiver
    }

    /// Returns whether `send` has taken every chunk.
    fn read_one(&self, path: &Path, send: impl Fn(Chunk) -> bool) -> io::Result<bool> {
        let source: Box<dyn Read> = match path == STDIN {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(path)?),
        };
        if self.is_whole {
            return Chunk::whole(source, self.rules.max_bytes).map(send);
        }
        for chunk in Lines::new(source, self.rules.clone())? {
            if !send(chunk?) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
