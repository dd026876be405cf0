//! Runs the simulation from the command line.

mod planting;

use std::io::{self, Write};
use std::ops::Range;
use std::process::ExitCode;

use steady_kafka_simulation::embedded::{self, Run};
use steady_kafka_simulation::tally::Tally;

const USAGE: &str = "\
usage: simulate FROM..TO          runs those seeds, without TO, and lists the ones that fail
       simulate SEED              replays one, and prints its history, logs and commits
       simulate plant [NAME...]   plants the bugs in a copy of the workspace, and looks for each";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let out = &mut io::stdout().lock();
    let passed = match arguments[..] {
        [seeds] if let Some(seeds) = range(seeds) => run_all(seeds, out),
        [seed] if let Ok(seed) = seed.parse() => replay(seed, out),
        ["plant", ref names @ ..] => planting::run(names, out),
        _ => Err(io::Error::other(USAGE)),
    };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::from(2)
        }
    }
}

fn range(text: &str) -> Option<Range<u64>> {
    let (from, to) = text.split_once("..")?;
    Some(from.parse().ok()?..to.parse().ok()?).filter(|seeds| !seeds.is_empty())
}

fn run_all(seeds: Range<u64>, out: &mut impl Write) -> io::Result<bool> {
    let mut tally = Tally::default();
    for seed in seeds {
        let Ok(run) = std::panic::catch_unwind(|| embedded::run(seed)) else {
            writeln!(out, "seed {seed} fails Sanity: the run panicked")?;
            tally.add("runs", "failed", 1);
            continue;
        };
        let run = run?;
        let mut violations = run.verdict.violations;
        violations.sort_by_key(|violation| violation.rule);
        violations.dedup_by_key(|violation| violation.rule);
        for violation in violations {
            writeln!(out, "seed {seed} fails {violation}")?;
        }
        tally.merge(run.tally);
        if seed % 1000 == 999 {
            eprintln!("done up to seed {seed}");
        }
    }
    writeln!(out, "{tally}")?;
    Ok(tally.get("runs", "failed") == 0)
}

fn replay(seed: u64, out: &mut impl Write) -> io::Result<bool> {
    let Run {
        scenario,
        history,
        aftermath,
        verdict,
        tally,
    } = embedded::replay(seed)?;
    writeln!(out, "{scenario}")?;
    for entry in history {
        writeln!(out, "{entry}")?;
    }
    for (place, id) in aftermath.log {
        writeln!(out, "log {place:?} {id:?}")?;
    }
    for commit in aftermath.commits {
        writeln!(out, "{commit:?}")?;
    }
    writeln!(out, "{tally}")?;
    for work in verdict.excused {
        writeln!(out, "excused: {work}")?;
    }
    for violation in &verdict.violations {
        writeln!(out, "fails {violation}")?;
    }
    Ok(verdict.violations.is_empty())
}
