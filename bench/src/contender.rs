//! The programs that are compared, and how they are built. All but kcat take the flags of
//! `steady bench`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Library {
    SteadyKafka,
    FranzGo,
    Rdkafka,
    Kcat,
}

impl Library {
    pub fn name(self) -> &'static str {
        match self {
            Self::SteadyKafka => "steady-kafka",
            Self::FranzGo => "franz-go",
            Self::Rdkafka => "rdkafka",
            Self::Kcat => "kcat",
        }
    }
}

#[derive(Clone)]
pub struct Contender {
    pub library: Library,
    pub program: PathBuf,
    pub version: String,
}

impl Contender {
    /// Builds the library's program, unless one is `given`.
    pub fn build(library: Library, given: Option<&Path>) -> Result<Self> {
        let program = match (given, library) {
            (Some(program), _) => program.to_owned(),
            (None, Library::SteadyKafka) => cargo("cli", "steady")?,
            (None, Library::Rdkafka) => cargo("bench/peers/rdkafka", "peer-rdkafka")?,
            (None, Library::FranzGo) => go("bench/peers/franz-go", "peer-franz-go")?,
            (None, Library::Kcat) => "kcat".into(),
        };
        let version = match library {
            Library::Kcat => kcat_version(&output(Command::new(&program).arg("-V"))?)?,
            _ => output(Command::new(&program).arg("--version"))?,
        };
        Ok(Self {
            library,
            program,
            version,
        })
    }
}

fn kcat_version(about: &str) -> Result<String> {
    let after = |word| about.split_whitespace().skip_while(|it| *it != word).nth(1);
    let (kcat, library) =
        (after("Version").zip(after("librdkafka"))).context("kcat gave no version")?;
    Ok(format!("kcat {kcat} (librdkafka {library})"))
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("")
}

pub fn target_dir() -> PathBuf {
    let given = std::env::var_os("CARGO_TARGET_DIR").and_then(|dir| std::path::absolute(dir).ok());
    given.unwrap_or_else(|| root().join("target"))
}

fn cargo(dir: &str, name: &str) -> Result<PathBuf> {
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--release", "--locked", "--target-dir"]);
    output(cargo.arg(target_dir()).current_dir(root().join(dir)))?;
    Ok(target_dir().join("release").join(name))
}

fn go(dir: &str, name: &str) -> Result<PathBuf> {
    let program = target_dir().join("release").join(name);
    let mut go = Command::new("go");
    output(
        go.args(["build", "-o"])
            .arg(&program)
            .current_dir(root().join(dir)),
    )?;
    Ok(program)
}

fn output(command: &mut Command) -> Result<String> {
    let advice = "bench/README.md lists what is needed, and --clients leaves a client out";
    let output = command.stderr(std::process::Stdio::inherit()).output();
    let output =
        output.with_context(|| format!("cannot run {:?}; {advice}", command.get_program()))?;
    ensure!(output.status.success(), "{command:?} failed; {advice}");
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
