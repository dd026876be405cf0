//! The fuzz targets, as plain functions, so that stable Rust can replay their corpora.
//!
//! Each module has a `check`, which panics if a property fails on an input, and `seeds`.

// The only unit tests here are in the files of other crates below, and run in those crates.
#![cfg(not(test))]

pub mod batches;
pub mod corpus;
pub mod fetch_stream;
#[cfg(feature = "client")]
pub mod groups;
#[cfg(feature = "client")]
pub mod logins;
pub mod messages;
#[cfg(feature = "client")]
pub mod schemas;
#[cfg(feature = "client")]
mod telemetry;
#[cfg(feature = "client")]
pub mod text;

// These parsers are private to their crates, so their source is compiled here a second time.
#[cfg(feature = "client")]
#[path = "../../consumer-group/src/buffer/commit_metadata.rs"]
mod commit_metadata;
#[cfg(feature = "client")]
#[path = "../../cli/src/duration.rs"]
mod duration;
#[cfg(feature = "client")]
#[allow(dead_code)]
#[path = "../../cli/src/commands/consume/format.rs"]
mod format;
#[cfg(feature = "client")]
#[allow(dead_code, unused_imports)]
#[path = "../../cli/src/json/mod.rs"]
mod json;
#[cfg(feature = "client")]
#[allow(dead_code)]
#[path = "../../cli/src/lines.rs"]
mod lines;
#[cfg(feature = "client")]
#[allow(dead_code)]
#[path = "../../consumer-group/src/mirror/place.rs"]
mod place;
#[cfg(feature = "client")]
#[allow(dead_code)]
#[path = "../../cli/src/commands/consume/shown.rs"]
mod shown;
#[cfg(feature = "client")]
#[allow(dead_code)]
#[path = "../../cli/src/terminal.rs"]
mod terminal;
#[cfg(feature = "client")]
#[path = "../../cli/src/commands/admin/undo.rs"]
mod undo;
#[cfg(feature = "client")]
#[allow(dead_code)]
#[path = "../../cli/src/when.rs"]
mod when;

#[cfg(feature = "client")]
#[path = "../../consumer-group/src/group/assignor/tests/racked.rs"]
mod racked;

/// Where `place` looks for this type.
#[cfg(feature = "client")]
mod message {
    pub use steady_kafka::Message;
}

/// No text that a user is shown may steer a terminal.
#[cfg(feature = "client")]
#[track_caller]
fn assert_harmless(shown: impl ToString) {
    let shown = shown.to_string();
    assert!(!shown.contains(terminal::steers), "{shown:?}");
}

/// Under `cargo fuzz` a target's program fuzzes. Otherwise it checks the files that it is given.
#[macro_export]
macro_rules! entry_point {
    ($target:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|data: &[u8]| $crate::$target::check(data));

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            for path in std::env::args_os().skip(1) {
                $crate::$target::check(&std::fs::read(path)?);
            }
            Ok(())
        }
    };
}

/// Cuts an input into pieces, each behind a byte that gives its length.
fn pieces(mut data: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    std::iter::from_fn(move || {
        let len = usize::from(*data.split_off_first()?);
        data.split_off(..len.min(data.len()))
    })
}

/// The input that [`pieces`] cuts into these, after a `head`.
fn joined(head: &[u8], pieces: &[&[u8]]) -> Vec<u8> {
    let mut input = head.to_vec();
    for piece in pieces {
        input.push(piece.len().try_into().unwrap());
        input.extend(*piece);
    }
    input
}
