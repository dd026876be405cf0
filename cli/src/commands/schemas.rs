//! `steady schemas`: what a schema registry holds. It changes nothing there, and needs no broker.

use std::path::PathBuf;

use serde_json::{Value, json};
use steady_kafka::registry::{RegisteredSchema, Registry, Schema, Version};

use super::admin::listing::{Listing, safe_json};
use crate::connection::Connection;
use crate::exit::{Failure, Result};
use crate::registry::RegistryUrl;
use crate::schema_file::SchemaFile;
use crate::signal::Stop;
use crate::{stdout, terminal};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the subjects
    List(Common),
    /// List the versions of a subject
    Versions {
        /// The subject, such as orders-value
        subject: String,
        #[command(flatten)]
        common: Common,
    },
    /// Print the text of a schema
    Show {
        /// The subject, such as orders-value
        #[arg(required_unless_present = "id")]
        subject: Option<String>,
        /// The version in that subject
        #[arg(long, value_name = "N", default_value = "latest", value_parser = version)]
        version: Version,
        /// The schema with this id, which is how a record names it
        #[arg(long, value_name = "N", conflicts_with_all = ["subject", "version"])]
        id: Option<u32>,
        #[command(flatten)]
        common: Common,
    },
    /// Ask whether the schema in a file could follow a subject's version. Exits with 1 if not
    Check {
        /// The subject, such as orders-value
        subject: String,
        /// The file that holds the schema
        file: PathBuf,
        /// The version to compare it with
        #[arg(long, value_name = "N", default_value = "latest", value_parser = version)]
        version: Version,
        #[command(flatten)]
        description: SchemaFile,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub struct Common {
    /// Print JSON, one object a line
    #[arg(short = 'J', long)]
    json: bool,

    #[command(flatten)]
    registry: RegistryUrl,

    #[command(flatten)]
    connection: Connection,
}

impl Common {
    fn registry(&self) -> Result<Registry> {
        self.registry.open(&self.connection)
    }

    /// Prints `object` with `--json`, and else `text`.
    async fn print(&self, text: &str, object: Value) -> Result {
        let text = match self.json {
            true => object.to_string(),
            false => text.trim_end().replace("\r\n", "\n"),
        };
        // All three languages read this escape in a string, so a schema that is saved stays valid.
        stdout::print(safe_json(&text) + "\n").await
    }
}

impl Action {
    pub async fn run(self, stop: &Stop) -> Result {
        let work = async {
            match self {
                Self::List(common) => list(&common).await,
                Self::Versions { subject, common } => versions(&common, &subject).await,
                Self::Show {
                    id: Some(id),
                    common,
                    ..
                } => show_id(&common, id).await,
                Self::Show {
                    subject,
                    version,
                    common,
                    ..
                } => show(&common, &subject.unwrap_or_default(), version).await,
                Self::Check {
                    subject,
                    file,
                    version,
                    description,
                    common,
                } => check(&common, &subject, version, &description.read(&file)?).await,
            }
        };
        let result = stop.or(work).await;
        result.unwrap_or_else(|| Err(stop.cut_short("before the schema registry had answered")))
    }
}

async fn list(common: &Common) -> Result {
    let mut rows = Listing::new("subject");
    for subject in common.registry()?.subjects().await? {
        rows.push(vec![subject.into()]);
    }
    rows.print(common.json).await
}

async fn versions(common: &Common, subject: &str) -> Result {
    let registry = common.registry()?;
    let numbers = registry.versions(subject).await?;
    if numbers.is_empty() {
        return Err(lacks(&registry, subject, Version::Latest));
    }
    let mut rows = Listing::new("version id type");
    for number in numbers {
        // It may have been deleted since.
        if let Some(found) = registry.version(subject, number).await? {
            let schema_type = found.schema().schema_type().as_str();
            rows.push(vec![number.into(), found.id().into(), schema_type.into()]);
        }
    }
    rows.print(common.json).await
}

async fn show(common: &Common, subject: &str, version: Version) -> Result {
    let registry = common.registry()?;
    let found = registry.version(subject, version).await?;
    let found = found.ok_or_else(|| lacks(&registry, subject, version))?;
    let object = described(found.id(), found.schema(), Some(&found));
    common.print(found.schema().text(), object).await
}

async fn show_id(common: &Common, id: u32) -> Result {
    let registry = common.registry()?;
    let schema = registry.schema(id).await?.ok_or_else(|| {
        let addresses = registry.addresses();
        Failure::failed(format!(
            "the schema registry at {addresses} has no schema {id}"
        ))
    })?;
    common
        .print(schema.text(), described(id, &schema, None))
        .await
}

async fn check(common: &Common, subject: &str, version: Version, schema: &Schema) -> Result {
    let registry = common.registry()?;
    let verdict = registry.compatibility(subject, version, schema).await?;
    let verdict = verdict.ok_or_else(|| lacks(&registry, subject, version))?;
    let (is_compatible, reasons) = (verdict.is_compatible(), verdict.reasons());
    let mut text = String::from(if is_compatible {
        "compatible"
    } else {
        "incompatible"
    });
    text.extend(
        reasons
            .iter()
            .map(|it| format!("\n  {}", terminal::escaped(it))),
    );
    let object = json!({ "compatible": is_compatible, "reasons": reasons });
    common.print(&text, object).await?;
    match is_compatible {
        true => Ok(()),
        false => Err(Failure::failed(format!(
            "the schema is not compatible with version {version} of {subject:?}"
        ))),
    }
}

fn described(id: u32, schema: &Schema, place: Option<&RegisteredSchema>) -> Value {
    let references = (schema.references().iter())
        .map(|it| json!({ "name": it.name(), "subject": it.subject(), "version": it.version() }));
    json!({
        "subject": place.map(RegisteredSchema::subject),
        "version": place.map(RegisteredSchema::version),
        "id": id,
        "type": schema.schema_type().as_str(),
        "references": Value::from_iter(references),
        "schema": schema.text(),
    })
}

fn lacks(registry: &Registry, subject: &str, version: Version) -> Failure {
    let what = match version {
        Version::Number(number) => format!("version {number} of"),
        _ => "subject".into(),
    };
    let addresses = registry.addresses();
    Failure::failed(format!(
        "the schema registry at {addresses} has no {what} {subject:?}"
    ))
}

fn version(text: &str) -> Result<Version, &'static str> {
    match text.parse::<i32>() {
        Ok(number @ 1..) => Ok(Version::Number(number.unsigned_abs())),
        _ if text.eq_ignore_ascii_case("latest") => Ok(Version::Latest),
        _ => Err("give a number from 1, or latest"),
    }
}
