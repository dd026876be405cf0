//! Which compression level a producer uses. Java has a property for each codec, librdkafka has one
//! for all, and a builder's level overrides them.

use std::ops::RangeInclusive;

use steady_kafka_protocol::compression::Codec;

use crate::error::{Error, ErrorKind, Result};

/// The levels that were asked for. `None` is a codec's default.
#[derive(Clone, Copy, Debug, Default)]
pub struct CompressionLevels {
    gzip: Option<i32>,
    lz4: Option<i32>,
    zstd: Option<i32>,
    /// For whichever codec the producer has.
    pub(crate) from_builder: Option<i32>,
}

impl CompressionLevels {
    /// `compression.level`. Like librdkafka, this takes a level above gzip's highest as its highest.
    pub(super) fn set_all(&mut self, value: &str) -> Result<(), String> {
        let level = Some(parse(value, -1..=12)?).filter(|&level| level != -1);
        (self.gzip, self.lz4, self.zstd) = (level.map(|level| level.min(9)), level, level);
        Ok(())
    }

    pub(super) fn set_gzip(&mut self, value: &str) -> Result<(), String> {
        self.gzip = Some(parse(value, -1..=9)?).filter(|&level| level != -1);
        Ok(())
    }

    /// Java's default of 9 selects LZ4's fast mode, which is the one that is written here.
    pub(super) fn set_lz4(&mut self, value: &str) -> Result<(), String> {
        self.lz4 = Some(parse(value, 1..=17)?).filter(|&level| level != 9);
        Ok(())
    }

    pub(super) fn set_zstd(&mut self, value: &str) -> Result<(), String> {
        self.zstd = Some(parse(value, -131_072..=22)?);
        Ok(())
    }

    /// The level for a producer that writes `codec`. It warns of a level that can have no effect.
    pub(crate) fn of(&self, codec: Codec) -> Result<Option<i32>> {
        let level = self.from_builder.or(match codec {
            Codec::Gzip => self.gzip,
            Codec::Lz4 => self.lz4,
            Codec::Zstd => self.zstd,
            Codec::None | Codec::Snappy => None,
        });
        match (level, codec.levels()) {
            (Some(level), Some(levels)) if !levels.contains(&level) => {
                let message = format!(
                    "{codec} has no compression level {level}: {}",
                    give(&levels)
                );
                Err(Error::new(ErrorKind::Config, message))
            }
            (Some(level), None) => {
                tracing::warn!(
                    target: "steady_kafka::producer",
                    "compression level {level} has no effect with compression.type={codec}: \
                     only gzip and zstd have levels here",
                );
                Ok(None)
            }
            _ => Ok(level),
        }
    }
}

fn parse(value: &str, levels: RangeInclusive<i32>) -> Result<i32, String> {
    let level = value.parse().ok();
    (level.filter(|level| levels.contains(level))).ok_or_else(|| give(&levels))
}

fn give(levels: &RangeInclusive<i32>) -> String {
    format!("give {} to {}", levels.start(), levels.end())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Client;

    fn levels(text: &str) -> CompressionLevels {
        let settings = Client::builder()
            .properties(text)
            .unwrap()
            .settings
            .producer;
        settings.mistakes.check().unwrap();
        settings.compression_levels
    }

    #[test]
    fn each_codec_gets_the_last_level_that_was_given_for_it() {
        for (text, expected) in [
            ("compression.level=12", [Some(9), Some(12)]),
            (
                "compression.level=1\ncompression.zstd.level=-5",
                [Some(1), Some(-5)],
            ),
            (
                "compression.gzip.level=1\ntopic.compression.level=-1",
                [None, None],
            ),
            (
                "compression.gzip.level=-1\ncompression.lz4.level=17",
                [None, None],
            ),
        ] {
            let of = |codec| levels(text).of(codec).unwrap();
            assert_eq!([Codec::Gzip, Codec::Zstd].map(of), expected, "{text}");
            assert_eq!(of(Codec::Lz4), None);
        }
    }

    #[test]
    fn a_builders_level_wins_and_must_be_one_that_the_codec_has() {
        let mut levels = levels("compression.level=1");
        levels.from_builder = Some(10);
        assert_eq!(levels.of(Codec::Zstd).unwrap(), Some(10));
        assert_eq!(
            levels.of(Codec::Gzip).unwrap_err().kind(),
            ErrorKind::Config
        );
    }
}
