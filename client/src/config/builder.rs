//! The methods of [`ClientBuilder`] that read properties.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::load::{Loader, mistake};
use super::security;
use crate::client::ClientBuilder;
use crate::error::Result;

const MAX_FILE_BYTES: usize = 1 << 20;

/// Properties take Java's names and librdkafka's; [`Property::all`](crate::Property::all) lists
/// them. Each call overrides the ones before it.
impl ClientBuilder {
    /// Reads a Java properties file or kcat's configuration file, in UTF-8 or UTF-16.
    ///
    /// A key that is unknown or has no effect is logged as a warning, because such files often
    /// serve other libraries too. This reads the file at once, and blocks while it does.
    ///
    /// ```no_run
    /// # async fn example() -> steady_kafka_client::Result<()> {
    /// # use steady_kafka_client::Client;
    /// let kafka = Client::builder()
    ///     .properties_file("client.properties")?
    ///     .env("KAFKA")?
    ///     .property("linger.ms", "20")?
    ///     .connect()
    ///     .await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](crate::ErrorKind::Config), with the file, the line and the cause, for
    /// a bad value, a key that would weaken a guarantee, or an unknown key about security. Also if
    /// the file cannot be read or is over 1 MiB. No message shows a secret.
    pub fn properties_file(self, path: impl AsRef<Path>) -> Result<Self> {
        let source = format!("{:?}", path.as_ref());
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|why| mistake(format!("cannot read the properties file {source}: {why}")))?;
        self.file_contents(&source, &bytes)
    }

    pub(crate) fn file_contents(self, source: &str, bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(mistake(format!(
                "{source} is over 1 MiB, the limit for a properties file"
            )));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        self.load(|loader| loader.text(source, &text))
    }

    /// Reads the text of a properties file.
    ///
    /// # Errors
    ///
    /// As for [`properties_file`](Self::properties_file).
    pub fn properties(self, text: impl AsRef<str>) -> Result<Self> {
        self.load(|loader| loader.text("the properties", text.as_ref()))
    }

    /// Sets one property. The value is taken as it is, without escapes.
    ///
    /// # Errors
    ///
    /// As for [`properties_file`](Self::properties_file), and for any unknown key.
    pub fn property(self, key: impl AsRef<str>, value: impl AsRef<str>) -> Result<Self> {
        self.load(|loader| loader.property(key.as_ref(), value.as_ref()))
    }

    /// Reads environment variables: with the prefix `KAFKA`, `KAFKA_LINGER_MS` sets `linger.ms`.
    /// An empty variable counts as not set.
    ///
    /// # Errors
    ///
    /// As for [`properties_file`](Self::properties_file), and for an empty prefix.
    pub fn env(self, prefix: impl AsRef<str>) -> Result<Self> {
        self.load(|loader| loader.variables(prefix.as_ref(), std::env::vars_os()))
    }

    fn load(mut self, read: impl FnOnce(&mut Loader<'_>) -> Result<()>) -> Result<Self> {
        let mut loader = Loader::new(&mut self.settings, &mut self.held);
        read(&mut loader)?;
        for warning in loader.warnings {
            tracing::warn!("{warning}");
        }
        Ok(self)
    }

    /// Settles what depends on several keys, now that no more can come, and checks the whole.
    pub(crate) fn resolve(&mut self) -> Result<()> {
        security::resolve(&self.held, &mut self.settings)?;
        self.settings.validate()
    }
}
