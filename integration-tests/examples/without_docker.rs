//! Starts the brokers of a compose file from Kafka's jars, and runs a command against them.
//!
//! ```sh
//! cargo run -p steady-kafka-integration-tests --example without_docker -- three.yaml steady demo
//! ```

use std::error::Error;
use std::process::{Command, ExitCode};

use steady_kafka_integration_tests::{CLUSTER_VARIABLE, Composed};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode, Box<dyn Error>> {
    let [_, file, program, arguments @ ..] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: without_docker FILE COMMAND...".into());
    };
    let brokers = Composed::up(file).await;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env(CLUSTER_VARIABLE, brokers.locator());
    Ok(ExitCode::from(u8::from(!command.status()?.success())))
}
