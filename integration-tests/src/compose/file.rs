//! What a compose file says about each of its services.

use std::collections::BTreeMap;
use std::path::Path;

use yaml_rust2::{Yaml, YamlLoader};

/// Anything else would have an effect under Docker that is not imitated here.
const KNOWN: [&str; 5] = ["image", "ports", "volumes", "environment", "healthcheck"];

pub(super) struct Service {
    pub(super) name: String,
    pub(super) image: String,
    /// The host's port, and the container's that it leads to.
    pub(super) ports: Vec<(u16, u16)>,
    /// The path relative to the file, and the container's.
    pub(super) volumes: Vec<(String, String)>,
    pub(super) environment: BTreeMap<String, String>,
    pub(super) health_check: Vec<String>,
}

pub(super) fn services(path: &Path) -> Vec<Service> {
    let source = std::fs::read_to_string(path).unwrap_or_else(|e| panic!("{path:?}: {e}"));
    let file = YamlLoader::load_from_str(&source).unwrap().remove(0);
    let services = entries(&file["services"]).into_iter();
    services.map(|(name, yaml)| service(name, yaml)).collect()
}

fn service(name: String, yaml: &Yaml) -> Service {
    for key in entries(yaml).keys() {
        assert!(KNOWN.contains(&&**key), "{name} has the unknown key {key}");
    }
    let port = |mapping: String| match mapping.split(':').collect::<Vec<_>>()[..] {
        ["127.0.0.1", host, container] => (host.parse().unwrap(), container.parse().unwrap()),
        _ => panic!("{name} publishes {mapping}, which is not bound to loopback"),
    };
    let volume = |mapping: String| {
        let mut parts = mapping.split(':').map(str::to_owned);
        (parts.next().unwrap(), parts.next().unwrap())
    };
    let environment = entries(&yaml["environment"]).into_iter();
    Service {
        image: text(&yaml["image"]),
        ports: list(&yaml["ports"]).map(port).collect(),
        volumes: list(&yaml["volumes"]).map(volume).collect(),
        environment: environment.map(|(key, value)| (key, text(value))).collect(),
        health_check: list(&yaml["healthcheck"]["test"]).collect(),
        name,
    }
}

/// A mapping's own entries, over those that it merges in with `<<`.
fn entries(mapping: &Yaml) -> BTreeMap<String, &Yaml> {
    let own = mapping.as_hash().into_iter().flatten();
    let mut own: BTreeMap<_, _> = own.map(|(key, value)| (text(key), value)).collect();
    let mut all = own.remove("<<").map(entries).unwrap_or_default();
    all.append(&mut own);
    all
}

fn list(yaml: &Yaml) -> impl Iterator<Item = String> {
    yaml.as_vec().into_iter().flatten().map(text)
}

fn text(scalar: &Yaml) -> String {
    match scalar {
        Yaml::String(text) => text.clone(),
        Yaml::Integer(number) => number.to_string(),
        other => panic!("expected text or a number, not {other:?}"),
    }
}
