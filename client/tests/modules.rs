//! The top-level modules of each library crate import each other without a cycle.
//!
//! This reads the source as text. Comments and test code do not count.
#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// For each top-level module, the modules that it uses, each with a file that does so.
type Graph = BTreeMap<String, BTreeMap<String, String>>;

#[test]
fn the_client_crate_has_no_import_cycle() {
    assert_no_cycle("client");
}

#[test]
fn the_consumer_crate_has_no_import_cycle() {
    assert_no_cycle("consumer-group");
}

#[test]
fn the_registry_crate_has_no_import_cycle() {
    assert_no_cycle("registry");
}

#[test]
fn a_cycle_is_found_however_its_imports_are_written() {
    let root = "mod a;\nmod b;\nmod c;\npub use a::{inner::X, Y};";
    let with = |last: &str| {
        let files = [
            ("lib.rs", root),
            ("a/inner.rs", "use super::super::b::B;"),
            ("b.rs", "use crate::{\n    b::{Y, Z},\n    c::C,\n};"),
            ("c/mod.rs", last),
        ];
        cycles(&graph(
            &files.map(|(path, text)| (path.into(), text.into())).into(),
        ))
    };
    for closing in ["use crate::X;", "fn f() { crate::a::f() }", "use super::Y;"] {
        assert_eq!(with(closing).len(), 3, "{closing}");
    }
    for harmless in [
        "/// [`crate::X`]",
        "#[cfg(test)]\nmod tests {\n    use crate::X;\n}",
    ] {
        assert_eq!(with(harmless), [""; 0], "{harmless}");
    }
}

fn assert_no_cycle(package: &str) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../{package}/src"));
    let mut files = BTreeMap::new();
    read_sources(&source, "", &mut files);
    let graph = graph(&files);
    assert!(
        graph.values().any(|uses| !uses.is_empty()),
        "no import was found"
    );
    let cycles = cycles(&graph);
    assert!(
        cycles.is_empty(),
        "these imports are part of a cycle:\n{}",
        cycles.join("\n")
    );
}

/// Reads every file but those of tests, by its path under the crate's `src`.
fn read_sources(directory: &Path, prefix: &str, files: &mut BTreeMap<String, String>) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let name = format!("{prefix}{}", path.file_name().unwrap().display());
        if name.trim_end_matches(".rs").ends_with("tests") {
            continue;
        } else if path.is_dir() {
            read_sources(&path, &format!("{name}/"), files);
        } else if name.ends_with(".rs") {
            files.insert(name, fs::read_to_string(path).unwrap());
        }
    }
}

fn graph(files: &BTreeMap<String, String>) -> Graph {
    let module_path = |file: &str| -> Vec<String> {
        let path = file.trim_end_matches(".rs").trim_end_matches("/mod");
        path.split('/').map(String::from).collect()
    };
    let modules: BTreeSet<_> = files
        .keys()
        .map(|file| module_path(file).remove(0))
        .collect();
    // What `crate::NAME` leads to: a module, or the module that the root imports NAME from.
    let mut owners: BTreeMap<_, _> = modules.iter().map(|it| (it.clone(), it.clone())).collect();
    for import in code(&files["lib.rs"]).split("use ").skip(1) {
        let mut names = words(import.split(';').next().unwrap());
        if let Some(module) = names.next().filter(|first| modules.contains(*first)) {
            for name in names {
                owners.entry(name.into()).or_insert(module.into());
            }
        }
    }
    let mut graph = Graph::new();
    for (file, text) in files.iter().filter(|(file, _)| *file != "lib.rs") {
        let (path, code) = (module_path(file), code(text));
        let uses = graph.entry(path[0].clone()).or_default();
        for root in ["crate::".into(), "super::".repeat(path.len())] {
            let names = code.split(&root).skip(1).flat_map(first_segments);
            let used = names.filter_map(|name| owners.get(name));
            uses.extend(
                used.filter(|it| **it != path[0])
                    .map(|it| (it.clone(), file.clone())),
            );
        }
    }
    graph
}

/// A file without its comment lines and its inline test modules, as rustfmt lays them out.
fn code(text: &str) -> String {
    let (mut code, mut previous, mut is_in_tests) = (String::new(), "", false);
    for line in text.lines() {
        is_in_tests |= previous == "#[cfg(test)]" && line.ends_with('{');
        if !is_in_tests && !line.trim_start().starts_with("//") {
            code.extend([line, "\n"]);
        }
        is_in_tests &= line != "}";
        previous = line;
    }
    code
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| !word.is_empty())
}

/// The first segment of the path that `text` starts with, or of each path in its `{...}` group.
fn first_segments(text: &str) -> Vec<&str> {
    let (mut starts, mut depth) = (vec![0], 0);
    for (at, c) in text.char_indices() {
        match c {
            '{' => depth += 1,
            '}' => depth -= 1,
            ',' if depth == 1 => starts.push(at),
            _ => {}
        }
        if depth == 0 {
            starts.retain(|&start| start == 0 || words(&text[start..at]).next().is_some());
            break;
        }
    }
    starts
        .iter()
        .filter_map(|&start| words(&text[start..]).next())
        .collect()
}

/// Each import from which the importing module can be reached again.
fn cycles(graph: &Graph) -> Vec<String> {
    let reaches = |from: &String, to: &String| {
        let (mut seen, mut waiting) = (BTreeSet::new(), vec![from]);
        while let Some(module) = waiting.pop() {
            if seen.insert(module) {
                waiting.extend(graph.get(module).into_iter().flat_map(BTreeMap::keys));
            }
        }
        seen.contains(to)
    };
    let imports = (graph.iter()).flat_map(|(from, uses)| uses.iter().map(move |it| (from, it)));
    imports
        .filter(|(from, (to, _))| reaches(to, from))
        .map(|(from, (to, file))| format!("{from} -> {to}, in {file}"))
        .collect()
}
