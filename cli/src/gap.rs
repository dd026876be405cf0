//! The values of `--on-gap`.

use steady_kafka::OnGap;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Gap {
    Stop,
    Earliest,
}

impl From<Gap> for OnGap {
    fn from(gap: Gap) -> Self {
        match gap {
            Gap::Stop => Self::Stop,
            Gap::Earliest => Self::SkipToEarliest,
        }
    }
}
