//! Schema resolution, for the fuzz targets.

use steady_kafka_client::Result;
use steady_kafka_client::codec::invalid;

use super::resolve::Resolution;
use super::scan;
use super::tree::Tree;
use crate::schema::Schema;

/// A writer's schema and a reader's.
pub struct AvroPair {
    writer: Tree,
    reader: Tree,
    resolution: Resolution,
}

impl AvroPair {
    /// Compiles and compares the two.
    pub fn new(writer: &str, reader: &str) -> Result<Self> {
        let compile = |text| Tree::compile(&Schema::avro(text).into());
        let (writer, reader) = (compile(writer)?, compile(reader)?);
        Ok(Self {
            resolution: Resolution::new(&writer, &reader),
            writer,
            reader,
        })
    }

    /// Whether the reader is said to hold all that the writer can write.
    pub fn is_lossless(&self) -> bool {
        self.resolution.loss().is_none()
    }

    /// What a codec would give to apache-avro, or `None` if `datum` is not the writer's.
    pub fn resolve(&self, datum: &[u8]) -> Option<Result<Vec<u8>>> {
        scan::check(&self.writer, datum).ok()?;
        if !self.resolution.changes_bytes() {
            return Some(Ok(datum.into()));
        }
        let mut resolved = Vec::new();
        let outcome = self.resolution.apply(&self.writer, datum, &mut resolved);
        Some(outcome.map(|()| resolved).map_err(invalid))
    }

    /// Fails unless `datum` is a whole value of the reader's schema.
    pub fn check_as_reader(&self, datum: &[u8]) -> Result<()> {
        scan::check(&self.reader, datum).map_err(invalid)
    }
}
