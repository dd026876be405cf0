//! Apache's file, directory and environment config providers (KIP-297, KIP-421, KIP-887, KIP-993).
//!
//! Java leaves a placeholder that it cannot resolve in the value, and sends it as the password.
//! Here that is an error. No error repeats what a provider has read.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use regex_lite::Regex;
use zeroize::Zeroizing;

use super::placeholder::{self, Placeholder};
use super::quotes::unquoted;
use super::syntax;
use super::table::normal;
use crate::error::{Error, ErrorKind, Result};
use crate::file;

const LIST: &str = "config.providers";
const CLASS: &str = "class";
const ALLOWED_PATHS: &str = "param.allowed.paths";
const ALLOWLIST: &str = "param.allowlist.pattern";
const PACKAGE: &str = "org.apache.kafka.common.config.provider.";

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_PLACEHOLDERS: usize = 32;

type Text = Zeroizing<String>;

/// Whether `key` is `config.providers`, or sets up one of them.
pub(super) fn is_about_providers(key: &str) -> bool {
    (normal(key).strip_prefix(LIST)).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The last value of each key about providers, and where it was given.
#[derive(Clone, Default)]
pub(super) struct Declarations(BTreeMap<String, (String, String)>);

impl Declarations {
    pub(super) fn insert(&mut self, origin: String, key: &str, value: &str) {
        self.0.insert(normal(key), (origin, unquoted(value).into()));
    }

    /// The providers that `config.providers` lists.
    pub(super) fn providers(&self) -> Result<Providers> {
        let names = self.0.get(LIST).map_or("", |(_, list)| list).split(',');
        let names: Vec<_> = names.map(|name| normal(name.trim())).collect();
        let mut providers = BTreeMap::new();
        for name in &names {
            if let Some(provider) = self.provider(name, &names)? {
                providers.insert(name.clone(), provider);
            }
        }
        Ok(Providers(providers))
    }

    /// `None` if `name` has no class, which Java allows as long as no placeholder names it.
    fn provider(&self, name: &str, names: &[String]) -> Result<Option<Provider>> {
        let key = |name: &str, setting: &str| format!("{LIST}.{name}.{setting}");
        let refuse = |origin: &str, setting: &str, why: &str| {
            let message = format!("{origin}{LIST}.NAME.{setting}: {why}");
            Error::new(ErrorKind::Config, message)
        };
        let Some((origin, class)) = self.0.get(&key(name, CLASS)) else {
            return Ok(None);
        };
        // Its placeholders would not be found, and would be sent as they are.
        if !name.chars().all(placeholder::is_in_name) {
            let why = "a provider's name may have only ASCII letters, digits, and . _ -";
            return Err(refuse(origin, CLASS, why));
        }
        let (mut provider, parameter) = match class.strip_prefix(PACKAGE) {
            Some("FileConfigProvider") => (Provider::File(Vec::new()), ALLOWED_PATHS),
            Some("DirectoryConfigProvider") => (Provider::Directory(Vec::new()), ALLOWED_PATHS),
            Some("EnvVarConfigProvider") => (Provider::Environment(None), ALLOWLIST),
            _ => {
                let why = format!(
                    "Java classes cannot be loaded. Give {PACKAGE}FileConfigProvider, or that \
                     package's DirectoryConfigProvider or EnvVarConfigProvider"
                );
                return Err(refuse(origin, CLASS, &why));
            }
        };
        for (given, (origin, value)) in &self.0 {
            if *given == key(name, parameter) {
                (provider.restrict(value)).map_err(|why| refuse(origin, parameter, why))?;
            } else if given.starts_with(&key(name, "")) {
                // A restriction that is misspelt would otherwise allow everything.
                let settings = [CLASS, ALLOWED_PATHS, ALLOWLIST];
                let is_of = |name: &String| settings.iter().any(|it| *given == key(name, it));
                let is_anothers = names.iter().any(|other| other != name && is_of(other));
                if *given != key(name, CLASS) && !is_anothers {
                    let why = format!("this provider takes only {CLASS} and {parameter}");
                    return Err(refuse(origin, "*", &why));
                }
            }
        }
        Ok(Some(provider))
    }
}

/// A line that ran on can put a secret into any of the values.
impl std::fmt::Debug for Declarations {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Declarations").finish_non_exhaustive()
    }
}

/// The providers by name.
pub(super) struct Providers(BTreeMap<String, Provider>);

impl Providers {
    /// Replaces every placeholder in `value`. What a provider gives is not searched again.
    ///
    /// With `is_one_line`, the line end that closes a file is dropped.
    pub(super) fn resolve(
        &self,
        mut value: &str,
        is_secret: bool,
        is_one_line: bool,
    ) -> Result<Text, String> {
        let mut resolved = Text::default();
        for _ in 0..=MAX_PLACEHOLDERS {
            let Some((before, placeholder, after)) = placeholder::split(value, is_secret) else {
                resolved.push_str(value);
                return Ok(resolved);
            };
            let text = self.look_up(placeholder)?;
            resolved.push_str(before);
            resolved.push_str(match is_one_line {
                true => text.trim_end_matches(['\r', '\n']),
                false => &text,
            });
            value = after;
        }
        Err(format!("it has over {MAX_PLACEHOLDERS} placeholders"))
    }

    fn look_up(&self, placeholder: Placeholder<'_>) -> Result<Text, String> {
        const IF_MEANT: &str = "If that text is meant, let a provider supply the whole value";
        let (name, path, key) = match placeholder {
            Placeholder::Provider { name, path, key } => (name, path, key),
            Placeholder::Template => {
                return Err(format!(
                    "it has a placeholder, ${{NAME}}, that nothing has replaced. To read a \
                     variable, write ${{env:NAME}} and declare env in {LIST}. {IF_MEANT}"
                ));
            }
            Placeholder::Unclosed => {
                return Err(format!(
                    "it has a placeholder without its closing brace. {IF_MEANT}"
                ));
            }
        };
        let provider = self.0.get(&normal(name)).ok_or_else(|| {
            format!(
                "it has a placeholder, ${{NAME:...}}, whose provider is not declared. List NAME \
                 in {LIST}, and set {LIST}.NAME.{CLASS}. {IF_MEANT}"
            )
        })?;
        provider.get(path, key).map_err(|why| {
            // If its closing brace is missing, a placeholder reaches into whatever follows it.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || r"._-/\".contains(c);
            let shown = |part: &str| part.len() <= 200 && part.chars().all(is_plain);
            let on_drive = (path.get(2..)).filter(|_| file::starts_at_a_drive(path));
            let reference = match (shown(on_drive.unwrap_or(path)) && shown(key), path) {
                (true, "") => key.into(),
                (true, _) => format!("{path}:{key}"),
                (false, _) => "...".into(),
            };
            format!("${{{name}:{reference}}} cannot be resolved: {why}")
        })
    }
}

/// A provider, and what it may read. Without a list or a pattern it may read anything.
enum Provider {
    File(Vec<PathBuf>),
    Directory(Vec<PathBuf>),
    Environment(Option<Regex>),
}

impl Provider {
    /// Takes the value of `allowed.paths` or of `allowlist.pattern`.
    fn restrict(&mut self, value: &str) -> Result<(), &'static str> {
        match self {
            Self::File(_) | Self::Directory(_) if value.is_empty() => {}
            Self::File(allowed) | Self::Directory(allowed) => {
                for path in value.trim_end_matches(',').split(',') {
                    let path = Some(Path::new(path.trim())).filter(|path| path.is_absolute());
                    let real = path.and_then(|path| path.canonicalize().ok());
                    allowed.push(real.ok_or("give absolute paths that exist")?);
                }
            }
            Self::Environment(allowed) => {
                // Compiled alone first, so that no bracket of its own can close the group.
                let whole = Regex::new(value).and_then(|_| Regex::new(&format!("^(?:{value})$")));
                *allowed =
                    Some(whole.map_err(|_| "give a regular expression, without look-around")?);
            }
        }
        Ok(())
    }

    fn get(&self, path: &str, key: &str) -> Result<Text, String> {
        match self {
            Self::Environment(_) if !path.is_empty() => Err("this provider takes no path".into()),
            Self::Environment(Some(allowed)) if !allowed.is_match(key) => {
                Err("the name does not match the provider's allowlist.pattern".into())
            }
            Self::Environment(_) => match std::env::var(key) {
                Ok(value) => Ok(value.into()),
                Err(std::env::VarError::NotPresent) => Err("the variable is not set".into()),
                Err(_) => Err("the variable is not valid UTF-8".into()),
            },
            _ if path.is_empty() => Err("this provider needs ${provider:path:key}".into()),
            Self::File(allowed) => {
                let text = read(path.as_ref(), allowed)?;
                let (line, value) =
                    syntax::find_as_java(&text, key).ok_or("the file has no such key")?;
                (value.map(Text::new))
                    .map_err(|why| format!("line {line} of the file: {}", why.explain(|_| false)))
            }
            Self::Directory(allowed) => {
                let name: Vec<_> = Path::new(key).components().collect();
                if !matches!(name[..], [Component::Normal(_)]) {
                    return Err("the key must be the name of a file in the directory".into());
                }
                let text = read(&Path::new(path).join(key), allowed)?;
                match text.contains(char::REPLACEMENT_CHARACTER) {
                    true => Err("the file is not valid UTF-8".into()),
                    false => Ok(text),
                }
            }
        }
    }
}

/// Links and `..` are followed before the check, so neither leads out of the `allowed` paths.
fn read(path: &Path, allowed: &[PathBuf]) -> Result<Text, String> {
    let unreadable = |why| format!("cannot read the file: {why}");
    let path = match allowed {
        [] => path.to_owned(),
        _ => Some(path.canonicalize().map_err(unreadable)?)
            .filter(|real| allowed.iter().any(|root| real.starts_with(root)))
            .ok_or("the file is outside the provider's allowed.paths")?,
    };
    let text = file::text(&file::read(&path, MAX_FILE_BYTES).map_err(unreadable)?);
    match text.contains('\0') {
        true => Err("the file is not text, or is UTF-16 without a byte order mark".into()),
        false => Ok(text),
    }
}
