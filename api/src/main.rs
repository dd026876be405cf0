//! Prints the public API of some crates from rustdoc's JSON, one item a line, as users name it.
//!
//! `steady-kafka` only re-exports, and rustdoc does not follow that into other crates. So its
//! listing is that of the inner crates, which must make public exactly what it re-exports.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use public_api::{Builder, PublicItem};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const FACADE: &str = "steady_kafka";
const INNER: [&str; 2] = ["steady_kafka_client", "steady_kafka_consumer_group"];
/// The one type that the outer crate defines itself.
const TELEMETRY: &str = "OpenTelemetry";
/// The crate that is the module `registry`.
const REGISTRY: &str = "steady_kafka_registry";
const TESTKIT: &str = "steady_kafka_testkit";

/// The only other crates whose types may be in a signature.
const STD: [&str; 3] = ["core", "alloc", "std"];
const ALLOWED: &[&str] = &[
    "apache_avro",
    "bytes",
    "futures_core",
    "futures_io",
    "opentelemetry",
    "prost",
    "rustls",
    "serde_core",
];

/// The hidden types of the registry's `Format`, which rustdoc shows in its implementations.
const HIDDEN_TYPES: [&str; 2] = ["::Reader = ", "::Writer = "];

/// Traits that follow from private fields, and that nobody is promised.
const UNLISTED: [&str; 6] = [
    "Drop",
    "Freeze",
    "RefUnwindSafe",
    "StructuralPartialEq",
    "UnsafeUnpin",
    "UnwindSafe",
];

fn main() -> ExitCode {
    match run() {
        Ok(lines) => {
            lines.iter().for_each(|line| println!("{line}"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<Vec<String>> {
    let [_, directory, package] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: JSON_DIRECTORY PACKAGE".into());
    };
    let read = |name: &str| -> Result<Vec<PublicItem>> {
        let path = Path::new(directory).join(name).with_extension("json");
        let api = Builder::from_rustdoc_json(&path)
            .omit_blanket_impls(true)
            .build()
            .map_err(|error| {
                let advice = "If `rust-version` has moved, move public-api in api/Cargo.toml too";
                format!("cannot read {path:?}: {error}. {advice}")
            })?;
        Ok(api.into_items().collect())
    };
    let mut facade = read(FACADE)?;
    let exported = top_names(&facade);
    facade.retain(|item| item.to_string().contains(TELEMETRY));
    let inner = [read(INNER[0])?, read(INNER[1])?];
    let registry = read(REGISTRY)?;
    let mut public: BTreeSet<_> = inner.iter().flat_map(|items| top_names(items)).collect();
    public.extend(["registry".into(), TELEMETRY.into()]);
    if let Some(name) = public.symmetric_difference(&exported).next() {
        return Err(format!("{name} must be public in both an inner crate and src/lib.rs").into());
    }

    let mut listing = Listing::new(exported, top_names(&registry));
    match package.as_str() {
        "steady-kafka" => inner
            .iter()
            .chain([&registry, &facade])
            .try_for_each(|items| listing.add(items))?,
        _ => listing.add(&read(TESTKIT)?)?,
    }
    Ok(listing.lines())
}

/// The names at a crate's root.
fn top_names(items: &[PublicItem]) -> BTreeSet<String> {
    let root = items.iter().find(|item| item.parent_id().is_none());
    let root = root.map(PublicItem::id);
    let name = |item: &PublicItem| {
        let text = item.to_string();
        let path = words(&text).find(|word| word.starts_with(FACADE))?;
        Some(path.split(':').nth(2)?.to_owned())
    };
    let at_root = items.iter().filter(|item| item.parent_id() == root);
    at_root.filter_map(name).collect()
}

fn is_in_path(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == ':'
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_in_path(c))
}

struct Listing {
    /// The names at the root of `steady-kafka`.
    exported: BTreeSet<String>,
    /// The names in its module `registry`.
    in_registry: BTreeSet<String>,
    /// By the type, trait or module that they belong to.
    items: BTreeMap<String, Vec<String>>,
    traits: BTreeMap<String, BTreeSet<String>>,
}

impl Listing {
    fn new(exported: BTreeSet<String>, in_registry: BTreeSet<String>) -> Self {
        Self {
            exported,
            in_registry,
            items: BTreeMap::new(),
            traits: BTreeMap::new(),
        }
    }

    /// A path without the private modules that it is defined in, which are free to change.
    /// `None` for one that users cannot name, or that belongs to a crate which must stay out.
    fn public_path(&self, word: &str) -> Option<String> {
        let is_module = |segment: &&str| segment.starts_with(char::is_lowercase);
        let Some((owner, rest)) = word.split_once("::").filter(|(owner, _)| is_module(owner))
        else {
            return Some(word.into());
        };
        let segments: Vec<_> = rest.split("::").collect();
        let modules = segments.iter().take_while(|s| is_module(s)).count();
        let modules = modules.min(segments.len() - 1);
        let name = segments[modules..].join("::");
        let is_exported = |path: &str| self.exported.contains(path.trim_end_matches(':'));
        if STD.contains(&owner) || owner == TESTKIT {
            Some(name)
        } else if ALLOWED.contains(&owner) {
            Some(format!("{owner}::{name}"))
        } else if owner == REGISTRY {
            let is_exported = self
                .in_registry
                .contains(segments[modules].trim_end_matches(':'));
            is_exported.then(|| format!("registry::{name}"))
        } else if !INNER.contains(&owner) && owner != FACADE {
            None
        } else if modules > 0 && is_exported(segments[0]) {
            Some(format!("{}::{name}", segments[0]))
        } else {
            is_exported(segments[modules]).then_some(name)
        }
    }

    fn shortened(&self, text: &str) -> Result<String> {
        let mut short = String::new();
        for piece in text.split_inclusive(|c| !is_in_path(c)) {
            let word = piece.trim_end_matches(|c| !is_in_path(c));
            let path = self.public_path(word);
            short += &path.ok_or_else(|| format!("{word} must not be in the API: {text}"))?;
            short += &piece[word.len()..];
        }
        Ok(short)
    }

    /// Takes items in the order of their paths, in which each follows what it belongs to.
    fn add(&mut self, items: &[PublicItem]) -> Result<()> {
        let (mut owner, mut trait_impls) = (String::new(), Vec::new());
        for item in items.iter().filter(|item| item.parent_id().is_some()) {
            // public-api leaves out the colon in `Item: Into<String>`.
            let text = item.to_string().replace("<Itemcore::", "<Item: core::");
            if item.parent_id().is_some_and(|id| trait_impls.contains(&id)) {
                // The trait fixes its methods, and leaves its types open.
                let is_hidden =
                    text.contains(REGISTRY) && HIDDEN_TYPES.iter().any(|it| text.contains(it));
                if text.starts_with("pub type ") && !is_hidden {
                    self.push(&owner, self.shortened(&text)?);
                }
            } else if !text.starts_with("impl") {
                let text = self.shortened(&text)?;
                let declares = |kind| text.split_once(&format!("pub {kind} "));
                let kinds = ["struct", "enum", "trait", "mod", "use", "type"];
                if let Some((_, name)) = kinds.into_iter().find_map(declares) {
                    owner = words(name).next().unwrap_or_default().into();
                }
                self.push(&owner, text);
            } else if let Some((header, implementor)) = text.split_once(" for ") {
                trait_impls.push(item.id());
                self.add_impl(&owner, header, implementor)?;
            }
        }
        Ok(())
    }

    fn add_impl(&mut self, owner: &str, header: &str, implementor: &str) -> Result<()> {
        let path = words(header).filter(|word| word.contains("::")).last();
        // What users cannot name, they cannot use: such an impl is the inner crates' own.
        let is_nameable = self.shortened(implementor).is_ok();
        let name = path.and_then(|path| self.public_path(path).filter(|_| is_nameable));
        let Some(name) = name.filter(|name| !UNLISTED.contains(&name.as_str())) else {
            return Ok(());
        };
        let text = self.shortened(&format!("{header} for {implementor}"))?;
        if header.ends_with('>') || text.contains(['!', '&']) || text.contains(" where ") {
            self.push(owner, text);
        } else {
            self.traits.entry(owner.into()).or_default().insert(name);
        }
        Ok(())
    }

    fn push(&mut self, owner: &str, line: String) {
        self.items.entry(owner.into()).or_default().push(line);
    }

    fn lines(mut self) -> Vec<String> {
        let mut lines = Vec::new();
        for (owner, mut items) in self.items {
            if let Some(traits) = self.traits.remove(&owner) {
                let traits = Vec::from_iter(traits).join(", ");
                items.push(format!("impl {traits} for {owner}"));
            }
            lines.extend(items.into_iter().chain([String::new()]));
        }
        lines.pop();
        lines
    }
}
