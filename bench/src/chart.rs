//! CPU for each record, as an SVG with one panel of bars for each workload.
//!
//! It has no background, and its colours are middle tones, so it suits a light page and a dark one.

use crate::contender::Library;
use crate::trial::Outcome;

const OURS: &str = "#2f7de1";
const GREY: &str = "#788089";
const PANEL_WIDTH: usize = 380;
const NAME_WIDTH: usize = 92;
const LONGEST_BAR: f64 = 210.0;
const LINE: usize = 19;

pub fn draw(outcomes: &[Outcome]) -> String {
    let bars = outcomes
        .iter()
        .map(|it| it.medians.len())
        .max()
        .unwrap_or_default();
    let (top, panel_height) = (48, (bars + 2) * LINE);
    let (width, height) = (
        2 * PANEL_WIDTH,
        top - LINE + outcomes.len().div_ceil(2) * panel_height,
    );
    let title =
        "Nanoseconds of CPU for each record. Shorter is better; each panel has its own scale.";
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" font-family="system-ui, sans-serif" font-size="13" fill="{GREY}">
<title>{title}</title>
<text y="16">{title}</text>
"#
    );
    for (index, outcome) in outcomes.iter().enumerate() {
        let (x, y) = (index % 2 * PANEL_WIDTH, top + index / 2 * panel_height);
        svg += &format!(
            "<g transform=\"translate({x} {y})\">\n{}</g>\n",
            panel(outcome)
        );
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
        outcome.workload.name
    );
    for (line, (library, nanos)) in (1..).zip(costs) {
        let (y, length) = (line * LINE, (nanos / dearest * LONGEST_BAR).ceil() as usize);
        let colour = if library == Library::SteadyKafka {
            OURS
        } else {
            GREY
        };
        svg += &format!(
            r#"<g fill="{colour}"><text y="{y}">{}</text><rect x="{NAME_WIDTH}" y="{}" width="{length}" height="13" rx="2"/><text x="{}" y="{y}">{nanos:.0}</text></g>"#,
            library.name(),
            y - 11,
            NAME_WIDTH + length + 6,
        );
        svg.push('\n');
    }
    svg
}
