//! Rows for a table or for JSON lines, and the items that failed.
//!
//! Rows go to stdout and failures to stderr, so one bad item hides none of the good ones.

use std::fmt::Display;

use serde_json::Value;
use steady_kafka::admin::Results;
use steady_kafka::{Error, Outcome};

use crate::exit::{Failure, Result};
use crate::{stderr, stdout, table, terminal};

/// Adds a row of anything that JSON can hold.
macro_rules! row {
    ($listing:expr, $($cell:expr),+ $(,)?) => {
        $listing.push(vec![$(serde_json::json!($cell)),+])
    };
}

pub(crate) use row;

pub struct Listing {
    /// The keys in JSON. A table has them in upper case.
    columns: Vec<&'static str>,
    rows: Vec<Vec<Value>>,
    failures: Vec<Error>,
}

impl Listing {
    /// `columns` are separated by spaces.
    pub fn new(columns: &'static str) -> Self {
        Self {
            columns: columns.split(' ').collect(),
            rows: Vec::new(),
            failures: Vec::new(),
        }
    }

    /// Lets `add` make the rows of each item that succeeded.
    pub fn of<K, V>(
        columns: &'static str,
        results: Results<K, V>,
        mut add: impl FnMut(&mut Self, K, V),
    ) -> Self {
        let mut listing = Self::new(columns);
        for (key, value) in listing.succeeded(results) {
            add(&mut listing, key, value);
        }
        listing
    }

    /// The name of each item that a change succeeded for, and `word`.
    pub fn done(columns: &'static str, results: Results<impl Display>, word: &str) -> Self {
        Self::of(columns, results, |rows, name, ()| {
            row!(rows, name.to_string(), word)
        })
    }

    /// The items that succeeded. The others are kept for the end.
    pub fn succeeded<K, V>(&mut self, results: Results<K, V>) -> Vec<(K, V)> {
        let mut values = Vec::new();
        for (key, result) in results {
            match result {
                Ok(value) => values.push((key, value)),
                Err(error) => self.fail(error),
            }
        }
        values
    }

    /// Keeps the rows of these topics, or all rows if none is named.
    pub fn only_topics(mut self, topics: &[String]) -> Self {
        if let Some(column) = self.columns.iter().position(|&name| name == "topic") {
            let is_named = |row: &Vec<Value>| topics.iter().any(|topic| row[column] == **topic);
            self.rows.retain(|row| topics.is_empty() || is_named(row));
        }
        self
    }

    pub fn push(&mut self, row: Vec<Value>) {
        debug_assert_eq!(row.len(), self.columns.len());
        self.rows.push(row);
    }

    pub fn fail(&mut self, error: Error) {
        if self
            .failures
            .last()
            .is_none_or(|last| last.to_string() != error.to_string())
        {
            self.failures.push(error);
        }
    }

    pub async fn print(self, json: bool) -> Result {
        if !self.rows.is_empty() || self.failures.is_empty() {
            stdout::print(if json {
                self.as_json()
            } else {
                self.as_table()
            })
            .await?;
        }
        self.verdict()
    }

    /// Says what failed.
    pub fn verdict(mut self) -> Result {
        // The last failure sets the exit code, and an unknown outcome outranks a plain failure.
        self.failures
            .sort_by_key(|error| error.outcome() == Outcome::Unknown);
        let last = self.failures.pop();
        for error in self.failures {
            stderr::last_words(format!("error: {}", Failure::from(error)));
        }
        last.map_or(Ok(()), |error| Err(Failure::from(error)))
    }

    pub fn as_json(&self) -> String {
        let line = |row: &Vec<Value>| {
            let members = self
                .columns
                .iter()
                .zip(row)
                .map(|(key, value)| format!("\"{key}\":{value}"));
            format!("{{{}}}\n", members.collect::<Vec<_>>().join(","))
        };
        safe_json(&self.rows.iter().map(line).collect::<String>())
    }

    pub fn as_table(&self) -> String {
        let heading = self
            .columns
            .iter()
            .map(|key| key.to_uppercase().replace('_', "-"));
        let rows = self.rows.iter().map(|row| row.iter().map(cell).collect());
        let rows: Vec<Vec<String>> = [heading.collect()].into_iter().chain(rows).collect();
        table::aligned(&rows)
    }
}

pub fn cell(value: &Value) -> String {
    match value {
        Value::String(text) if !text.is_empty() => table::cell(text),
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(cell).collect::<Vec<_>>().join(",")
        }
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.into(),
        Value::Number(number) => number.to_string(),
        _ => "-".into(),
    }
}

/// Escapes the control characters that JSON itself allows, since a terminal would act on them.
pub fn safe_json(lines: &str) -> String {
    let safe = |c: char| match c != '\n' && terminal::steers(c) {
        true => format!("\\u{:04x}", u32::from(c)),
        false => c.into(),
    };
    lines.chars().map(safe).collect()
}

#[test]
fn a_name_from_a_broker_stays_text_in_both_forms() {
    let mut listing = Listing::new("group in_sync lag");
    row!(listing, "a\u{9b}\nb", [1, 2], None::<i64>);
    assert_eq!(
        listing.as_json(),
        "{\"group\":\"a\\u009b\\nb\",\"in_sync\":[1,2],\"lag\":null}\n"
    );
    let table = listing.as_table();
    assert!(
        table.ends_with("\\nb  1,2      -\n") && !table.contains('\u{9b}'),
        "{table}"
    );
}
