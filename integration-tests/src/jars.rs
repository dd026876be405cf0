//! Kafka's jars, fetched with Maven once per user and version.
//!
//! A version's `lib` directory appears by a rename, so it is either complete or absent.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::version::*;

/// A group, a name and a version on Maven Central.
pub type Artifact<'a> = (&'a str, &'a str, &'a str);

/// The class path of a release's broker, clients and tools. Blocks while Maven runs.
pub fn classpath(version: Version) -> String {
    fetched(
        &version.to_string(),
        &artifacts(version, &version.to_string()),
    )
}

/// The class path of another library and its dependencies.
pub(crate) fn library(artifact: Artifact) -> String {
    fetched(&format!("{}-{}", artifact.1, artifact.2), &[artifact])
}

/// The directory that holds the content of an archive, such as a server with its libraries.
pub(crate) fn unpacked((group, name, version): Artifact, kind: &str, classifier: &str) -> PathBuf {
    let home = cache().join(format!("{name}-{version}"));
    let (unpacked, partial) = (home.join("unpacked"), home.join("partial"));
    let _lock = (!unpacked.exists()).then(lock_maven);
    if !unpacked.exists() {
        let artifact = format!("-Dartifact={group}:{name}:{version}:{kind}:{classifier}");
        maven(&home, &["dependency:copy", &artifact]);
        let archive = partial.join(format!("{name}-{version}-{classifier}.{kind}"));
        let mut tar = Command::new("tar");
        let status = tar.arg("-xf").arg(&archive).current_dir(&partial).status();
        assert!(status.unwrap().success(), "cannot unpack {archive:?}");
        fs::remove_file(archive).unwrap();
        fs::rename(partial, &unpacked).unwrap();
    }
    unpacked
}

/// One lock for all versions: Maven's own repository is not safe for two writers.
fn lock_maven() -> File {
    let lock = File::create(cache().join("maven.lock")).unwrap();
    lock.lock().unwrap();
    lock
}

fn fetched(name: &str, artifacts: &[Artifact]) -> String {
    let home = cache().join(name);
    let lib = home.join("lib");
    if !lib.exists() {
        let _lock = lock_maven();
        if !lib.exists() {
            fetch(artifacts, &home);
        }
    }
    let jars = fs::read_dir(lib)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut jars: Vec<_> = jars.collect();
    jars.sort();
    env::join_paths(jars)
        .unwrap()
        .into_string()
        .expect("the cache's path is UTF-8")
}

/// `steady-kafka` in the user's cache directory.
pub(crate) fn cache() -> PathBuf {
    let dir = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .expect("set XDG_CACHE_HOME or HOME to a place for Kafka's jars")
        .join("steady-kafka");
    fs::create_dir_all(&dir).unwrap_or_else(|e| panic!("cannot create {}: {e}", dir.display()));
    dir
}

fn fetch(artifacts: &[Artifact], home: &Path) {
    fs::create_dir_all(home).unwrap();
    fs::write(home.join("pom.xml"), pom(artifacts)).unwrap();
    maven(home, &["dependency:copy-dependencies"]);
    fs::rename(home.join("partial"), home.join("lib")).unwrap();
}

/// Runs a goal that fills the directory `partial` in `home`.
fn maven(home: &Path, goal: &[&str]) {
    let partial = home.join("partial");
    let _ = fs::remove_dir_all(&partial);
    fs::create_dir_all(&partial).unwrap();
    let output = Command::new("mvn")
        .args(["-q", "-B", "-DoutputDirectory=partial"])
        .args(goal)
        .env(
            "MAVEN_OPTS",
            env::var("MAVEN_OPTS").unwrap_or_default() + " -XX:TieredStopAtLevel=1",
        )
        .current_dir(home)
        .output()
        .unwrap_or_else(|e| panic!("cannot run mvn: {e}. scripts/test installs it"));
    assert!(
        output.status.success(),
        "Maven could not fill {partial:?}:\n{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
}

fn artifacts(version: Version, release: &str) -> Vec<Artifact<'_>> {
    let broker = match version {
        v if v >= V2_8 => "kafka_2.13",
        v if v >= V2_3 => "kafka_2.12",
        _ => "kafka_2.11",
    };
    let mut artifacts = vec![("org.apache.kafka", broker, release)];
    if version >= V3_9 {
        artifacts.push(("org.apache.kafka", "kafka-tools", release));
    }
    if version == V2_3 {
        // ZooKeeper 3.4's client cannot resolve names on Java 14 and later. 3.5 brings a logger.
        artifacts.push(("org.apache.zookeeper", "zookeeper", "3.5.9"));
    } else if version >= V1_1 {
        artifacts.push(("org.slf4j", "slf4j-reload4j", "1.7.36"));
    }
    if (V0_10_2..V1_1).contains(&version) {
        // These releases expect JAXB in the JDK, which dropped it in 11.
        artifacts.push(("javax.xml.bind", "jaxb-api", "2.3.1"));
    }
    artifacts
}

fn pom(artifacts: &[Artifact]) -> String {
    let dependencies = artifacts.iter().map(|(group, name, version)| {
        format!(
            "<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>\
             <version>{version}</version></dependency>"
        )
    });
    format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>steady-kafka</groupId>\
         <artifactId>broker</artifactId><version>0</version>\
         <dependencies>{}</dependencies></project>",
        dependencies.collect::<String>()
    )
}
