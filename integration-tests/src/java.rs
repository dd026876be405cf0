//! Java programs on a release's class path, with a JVM tuned to start fast and stay small.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use crate::{Version, jars, process};

const FLAGS: &[&str] = &[
    "-Xms96m",
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-XX:-PrintWarnings",
    "-Djava.net.preferIPv4Stack=true",
    "-Dzookeeper.jmx.log4j.disable=true",
];

const LOGGING: &str = "\
log4j.rootLogger=${steady.log.level},stderr
log4j.appender.stderr=org.apache.log4j.ConsoleAppender
log4j.appender.stderr.Target=System.err
log4j.appender.stderr.layout=org.apache.log4j.PatternLayout
log4j.appender.stderr.layout.ConversionPattern=%d{HH:mm:ss.SSS} %p %c: %m%n
";

/// Runs the class `main` to its end and returns what it printed. Panics if it fails.
pub async fn run(version: Version, main: &str, args: &[&str], input: &[u8]) -> Vec<u8> {
    try_run(version, main, args, input)
        .await
        .unwrap_or_else(|why| panic!("{main} of {version}: {why}"))
}

/// [`run`] for a program that may fail. The error holds what it printed.
pub async fn try_run(
    version: Version,
    main: &str,
    args: &[&str],
    input: &[u8],
) -> Result<Vec<u8>, String> {
    let mut line = command_line(version, "WARN").await;
    line.push(main.into());
    line.extend(args.iter().map(OsString::from));
    process::run(&line, input).await
}

/// Compiles and runs one Java source file, usually from `include_str!`, and returns what it printed.
pub async fn run_source(version: Version, source: &str, args: &[&str], input: &[u8]) -> Vec<u8> {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("Main.java");
    fs::write(&file, source).unwrap();
    run(version, file.to_str().unwrap(), args, input).await
}

/// [`run_source`] on another library than Kafka, with `variables` as its whole environment.
pub async fn run_source_on_library(
    library: jars::Artifact<'static>,
    variables: &[(&str, OsString)],
    source: &str,
    input: &[u8],
) -> Vec<u8> {
    let classpath = tokio::task::spawn_blocking(move || jars::library(library));
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("Main.java");
    fs::write(&file, source).unwrap();
    let mut line: Vec<OsString> = vec!["env".into(), "-i".into()];
    let path = [("PATH", std::env::var_os("PATH").unwrap())];
    for (name, value) in path.iter().chain(variables) {
        line.push(format!("{name}={}", value.display()).into());
    }
    line.extend(bare_command_line());
    line.extend(["-cp".into(), classpath.await.unwrap().into(), file.into()]);
    let output = process::run(&line, input).await;
    output.unwrap_or_else(|why| panic!("a program on {library:?}: {why}"))
}

/// `java` and its options, up to where the main class goes.
pub(crate) async fn command_line(version: Version, log_level: &str) -> Vec<OsString> {
    let classpath = tokio::task::spawn_blocking(move || jars::classpath(version))
        .await
        .unwrap();
    let mut line = bare_command_line();
    line.push(format!("-Dlog4j.configuration=file:{}", logging().display()).into());
    line.push(format!("-Dsteady.log.level={log_level}").into());
    line.extend(["-cp".into(), classpath.into()]);
    line
}

/// `java`, and the options that every program gets.
pub(crate) fn bare_command_line() -> Vec<OsString> {
    let flags = FLAGS.iter().map(OsString::from);
    [executable("java").into()]
        .into_iter()
        .chain(flags)
        .collect()
}

/// A program of the JDK.
pub(crate) fn executable(name: &str) -> PathBuf {
    match std::env::var_os("JAVA_HOME") {
        Some(home) if !home.is_empty() => Path::new(&home).join("bin").join(name),
        _ => name.into(),
    }
}

fn logging() -> PathBuf {
    let path = jars::cache().join("log4j.properties");
    if fs::read(&path).ok().as_deref() != Some(LOGGING.as_bytes()) {
        let file = tempfile::NamedTempFile::new_in(jars::cache()).unwrap();
        fs::write(&file, LOGGING).unwrap();
        file.persist(&path).unwrap();
    }
    path
}
