//! A directory in which OpenSSL and keytool make keys, certificates and stores.

use std::path::PathBuf;

use steady_kafka_client::ClientBuilder;
use steady_kafka_integration_tests::SecureBroker;

use super::patient;

pub(super) struct Files(tempfile::TempDir);

impl Files {
    pub(super) fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With `ca.pem`, `client.key`, and `client.pem`, whose chain has an intermediate CA.
    pub(super) fn new(broker: &SecureBroker) -> Self {
        let files = Self::empty();
        let intermediate = broker.ca.delegate("intermediate");
        let (certificate, key) = intermediate.issue("client");
        files.write("ca.pem", &broker.ca.pem());
        files.write("client.pem", &(certificate + &intermediate.pem()));
        files.write("client.key", &key);
        files
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(super) fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    pub(super) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Returns all that the program printed.
    pub(super) async fn run(&self, line: &str) -> String {
        let (program, args) = line.split_once(' ').unwrap();
        let in_jdk =
            std::env::var_os("JAVA_HOME").map(|home| PathBuf::from(home).join("bin").join(program));
        let program = in_jdk
            .filter(|path| path.exists())
            .unwrap_or(program.into());
        let mut command = tokio::process::Command::new(program);
        command.env(
            "JAVA_TOOL_OPTIONS",
            "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        );
        // Java decodes its arguments as the locale says.
        command.env("LC_ALL", "C.UTF-8");
        let output = command
            .args(args.split_whitespace())
            .current_dir(&self.0)
            .output();
        let output = output.await.unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
    }

    /// A client with TLS and `properties`, which are separated by spaces. `@` is this directory.
    pub(super) fn client(&self, address: &str, properties: &str) -> ClientBuilder {
        let text = properties
            .replace(' ', "\n")
            .replace('@', &format!("{}/", self.0.path().display()));
        let builder = patient(address).properties(format!("security.protocol=SSL\n{text}"));
        builder.unwrap()
    }

    pub(super) async fn admit(&self, broker: &SecureBroker, listener: &str, properties: &str) {
        admitted(
            self.client(&broker.address(listener), properties),
            properties,
        )
        .await;
    }
}

pub(super) async fn admitted(builder: ClientBuilder, case: &str) {
    let result = steady_kafka_integration_tests::in_time(case, builder.connect()).await;
    result.unwrap_or_else(|error| panic!("{case}: {error}"));
}
