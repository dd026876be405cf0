//! CPU for each record, as an SVG with one panel of bars for each workload.
//!
//! It has a background of its own, so that its text is as readable on a dark page as on a light one.

use crate::contender::Library;
use crate::trial::Outcome;

const TEXT: &str = "#1f2328";
const OURS: &str = "#1a66cc";
const THEIRS: &str = "#9aa3ad";
const MARGIN: usize = 20;
const PANEL_WIDTH: usize = 420;
const NAME_WIDTH: usize = 104;
const LONGEST_BAR: f64 = 220.0;
const LINE: usize = 21;

/// The lines of `setup` go below the panels.
pub fn draw(outcomes: &[Outcome], setup: &[String]) -> String {
    let bars = outcomes
        .iter()
        .map(|it| it.medians.len())
        .max()
        .unwrap_or_default();
    let (top, panel_height) = (MARGIN + 2 * LINE + 8, (bars + 2) * LINE);
    let bottom = top + outcomes.len().div_ceil(2) * panel_height;
    let (width, height) = (2 * (MARGIN + PANEL_WIDTH), bottom + setup.len() * LINE);
    let title =
        "Nanoseconds of CPU for each record. Shorter is better. Each panel has its own scale.";
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" font-family="system-ui, sans-serif" font-size="14" fill="{TEXT}">
<title>{title}</title>
<rect width="{width}" height="{height}" rx="8" fill="white"/>
<text x="{MARGIN}" y="{}" font-size="16">{title}</text>
"#,
        MARGIN + 12
    );
    for (index, outcome) in outcomes.iter().enumerate() {
        let (x, y) = (
            MARGIN + index % 2 * PANEL_WIDTH,
            top + index / 2 * panel_height,
        );
        svg += &format!(
            "<g transform=\"translate({x} {y})\">\n{}</g>\n",
            panel(outcome)
        );
    }
    for (index, line) in setup.iter().enumerate() {
        let (y, line) = (
            bottom + index * LINE,
            line.replace('&', "&amp;").replace('<', "&lt;"),
        );
        svg += &format!("<text x=\"{MARGIN}\" y=\"{y}\" font-size=\"13\">{line}</text>\n");
    }
    svg + "</svg>\n"
}

fn panel(outcome: &Outcome) -> String {
    let costs = outcome
        .medians
        .iter()
        .map(|(library, figures)| (*library, outcome.nanos_a_record(figures)));
    let dearest = costs.clone().map(|(_, nanos)| nanos).fold(0.0, f64::max);
    let mut svg = format!(
        "<text font-weight=\"bold\">{}</text>\n",
        outcome.workload.title()
    );
    for (line, (library, nanos)) in (1..).zip(costs) {
        let (y, length) = (line * LINE, (nanos / dearest * LONGEST_BAR).ceil() as usize);
        let colour = if library == Library::SteadyKafka {
            OURS
        } else {
            THEIRS
        };
        svg += &format!(
            r#"<text y="{y}">{}</text><rect x="{NAME_WIDTH}" y="{}" width="{length}" height="14" rx="2" fill="{colour}"/><text x="{}" y="{y}">{nanos:.0} ns</text>"#,
            library.name(),
            y - 12,
            NAME_WIDTH + length + 6,
        );
        svg.push('\n');
    }
    svg
}
