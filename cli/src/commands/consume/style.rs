//! What `consume` prints for each record, and the flags that say so.

use steady_kafka::Client;

use super::format::Format;
use super::shown::Shown;
use crate::json;
use crate::partitions::PartitionCounts;
use crate::stdout::Stdout;
use crate::terminal;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
#[group(id = "style_flags")]
pub struct Args {
    /// What to print for each record, with the tokens below. It outranks -D and -K [default: %s\n]
    #[arg(short, long, value_parser = Format::parse, allow_hyphen_values = true)]
    format: Option<Format>,

    /// Print each record as one line of JSON, which `produce --json` reads back
    #[arg(short = 'J', long, conflicts_with_all = ["format", "delimiter", "key_delimiter"])]
    json: bool,

    /// End each record with DELIM, such as '\x00' or '', and not with a newline
    #[arg(short = 'D', long, value_name = "DELIM", allow_hyphen_values = true)]
    delimiter: Option<String>,

    /// Print the key and DELIM before each value
    #[arg(short = 'K', long, value_name = "DELIM", allow_hyphen_values = true)]
    key_delimiter: Option<String>,

    /// Print a null key or value as NULL, and not as nothing
    #[arg(short = 'Z', long)]
    show_null: bool,

    /// As in kcat. Output is always flushed when no record is ready
    #[arg(short = 'u', hide = true)]
    _unbuffered: bool,
}

impl Args {
    pub fn style(&self, client: &Client) -> Style {
        if self.json {
            return Style::Json(PartitionCounts::new(client));
        }
        let mut format = self.format.clone().unwrap_or_else(|| {
            let ending = self.delimiter.as_deref().unwrap_or("\n");
            let after_key = self.key_delimiter.as_deref().map(terminal::unescape);
            Format::delimited(after_key, terminal::unescape(ending))
        });
        (format.escapes, format.shows_null) = (Stdout::is_terminal(), self.show_null);
        Style::Format(format)
    }
}

pub enum Style {
    Format(Format),
    Json(PartitionCounts),
}

impl Style {
    /// What [`write`](Self::write) needs to know of a topic. It is asked once for many records.
    pub fn partition_count(&self, topic: &str) -> Option<i32> {
        match self {
            Self::Format(_) => None,
            Self::Json(counts) => counts.known(topic),
        }
    }

    #[inline]
    pub fn write(&self, shown: &Shown<'_>, partition_count: Option<i32>, out: &mut Vec<u8>) {
        match self {
            Self::Format(format) => format.write(shown, out),
            Self::Json(_) => write_json(shown, partition_count, out),
        }
    }
}

/// Appends the line that `--json` prints, and that `--batch` gives to a command.
pub fn write_json(shown: &Shown<'_>, partition_count: Option<i32>, out: &mut Vec<u8>) {
    let message = &shown.message;
    let line = json::Line {
        topic: message.topic(),
        partition: message.partition(),
        partition_count,
        offset: message.offset(),
        timestamp: message.timestamp_millis(),
        key: shown.key(),
        value: shown.value(),
        headers: message.headers(),
        decoded: shown.decoded(),
    };
    line.write(out);
}
