//! Plants every bug in a copy of the workspace, builds that once, and then switches on one bug at a
//! time and runs seeds until one fails.
//!
//! The copy and its build stay under `target/planted`, so that a second run is incremental. They
//! never share a build directory with the real code.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::{fs, thread};

use steady_kafka_client::internal::lock;
use steady_kafka_simulation::embedded;
use steady_kafka_simulation::plants::{self, PLANTS, Plant};

const SEEDS: &str = "0..5000";
/// Some bugs take hundreds of seeds, which cost more without optimisation than one build with it.
const PROFILE: &str = "simulation";

/// Tries the bugs of these names, or all, one on each core. Says whether each was found.
pub(crate) fn run(names: &[&str], out: &mut impl Write) -> io::Result<bool> {
    let is_known = |name: &&&str| PLANTS.iter().any(|plant| plant.name == **name);
    if let Some(name) = names.iter().find(|name| !is_known(name)) {
        let message = format!("no bug is named {name:?}: see simulation/src/plants.rs");
        return Err(io::Error::other(message));
    }
    let program = &build()?;
    let is_chosen = |plant: &&Plant| names.is_empty() || names.contains(&plant.name);
    let queue = &Mutex::new(PLANTS.iter().filter(is_chosen));
    let next = move || lock(queue).next();
    thread::scope(|scope| {
        let (sender, results) = mpsc::channel();
        for sender in vec![sender; thread::available_parallelism()?.get()] {
            scope.spawn(move || {
                while let Some(plant) = next()
                    && sender.send((plant, first_failure(plant, program))).is_ok()
                {}
            });
        }
        let mut all_found = true;
        for (Plant { name, rule, .. }, found) in results {
            match found? {
                Some(seed) if embedded::run(seed)?.verdict.violations.is_empty() => {
                    writeln!(out, "{name}: breaks {rule:?} at seed {seed}")?;
                    continue;
                }
                Some(seed) => writeln!(out, "{name}: NOT SHOWN, as seed {seed} fails without it")?,
                None => writeln!(out, "{name}: NOT FOUND in seeds {SEEDS}")?,
            }
            all_found = false;
        }
        Ok(all_found)
    })
}

/// Returns the path of a `simulate` that has every bug in it.
fn build() -> io::Result<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let copy = root.join("target/planted");
    mirror(&root, &copy, Path::new(""))?;
    let built = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--package", env!("CARGO_PKG_NAME")])
        .args(["--profile", PROFILE, "--target-dir", "target"])
        .current_dir(&copy)
        .output()?;
    if !built.status.success() {
        let errors = String::from_utf8_lossy(&built.stderr);
        let message = format!("the copy with the bugs does not build:\n{errors}");
        return Err(io::Error::other(message));
    }
    Ok(copy.join("target").join(PROFILE).join("simulate"))
}

/// Copies a directory of the workspace with its bugs, and touches only the files that differ.
fn mirror(root: &Path, copy: &Path, directory: &Path) -> io::Result<()> {
    fs::create_dir_all(copy.join(directory))?;
    for entry in fs::read_dir(root.join(directory))? {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type()?);
        if name == "target" || name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        let path = directory.join(name);
        if kind.is_dir() {
            mirror(root, copy, &path)?;
        } else if kind.is_file() {
            let content = match PLANTS.iter().any(|plant| Path::new(plant.file) == path) {
                true => plants::planted_source(root, &path)?.into_bytes(),
                false => fs::read(entry.path())?,
            };
            if fs::read(copy.join(&path)).ok().as_ref() != Some(&content) {
                fs::write(copy.join(&path), content)?;
            }
        }
    }
    Ok(())
}

fn first_failure(plant: &Plant, program: &Path) -> io::Result<Option<u64>> {
    let mut child = Command::new(program)
        .arg(SEEDS)
        .env(plants::SWITCH, plant.name)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let marker = format!(" fails {:?}:", plant.rule);
    let lines = (child.stdout.take().into_iter()).flat_map(|out| BufReader::new(out).lines());
    let seed = lines.map_while(Result::ok).find_map(|line| {
        let (seed, _) = line.strip_prefix("seed ")?.split_once(&marker)?;
        seed.parse().ok()
    });
    child.kill()?;
    child.wait()?;
    Ok(seed)
}
