//! `produce --value-schema` and `--key-schema`: JSON text, encoded under a schema of a registry.

use std::path::PathBuf;
use std::time::Duration;

use steady_kafka::Client;
use steady_kafka::codec::{Codec, Field, Output, Part};
use steady_kafka::registry::{Dynamic, SchemaCodec};
use tokio::time::{Instant, sleep};

use super::fields::Fields;
use super::input::DEFAULT_MAX_BYTES;
use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::json::Contents;
use crate::registry::RegistryUrl;
use crate::schema_file::SchemaFile;

/// How long a registry that is down is tried at the start, as brokers are by default.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// A codec may take 400 bytes of memory for a JSON value of two. So the number of values is
/// bounded along with the size of a line, which keeps memory within a few times that size.
const BYTES_PER_VALUE: usize = 128;

#[derive(clap::Args)]
#[command(next_help_heading = "Schema registry")]
#[group(id = "encode_flags")]
pub struct Args {
    /// Each value is JSON, to be encoded under this schema. A line that does not fit is not stored
    ///
    /// `latest` is the subject's newest version, and a number is a schema's id. A file's schema
    /// must be a version of the subject already, unless --register is given.
    #[arg(long, value_name = "latest|ID|FILE", value_parser = choice)]
    value_schema: Option<Choice>,

    /// The full name of the Protobuf message, if the schema has several
    #[arg(long, value_name = "NAME", requires = "value_schema")]
    value_message: Option<String>,

    /// The subject of the values' schema [default: TOPIC-value]
    #[arg(long, value_name = "SUBJECT", requires = "value_schema")]
    value_subject: Option<String>,

    /// As --value-schema, for the keys that -k, -K or --json gives
    #[arg(long, value_name = "latest|ID|FILE", value_parser = choice)]
    key_schema: Option<Choice>,

    /// As --value-message, for keys
    #[arg(long, value_name = "NAME", requires = "key_schema")]
    key_message: Option<String>,

    /// The subject of the keys' schema [default: TOPIC-key]
    #[arg(long, value_name = "SUBJECT", requires = "key_schema")]
    key_subject: Option<String>,

    /// Register a file's schema, if its subject lacks it
    #[arg(long)]
    register: bool,

    #[command(flatten)]
    file: SchemaFile,

    #[command(flatten)]
    registry: RegistryUrl,
}

#[derive(Clone)]
enum Choice {
    Latest,
    Id(u32),
    File(PathBuf),
}

fn choice(text: &str) -> Result<Choice, &'static str> {
    if text.eq_ignore_ascii_case("latest") {
        Ok(Choice::Latest)
    } else if text.bytes().all(|byte| byte.is_ascii_digit()) {
        (text.parse().map(Choice::Id)).map_err(|_| "give latest, a schema's id, or a file")
    } else {
        Ok(Choice::File(text.into()))
    }
}

impl Args {
    /// Finds the mistakes that need no network. `has_keys` says whether a line can have a key.
    pub fn encoder(
        &self,
        connection: &Connection,
        topic: &str,
        has_keys: bool,
        max_line_bytes: usize,
    ) -> Result<Encoder> {
        self.check(has_keys).map_err(Failure::usage)?;
        let mut encoder = Encoder {
            topic: topic.into(),
            max_values: max_line_bytes.max(DEFAULT_MAX_BYTES) / BYTES_PER_VALUE,
            ..Encoder::default()
        };
        if self.key_schema.is_none() && self.value_schema.is_none() {
            return Ok(encoder);
        }
        let registry = self.registry.open(connection)?;
        let codec =
            |choice: &Option<Choice>, message: &Option<String>, subject: &Option<String>| {
                let codec = (message.iter()).fold(registry.dynamic(), |it, name| it.message(name));
                let codec = subject.iter().fold(codec, SchemaCodec::subject);
                Result::<_>::Ok(Some(match choice {
                    None => return Ok(None),
                    Some(Choice::Latest) => codec.latest(),
                    Some(Choice::Id(id)) => codec.id(*id),
                    Some(Choice::File(path)) if self.register => {
                        codec.schema(self.file.read(path)?).register()
                    }
                    Some(Choice::File(path)) => codec.schema(self.file.read(path)?),
                }))
            };
        encoder.key = codec(&self.key_schema, &self.key_message, &self.key_subject)?;
        encoder.value = codec(&self.value_schema, &self.value_message, &self.value_subject)?;
        Ok(encoder)
    }

    fn check(&self, has_keys: bool) -> Result<(), &'static str> {
        let choices = || self.key_schema.iter().chain(&self.value_schema);
        let files = choices().filter(|it| matches!(it, Choice::File(_))).count();
        Err(if self.registry.is_given() && choices().next().is_none() {
            "-r encodes nothing by itself: add --value-schema, or --key-schema"
        } else if self.register && files == 0 {
            "--register needs a FILE for --value-schema or --key-schema"
        } else if self.file.is_described() && files != 1 {
            "--schema-type and --reference describe one FILE, of --value-schema or of --key-schema"
        } else if self.key_schema.is_some() && !has_keys {
            "--key-schema needs lines that have keys: give -K DELIM, -k KEY or --json"
        } else {
            return Ok(());
        })
    }
}

/// By default it leaves every record as it is.
#[derive(Default)]
pub struct Encoder {
    topic: String,
    max_values: usize,
    key: Option<SchemaCodec<Dynamic>>,
    value: Option<SchemaCodec<Dynamic>>,
}

impl Encoder {
    /// Whether values are JSON, of which a blank line is none.
    pub fn takes_json_values(&self) -> bool {
        self.value.is_some()
    }

    fn codec(&self, part: Part) -> Option<(&SchemaCodec<Dynamic>, Field<'_>)> {
        Some(match part {
            Part::Key => (self.key.as_ref()?, Field::key(&self.topic)),
            Part::Value => (self.value.as_ref()?, Field::value(&self.topic)),
        })
    }

    /// Finds the schemas, or registers them. After this the registry is not needed again.
    pub async fn prepare(&self, client: &Client) -> Result {
        let deadline = Instant::now() + PATIENCE;
        for (codec, field) in [Part::Key, Part::Value]
            .into_iter()
            .filter_map(|it| self.codec(it))
        {
            // A mistyped topic must leave no subject behind.
            client.partition_count(&self.topic).await?;
            while let Err(error) = codec.check(field).await {
                if !error.is_retriable() || Instant::now() >= deadline {
                    return Err(error.into());
                }
                sleep(RETRY_INTERVAL).await;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.key.is_some() || self.value.is_some()
    }

    /// Fails if one of the parts that `consume -s` has `decoded` would be stored as JSON text.
    #[inline]
    pub fn check_decoded(&self, decoded: &[Part]) -> Result<(), String> {
        match decoded.iter().find(|&&part| self.codec(part).is_none()) {
            None => Ok(()),
            Some(part) => Err(format!(
                "its {part} was decoded by consume -s. Give --{part}-schema to encode it again, or \
                 remove the member \"decoded\" to store it as JSON text"
            )),
        }
    }

    /// Puts the encoded record into `encoded`. A null key or value stays null. The error says why
    /// the line does not fit.
    pub async fn encode(&self, fields: Fields<'_>, encoded: &mut Contents) -> Result<(), String> {
        let parts = [(Part::Key, fields.key), (Part::Value, fields.value)];
        let texts = parts.iter().filter(|(part, _)| self.codec(*part).is_some());
        let values: usize = texts.map(|(_, json)| json.map_or(0, count_values)).sum();
        if values + fields.headers().count() > self.max_values {
            return Err(format!(
                "it has over {} JSON values and headers to encode. The limit is one for every \
                 {BYTES_PER_VALUE} bytes of --max-line-bytes",
                self.max_values
            ));
        }
        encoded.clear();
        // The codec drops a header that names the schema which the record had before.
        let mut output = Output::with_headers(fields.headers());
        let mut spans = [None; 2];
        for ((part, bytes), span) in parts.into_iter().zip(&mut spans) {
            let Some(mut bytes) = bytes else {
                continue;
            };
            if let Some((codec, field)) = self.codec(part) {
                let json = str::from_utf8(bytes)
                    .map_err(|_| format!("its {part} is not JSON in UTF-8"))?;
                // Files that were joined keep their byte order marks.
                let json = json.trim_start_matches('\u{feff}');
                output.buffer().clear();
                let result = codec.encode(json, field, &mut output).await;
                result.map_err(|error| format!("its {part} was not encoded: {error}"))?;
                bytes = output.bytes();
            }
            *span = Some(encoded.add(bytes)?);
        }
        [encoded.key, encoded.value] = spans;
        for (name, value) in output.headers() {
            let header = (
                encoded.add(name)?,
                value.map(|it| encoded.add(it)).transpose()?,
            );
            encoded.headers.push(header);
        }
        Ok(())
    }
}

/// About how many values are inside `json`. Each follows a bracket, a brace or a comma.
fn count_values(json: &[u8]) -> usize {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let starts_a_value = |&&byte: &&u8| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        !is_quoted && matches!(byte, b'[' | b'{' | b',')
    };
    json.iter().filter(starts_a_value).count()
}
