//! Plants each bug in a copy of the workspace, builds that, and runs seeds until one fails.
//!
//! The copy and its build stay under `target/planted`, so that a second run is incremental. They
//! never share a build directory with the real code.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use steady_kafka_simulation::embedded;
use steady_kafka_simulation::plants::{PLANTS, Plant};

const SEEDS: &str = "0..2000";

/// Tries the bugs of these names, or all. Says whether each was found.
pub(crate) fn run(names: &[&str], out: &mut impl Write) -> io::Result<bool> {
    let is_known = |name: &&&str| PLANTS.iter().any(|plant| plant.name == **name);
    if let Some(name) = names.iter().find(|name| !is_known(name)) {
        let message = format!("no bug is named {name:?}: see simulation/src/plants.rs");
        return Err(io::Error::other(message));
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let (copy, mut all_found) = (root.join("target/planted"), true);
    for plant in (PLANTS.iter()).filter(|plant| names.is_empty() || names.contains(&plant.name)) {
        mirror(&root, &copy)?;
        let Plant { name, rule, .. } = plant;
        let found = first_failure(plant, &copy)?;
        match found {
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
}

/// Makes `to` like `from`, and touches only the files that differ.
fn mirror(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type()?);
        if name == "target" || name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if kind.is_dir() {
            mirror(&entry.path(), &to.join(name))?;
        } else if kind.is_file() {
            let (content, copy) = (fs::read(entry.path())?, to.join(name));
            if fs::read(&copy).ok().as_ref() != Some(&content) {
                fs::write(copy, content)?;
            }
        }
    }
    Ok(())
}

fn first_failure(plant: &Plant, copy: &Path) -> io::Result<Option<u64>> {
    let (Plant { name, file, .. }, path) = (plant, copy.join(plant.file));
    let source = fs::read_to_string(&path)?;
    if source.matches(plant.text).count() != 1 {
        let message = format!("{name}: {file} does not have its text exactly once");
        return Err(io::Error::other(message));
    }
    fs::write(path, source.replace(plant.text, plant.replacement))?;
    let built = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--package", env!("CARGO_PKG_NAME")])
        .args(["--target-dir", "target"])
        .current_dir(copy)
        .output()?;
    if !built.status.success() {
        let errors = String::from_utf8_lossy(&built.stderr);
        return Err(io::Error::other(format!(
            "{name} does not build:\n{errors}"
        )));
    }
    let mut child = Command::new(copy.join("target/debug/simulate"))
        .arg(SEEDS)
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
