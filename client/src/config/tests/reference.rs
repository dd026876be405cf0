//! Keeps the generated part of `docs/configuration.md` true.

use std::fmt::Write;

use crate::config::table::{NO_EFFECT, REFUSED, SECTIONS, SPECIAL};

const MARK: &str =
    "<!-- The rest is generated: UPDATE_DOCS=1 cargo test -p steady-kafka-client reference -->\n";

fn quoted<'a>(names: impl Iterator<Item = &'a str>, separator: &str) -> String {
    names
        .map(|name| format!("`{name}`"))
        .collect::<Vec<_>>()
        .join(separator)
}

fn generate() -> String {
    let mut page = String::new();
    for (title, rows) in SECTIONS {
        writeln!(
            page,
            "\n## {title}\n\n| Property | Default | Values | Meaning |\n|---|---|---|---|"
        )
        .unwrap();
        for row in *rows {
            let (names, default) = (quoted(row.names(), "<br>"), row.default_value());
            let (default, values) = (default.unwrap_or_default(), row.values());
            writeln!(
                page,
                "| {names} | {default} | {values} | {} |",
                row.description()
            )
            .unwrap();
        }
    }
    page += "\n## Special values\n\n| Keys | Value | Is taken as | It means |\n|---|---|---|---|\n";
    for (names, numbers, taken, meaning) in SPECIAL {
        let numbers = match numbers.clone().into_inner() {
            (first, i64::MAX) => format!("from {first}"),
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first} to {last}"),
        };
        let names = quoted(names.split(' '), ", ");
        writeln!(page, "| {names} | {numbers} | {taken} | {meaning} |").unwrap();
    }
    for (title, groups) in [
        ("Keys without effect", NO_EFFECT),
        ("Refused keys", REFUSED),
    ] {
        writeln!(page, "\n## {title}\n\n| Keys | Why |\n|---|---|").unwrap();
        for (why, names) in groups {
            writeln!(page, "| {} | {why} |", quoted(names.split(' '), ", ")).unwrap();
        }
    }
    page
}

#[test]
fn the_reference_matches_the_table() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md");
    let page = std::fs::read_to_string(path).unwrap();
    let expected = format!("{}{MARK}{}", page.split_once(MARK).unwrap().0, generate());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &expected).unwrap();
    }
    let page = std::fs::read_to_string(path).unwrap();
    assert!(
        page == expected,
        "docs/configuration.md is out of date. {MARK}"
    );
}
