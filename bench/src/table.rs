//! The results as Markdown.

use crate::contender::Library;
use crate::trial::Outcome;

/// The figures that have a column. Any other goes into the last one, under its own name.
const COLUMNS: [&str; 4] = ["cpu", "seconds", "mib", "log"];

pub fn head(setup: &[String]) -> String {
    format!(
        "{}\n\n\
         | Workload | Client | CPU, ns a record | Against the best peer | Seconds | Peak MiB | Log, bytes a record | Also |\n\
         |---|---|--:|--:|--:|--:|--:|---|\n",
        setup.join(" ")
    )
}

pub fn rows(outcome: &Outcome) -> String {
    let best_peer = (outcome.medians.iter())
        .filter(|(library, _)| *library != Library::SteadyKafka)
        .map(|(_, figures)| figures["cpu"])
        .reduce(f64::min);
    let mut rows = String::new();
    for (library, figures) in &outcome.medians {
        let is_ours = *library == Library::SteadyKafka;
        let share = best_peer
            .filter(|_| is_ours)
            .map(|best| format!("{:.2}", figures["cpu"] / best));
        let mut others: Vec<_> = (figures.iter())
            .filter(|(name, _)| !COLUMNS.contains(&name.as_str()))
            .map(|(name, &value)| format!("{} {}", name.replace('_', " "), rounded(value)))
            .collect();
        // The cost of a lone record is that of the process.
        let is_lone = outcome.workload.records == 1;
        if is_lone {
            others.push(format!("CPU ms {}", rounded(figures["cpu"] * 1e3)));
        }
        let cells = [
            if rows.is_empty() {
                outcome.workload.name
            } else {
                ""
            }
            .to_owned(),
            library.name().to_owned(),
            if is_lone {
                String::new()
            } else {
                rounded(outcome.nanos_a_record(figures))
            },
            share.unwrap_or_default(),
            rounded(figures["seconds"]),
            format!("{:.0}", figures["mib"]),
            figures
                .get("log")
                .filter(|_| !is_lone)
                .map(|&bytes| rounded(bytes))
                .unwrap_or_default(),
            others.join(", "),
        ];
        rows += &format!("| {} |\n", cells.join(" | "));
    }
    rows
}

fn rounded(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}
