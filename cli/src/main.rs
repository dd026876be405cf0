//! The `steady` command: a thin program over the public library.
//!
//! It runs on one thread, which also carries the client's heartbeats, so nothing here may block:
//! stdin, stdout and stderr are each served by another thread.

mod commands;
mod connection;
mod duration;
mod exit;
mod gap;
mod help;
mod json;
mod kcat;
mod key;
mod lag;
mod largest;
mod lines;
mod logging;
mod partitions;
mod position;
mod profile;
mod registry;
mod remedy;
mod schema_file;
mod signal;
mod split_keys;
mod stderr;
mod stdout;
mod table;
mod terminal;
mod time_search;
mod usage;
mod when;

use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, FromArgMatches, Parser};
use tokio::runtime::Builder;

use commands::Command;
use connection::ListWanted;
use exit::{Failure, Result};
use signal::Stop;

const AFTER_HELP: &str = "\
Examples:
  steady mock --port 9092 --topic orders:4
  echo 'order 1' | steady produce -b localhost:9092 -t orders
  steady consume -b localhost:9092 -t orders -G billing

Exit codes:
  0      Done. Also an endless consume or copy after SIGINT or SIGTERM
  1      Failed
  2      Bad usage or configuration
  3      At least one record may or may not have been stored
  128+N  Signal N cut short a job that has an end: 130 for SIGINT, 143 for SIGTERM";

/// Produce, consume and diagnose Kafka from a shell
#[derive(Parser)]
#[command(name = "steady", version, after_help = AFTER_HELP, max_term_width = 100)]
struct Cli {
    /// Log more than warnings; repeat for more still
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 100)]
    verbose: u8,

    /// Show no progress counter and no notes. Warnings and errors still show
    #[arg(short, long, global = true, display_order = 100)]
    quiet: bool,

    /// Print every property
    #[arg(short = 'X', value_name = "list", value_parser = connection::not_list)]
    list: Option<String>,

    #[command(subcommand)]
    command: Command,
}

fn flags() -> clap::Command {
    help::with_examples(Cli::command(), "")
}

fn main() -> ExitCode {
    let matches = flags().try_get_matches();
    let result = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(Cli { list: Some(_), .. }) => Err(Failure::usage("give -X KEY=VALUE after the command")),
        Ok(cli) => {
            stderr::set_quiet(cli.quiet);
            logging::install(if cli.quiet { 0 } else { cli.verbose });
            let runtime = cli.command.runtime();
            run(runtime, async |stop| cli.command.run(stop).await)
        }
        Err(error) => match std::error::Error::source(&error) {
            Some(cause) if cause.is::<ListWanted>() => {
                run(Builder::new_current_thread(), async |_| {
                    connection::list().await
                })
            }
            _ => return refuse(error),
        },
    };
    if let Err(failure) = &result {
        stderr::last_words(format!("error: {failure}"));
    }
    stderr::finish();
    result.map_or_else(|failure| failure.exit_code(), |()| ExitCode::SUCCESS)
}

fn run(mut runtime: Builder, command: impl AsyncFnOnce(&Stop) -> Result) -> Result {
    let runtime = runtime.enable_all().build();
    let runtime = runtime.map_err(|why| Failure::failed(format!("cannot start: {why}")))?;
    let result = runtime.block_on(async {
        let stop = Stop::on_signal()?;
        tokio::select! {
            biased;
            result = command(&stop) => result,
            () = stop.overdue() => Err(Failure::failed("stopped before the work was drained")),
        }
    });
    // A write to a full pipe may still be waiting on its thread.
    runtime.shutdown_background();
    result
}

/// Ends a command line that does not parse, or that asks for help.
fn refuse(error: clap::Error) -> ExitCode {
    if !error.use_stderr() {
        error.exit();
    }
    let words = std::env::args_os().skip(1);
    let words: Vec<String> = words.map(|it| it.to_string_lossy().into()).collect();
    (usage::explain(error, &flags(), &words).into_iter()).for_each(stderr::last_words);
    stderr::finish();
    Failure::usage("").exit_code()
}

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

#[test]
fn the_flags_are_consistent() {
    flags().debug_assert();
}

#[test]
fn every_flag_for_a_length_of_time_takes_a_unit() {
    fn check(command: &clap::Command) -> usize {
        let mut count = 0;
        for argument in command.get_arguments() {
            match argument.get_value_names().map(|names| names[0].as_str()) {
                Some("SECONDS" | "MS" | "MILLIS") => panic!("{argument} takes no DURATION"),
                Some("DURATION") => count += 1,
                _ => continue,
            }
            let flag = clap::Arg::new("time").value_parser(argument.get_value_parser().clone());
            for text in ["200ms", "10s", "90m", "1d"] {
                let alone = clap::Command::new("steady").arg(flag.clone());
                let parsed = alone.try_get_matches_from(["steady", text]);
                assert!(parsed.is_ok(), "{argument} refuses {text}");
            }
        }
        count + command.get_subcommands().map(check).sum::<usize>()
    }
    let mut all = flags();
    all.build();
    assert!(check(&all) >= 9);
}

#[test]
fn a_letter_and_a_name_go_together_in_every_command() {
    const PAIRS: [(char, &str); 6] = [
        ('t', "topic"),
        ('J', "json"),
        ('G', "group"),
        ('p', "partition"),
        ('F', "config"),
        ('q', "quiet"),
    ];
    fn check(command: &clap::Command) {
        let name = command.get_bin_name().unwrap_or_default();
        let has = |letter| (command.get_arguments()).any(|it| it.get_short() == Some(letter));
        for argument in command.get_arguments() {
            for (letter, long) in PAIRS {
                let has_letter = argument.get_short() == Some(letter);
                assert_eq!(
                    has_letter,
                    argument.get_long() == Some(long),
                    "{name}: --{long}"
                );
            }
            let is_topic = argument.get_value_names().is_some_and(|it| it == ["TOPIC"]);
            assert!(!is_topic || has('t'), "{name} takes a topic, and no -t");
        }
        // These print no table: nothing, a story, or JSON in any case.
        let prints_no_table = ["copy", "demo", "bench", "top"];
        let is_exempt = name.split(' ').any(|word| prints_no_table.contains(&word));
        assert!(!has('b') || has('J') || is_exempt, "{name} takes no -J");
        command.get_subcommands().for_each(check);
    }
    let mut all = flags();
    all.build();
    check(&all);
}
