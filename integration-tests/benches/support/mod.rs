//! What the benchmarks have in common. They read `/proc`, so they need Linux.

use steady_kafka::{Consumer, Event, Result};

/// The arguments, without the one that cargo adds.
pub fn arguments() -> Vec<String> {
    std::env::args()
        .skip(1)
        .filter(|it| it != "--bench")
        .collect()
}

pub fn runtime() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap()
}

pub async fn run_self(args: &[&str]) {
    let mut process = tokio::process::Command::new(std::env::current_exe().unwrap());
    assert!(process.args(args).status().await.unwrap().success());
}

/// Waits until a member has been given that many partitions.
pub async fn gain(member: &mut Consumer, mut partitions: usize) -> Result<()> {
    while partitions > 0 {
        if let Some(Event::Assigned(assigned)) = member.next_event().await? {
            partitions = partitions.saturating_sub(assigned.partitions().len());
        }
    }
    Ok(())
}

pub fn peak_kibibytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    first_number(status.split_once("VmHWM:").unwrap().1, u64::from)
}

pub fn first_number<T>(text: &str, unit: fn(u64) -> T) -> T {
    unit(text.split_whitespace().next().unwrap().parse().unwrap())
}
